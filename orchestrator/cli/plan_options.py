"""The arguments of every command that plans a sweep."""

from pathlib import Path
from typing import Annotated

import typer

Overrides = Annotated[
    list[str] | None,
    typer.Argument(
        help="KEY=VALUE in Hydra's grammar, such as experiment=demo. "
        "A comma list or range() sweeps: nodes=1,2 precision=bf16,fp32.",
        show_default=False,
    ),
]
ConfigDirs = Annotated[
    list[Path] | None,
    typer.Option("--config-dir", metavar="DIR", help="A folder of your own groups, such as DIR/experiment/NAME.yaml."),
]
Multirun = Annotated[bool, typer.Option("--multirun", "-m", help="Accepted, as in Hydra. Lists sweep without it.")]
