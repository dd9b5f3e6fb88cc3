"""sweepbench sync"""

from orchestrator.cli.output import JsonFlag, print_json, print_status
from orchestrator.cli.store_options import SweepArgument, UriOption
from orchestrator.common.text import counted, printable


def command(sweep: SweepArgument = None, uri: UriOption = None, as_json: JsonFlag = False) -> None:
    """Send MLflow what it lacks of a sweep: to the sweep's own store, or to --uri. Runs nothing."""
    from orchestrator.journal.find import find_sweep
    from orchestrator.tracking.store import sync_sweep

    folder = find_sweep(sweep)
    print_status(f"Sending {counted(len(folder.trials), 'trial')} of {folder.id} to MLflow")
    result = sync_sweep(folder, uri)
    if as_json:
        print_json(result)
        return
    place = f"experiment {result.experiment} at {result.tracking_uri}"
    print(printable(f"{result.sweep}: {counted(len(result.run_ids), 'run')} in {place}, {result.updated:,} updated."))
