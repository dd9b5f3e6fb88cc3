"""sweepbench ui"""

from typing import Annotated

import typer

from orchestrator.cli.output import print_status
from orchestrator.cli.store_options import UriOption
from orchestrator.common.text import printable


def command(
    sweep: Annotated[str | None, typer.Argument(help="The sweep whose store to open. Default: the latest.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: 5000, or else a free one.")] = None,
    uri: UriOption = None,
) -> None:
    """Serve MLflow's own UI on a sweep's store, to this machine only, until Ctrl-C."""
    from orchestrator.common.secrets import redact_text
    from orchestrator.journal.find import find_sweep, local_sweeps
    from orchestrator.tracking.client import require_store
    from orchestrator.tracking.server import serving
    from orchestrator.tracking.uri import resolve_uri, sweep_uri

    folder = find_sweep(sweep) if sweep or local_sweeps() else None
    store = sweep_uri(folder, uri) if folder else resolve_uri(uri)
    shown = printable(redact_text(store))
    if store.startswith(("http:", "https:", "databricks")):
        print(f"The store is a server with a UI of its own. Open {shown}")
        return
    require_store(store)
    print_status("Starting MLflow's server")
    with serving(store, port) as server:
        url = server.runs_url(folder.manifest.experiment) if folder else server.url
        print(f"MLflow's UI on {shown}\n\n  {url}\n", flush=True)
        print(f"From another machine: ssh -L {server.port}:127.0.0.1:{server.port} HOST. Ctrl-C ends it.", flush=True)
        server.wait()
