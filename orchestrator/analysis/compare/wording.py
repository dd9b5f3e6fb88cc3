"""A comparison as cells and sentences, which the terminal, Markdown and HTML share."""

from orchestrator.analysis.compare.comparison import Comparison, Row
from orchestrator.analysis.compare.gap import Part
from orchestrator.analysis.compare.ratio import MOST_REPEATS, Ratio
from orchestrator.common.secrets import redact
from orchestrator.common.text import counted, duration, number, params_text, value_text

_OPERATIONS_SHOWN = 3
_UNPAIRED_SHOWN = 20
_DESCRIBED = ("device_model", "runtime", "driver", "torch")


def heading(comparison: Comparison) -> str:
    direction = "higher" if comparison.higher_is_better else "lower"
    return (
        f"By {comparison.by}, against {value_text(comparison.baseline)}: {comparison.metric} ({direction} is better). "
        f"A speed-up above 1 favours the candidate; same means within {100 * comparison.tolerance:g}%."
    )


def table(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. Columns that would be empty are left out."""
    rows = [_cells(comparison, row) for row in comparison.rows]
    for overall in comparison.overall:
        if overall.points > 1:
            name = f"geometric mean of {overall.points}"
            rows.append([name, value_text(overall.candidate), "", "", "", *ratio_cells(overall.ratio), "", ""])
    header = ["point", comparison.by, "baseline", "candidate", "repeats"]
    header += ["speed-up", "95% interval", "verdict", "per GPU", "scaling efficiency"]
    kept = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return [header[column] for column in kept], [[row[column] for column in kept] for row in rows]


def row_name(comparison: Comparison, row: Row) -> str:
    return params_text(redact({comparison.by: row.candidate, **row.params}))


def remarks(row: Row) -> list[str]:
    lines = []
    if row.loss_disagreement:
        lines.append(f"The loss curves disagree: {row.loss_disagreement}. A faster wrong result is no win.")
    if row.differences:
        pairs = (
            f"{name} {value_text(old)} → {value_text(new)}" for name, (old, new) in redact(row.differences).items()
        )
        lines.append(f"The sides also differ in: {'; '.join(pairs)}.")
    gap = row.gap
    if parts := [part for part in gap.parts if part.baseline_seconds or part.candidate_seconds]:
        ordered = sorted(parts, key=lambda part: -abs(part.difference_seconds))
        lines.append(f"Per step: {'; '.join(_change(part, part.name.replace('_', ' ')) for part in ordered)}.")
    if gap.warmup:
        lines.append(f"Once: {_change(gap.warmup, 'warm-up')}.")
    lines += [f"Operation {_change(part, part.name)}." for part in gap.operations[:_OPERATIONS_SHOWN]]
    for side, ids in (("baseline", gap.baseline_warnings), ("candidate", gap.candidate_warnings)):
        if ids:
            lines.append(f"Warnings of the {side} only: {', '.join(ids)}.")
    return lines


def closing_lines(comparison: Comparison) -> list[str]:
    lines = [] if comparison.rows else ["No pair could be compared. --ignore KEY lets partners differ in a key."]
    lines += _platforms(comparison) + comparison.notes
    for each in comparison.unpaired[:_UNPAIRED_SHOWN]:
        name = params_text(redact({comparison.by: each.value, **each.params}))
        more = f" and {len(each.runs) - 1} more" if each.runs[1:] else ""
        lines.append(f"Left out: {name} ({each.runs[0]}{more}), {each.reason}")
    if hidden := comparison.unpaired[_UNPAIRED_SHOWN:]:
        lines.append(f"Left out: {counted(len(hidden), 'other')}; --json lists them.")
    return lines


def _platforms(comparison: Comparison) -> list[str]:
    values: dict[str, list[str]] = {}
    for row in comparison.rows:
        for value, side in ((comparison.baseline, row.baseline_side), (row.candidate, row.candidate_side)):
            found = side.circumstances
            words = [
                f"{'' if key == 'device_model' else key} {found[key]}".strip() for key in _DESCRIBED if key in found
            ]
            values.setdefault(", ".join(words), []).append(value_text(value))
    return [f"{', '.join(dict.fromkeys(names))} ran on: {text}." for text, names in values.items() if text]


def _cells(comparison: Comparison, row: Row) -> list[str]:
    sides, scaling = (row.baseline_side, row.candidate_side), row.scaling
    shown = duration if comparison.metric.endswith("_seconds") else number
    speedup, interval, verdict = ratio_cells(row.ratio)
    return [
        params_text(redact(row.params)),
        value_text(row.candidate),
        *(shown(side.value) for side in sides),
        "+".join(str(len(side.values)) for side in sides),
        speedup,
        interval,
        verdict + ("; losses disagree" if row.loss_disagreement else ""),
        f"{row.per_gpu.speedup:.2f}" if row.per_gpu else "",
        f"{scaling.efficiency:.0%} {scaling.kind}" if scaling else "",
    ]


def ratio_cells(ratio: Ratio) -> list[str]:
    interval = "none" if ratio.low is None or ratio.high is None else f"{_factor(ratio.low)} to {_factor(ratio.high)}"
    if ratio.repeats_needed is None:
        needed = ""
    elif ratio.low is None:
        needed = f": needs {ratio.repeats_needed} repeats or more"
    else:
        needed = f": needs {'over' if ratio.repeats_needed >= MOST_REPEATS else 'about'} {ratio.repeats_needed} repeats"
    return [_factor(ratio.speedup), interval, ratio.verdict + needed]


def _factor(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 100 else number(value)


def _change(part: Part, name: str) -> str:
    return f"{name} {duration(part.baseline_seconds)} → {duration(part.candidate_seconds)}"
