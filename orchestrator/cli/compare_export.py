"""A comparison as JSON, CSV and Markdown."""

import csv
import io
import re
from typing import Any

from orchestrator.analysis.compare.comparison import Comparison, Row
from orchestrator.analysis.compare.ratio import Ratio
from orchestrator.analysis.compare.wording import closing_lines, heading, remarks, row_name, table
from orchestrator.cli.documents import SCHEMA
from orchestrator.common.secrets import redact
from orchestrator.common.text import params_text, printable, value_text
from orchestrator.record.codec import encode
from orchestrator.record.run import Finding

# An underscore inside a word has no meaning, and most keys hold one.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#$@]|(?<![^\W_])_|_(?![^\W_])")
_CSV_COLUMNS = (
    "by,baseline,candidate,params,metric,baseline_value,candidate_value,baseline_repeats,candidate_repeats,"
    "speedup,low,high,verdict,repeats_needed,speedup_per_gpu,scaling,efficiency,remarks"
)


def document(comparison: Comparison, findings: list[Finding]) -> dict[str, Any]:
    overall = [
        {"candidate": each.candidate, "points": each.points, **_ratio(each.ratio)} for each in comparison.overall
    ]
    rows = [_row(row) for row in comparison.rows]
    whole = {"schema": SCHEMA, **vars(comparison), "rows": rows, "overall": overall, "findings": findings}
    return redact(encode(whole, not_finite=lambda _: None))


def _ratio(ratio: Ratio) -> dict[str, Any]:
    return {name: value for name, value in vars(ratio).items() if name != "spreads"}


def _row(row: Row) -> dict[str, Any]:
    rest = {name: value for name, value in vars(row).items() if name != "ratio"}
    per_gpu = _ratio(row.per_gpu) if row.per_gpu else None
    return {"params": row.params, "candidate": row.candidate, **_ratio(row.ratio), **rest, "per_gpu": per_gpu}


def csv_text(comparison: Comparison) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_CSV_COLUMNS.split(","))
    for row in comparison.rows:
        sides = (row.baseline_side, row.candidate_side)
        cells = [
            *(comparison.by, comparison.baseline, row.candidate, params_text(redact(row.params)), comparison.metric),
            *(side.value for side in sides),
            *(len(side.values) for side in sides),
            *_ratio(row.ratio).values(),
            row.per_gpu and row.per_gpu.speedup,
            row.scaling and row.scaling.kind,
            row.scaling and row.scaling.efficiency,
            " ".join(remarks(row)),
        ]
        writer.writerow(map(_csv_cell, cells))
    return text.getvalue()


def _csv_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if value is None or type(value) in (int, float):
        return value
    text = printable(value_text(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def markdown(comparison: Comparison, findings: list[Finding]) -> str:
    blocks = [_escaped(heading(comparison))]
    if comparison.rows:
        header, rows = table(comparison)
        blocks.append(
            "\n".join(f"| {' | '.join(map(_escaped, row))} |" for row in (header, ["---"] * len(header), *rows))
        )
    for row in comparison.rows:
        if lines := remarks(row):
            blocks += [f"**{_escaped(row_name(comparison, row))}**", _bullets(lines)]
    for finding in findings:
        blocks += [f"**{_escaped(finding.title)}** ({finding.cause})", _bullets([finding.evidence, finding.inferred])]
    if lines := closing_lines(comparison):
        blocks += ["**Notes**", _bullets(lines)]
    return "\n\n".join(blocks) + "\n"


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {_escaped(line)}" for line in lines if line)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
