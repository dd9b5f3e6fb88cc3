"""A regression gate."""

from orchestrator.analysis.compare.comparison import Comparison, Row
from orchestrator.common.text import params_text, value_text


def gate_misses(comparison: Comparison, percent: float) -> list[str]:
    """Why the gate is missed. A candidate that failed, or has nothing to be compared with, does not pass."""
    misses = [
        f"{_name(comparison, row)} is {_slower_percent(row):.1f}% slower"
        for row in comparison.rows
        if _slower_percent(row) > percent and (row.ratio.high is None or row.ratio.high < 1)
    ]
    misses += [
        f"{each.runs[0]} failed"
        for each in comparison.unpaired
        if each.failed and value_text(each.value) != value_text(comparison.baseline)
    ]
    return misses if comparison.rows or misses else ["no pair could be compared"]


def gate_doubts(comparison: Comparison, percent: float) -> list[str]:
    """Rows that pass, although their intervals reach beyond the limit."""
    return [
        f"{_name(comparison, row)} may be up to {100 * (1 / low - 1):.0f}% slower"
        for row in comparison.rows
        if (low := row.ratio.low) and 100 * (1 / low - 1) > percent
    ]


def _slower_percent(row: Row) -> float:
    return 100 * (1 / row.ratio.speedup - 1)


def _name(comparison: Comparison, row: Row) -> str:
    return params_text({comparison.by: row.candidate, **row.params})
