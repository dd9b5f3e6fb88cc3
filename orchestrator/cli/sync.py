"""sweepbench sync"""

from typing import Annotated

import typer

from orchestrator.cli.output import JsonFlag, print_json
from orchestrator.cli.store_options import UriOption
from orchestrator.common.text import counted, printable


def command(
    sweep: Annotated[str | None, typer.Argument(help="A sweep's folder or id. Default: the latest.")] = None,
    uri: UriOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Send MLflow what it lacks of a sweep: to the sweep's own store, or to --uri. Runs nothing."""
    from orchestrator.journal.find import find_sweep
    from orchestrator.tracking.store import sync_sweep

    result = sync_sweep(find_sweep(sweep), uri)
    if as_json:
        print_json(result)
        return
    place = f"experiment {result.experiment} at {result.tracking_uri}"
    print(printable(f"{result.sweep}: {counted(len(result.run_ids), 'run')} in {place}, {result.updated:,} updated."))
