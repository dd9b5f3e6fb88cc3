"""A comparison in the terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.analysis.compare.comparison import Comparison
from orchestrator.analysis.compare.wording import closing_lines, heading, remarks, row_name, table
from orchestrator.cli.findings_view import print_finding
from orchestrator.common.text import printable
from orchestrator.record.run import Finding

_ROWS_EXPLAINED = 8


def print_comparison(console: Console, comparison: Comparison, findings: list[Finding]) -> None:
    console.print(printable(heading(comparison)))
    if comparison.rows:
        header, rows = table(comparison)
        grid = Table(box=None, pad_edge=False)
        for name in header:
            grid.add_column(Text(printable(name)), overflow="fold")
        for cells in rows:
            grid.add_row(*(Text(printable(cell)) for cell in cells))
        console.print()
        console.print(grid)
    _print_remarks(console, comparison)
    if lines := closing_lines(comparison):
        console.print(printable("\n" + "\n".join(lines)))
    for finding in findings:
        print_finding(console, finding)


def _print_remarks(console: Console, comparison: Comparison) -> None:
    """Of many rows, those with doubts and the widest gaps."""
    rows = comparison.rows
    if len(rows) > _ROWS_EXPLAINED:
        rows = sorted(rows, key=lambda row: -max(row.ratio.speedup, 1 / row.ratio.speedup))
    for index, row in enumerate(rows):
        if (index < _ROWS_EXPLAINED or row.loss_disagreement or row.differences) and (lines := remarks(row)):
            console.print(printable(f"\n{row_name(comparison, row)}"), style="bold")
            console.print(printable("\n".join(f"  {line}" for line in lines)))
