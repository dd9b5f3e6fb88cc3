"""Options of the commands that use an MLflow store."""

from typing import Annotated

import typer

UriOption = Annotated[
    str | None,
    typer.Option("--uri", metavar="URI", help="MLflow tracking URI. A secret is safer in MLFLOW_TRACKING_URI."),
]
SweepArgument = Annotated[str | None, typer.Argument(help="A sweep's folder or id. Default: the latest.")]
