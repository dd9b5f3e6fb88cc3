"""One point of a workload under plain torchrun or python: no Ray, Hydra or MLflow."""

import argparse
import json
import math
import os
import shutil
import signal
import sys
import tempfile
from dataclasses import MISSING, asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, NoReturn

from workloads.config.errors import SettingError, Unsupported
from workloads.config.parse import parse
from workloads.config.protocol import RankSpec
from workloads.config.registry import settings_class
from workloads.config.settings import Point, Precision, Program, Shards, WorkloadSettings, setting
from workloads.overrides import put, read_overrides

_USAGE_STATUS = 2
_INTERRUPTED_STATUS = 130


@dataclass
class Options:
    """The keys beside `workload.*` that mean something without a cluster."""

    gpus: int | Literal["auto"] = setting("auto", "0: CPU. Else each rank takes the GPU of its local rank.", minimum=0)
    shards: int | list[int] = setting(1, "Pieces of one sample: a count, or [depth,height,width].", minimum=1)
    precision: Precision = setting("fp32", "fp32, tf32, bf16 or fp16. fp32 turns TF32 off.")
    epochs: int = setting(3, "Timed epochs. -1: until the workload stops by itself.", minimum=-1)
    seed: int = setting(0, "Seeds Python, NumPy and torch.", minimum=0)
    warmup_steps: int = setting(1, "First steps that count as warm-up, if the workload has none.", minimum=0)
    profile: bool = setting(False, "Run torch.profiler on a few steps. --out keeps the trace.")


def main(name: str) -> NoReturn:
    """Exit with 0, with 1 after a failure, or with 2 after the user's mistake."""
    arguments = _parser(name).parse_intermixed_args()
    try:
        settings, options = configure(name, arguments.overrides)
        point = _point(settings, options)
        preview = settings.preview(point)
        for warning in preview.warnings if _variable("RANK", 0) == 0 else []:
            print(f"Warning: {warning}", file=sys.stderr)
        if program := settings.program(point, Path.cwd()):
            _become(program)
        status = _run(settings, options, point, arguments)
    except (SettingError, Unsupported) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(_USAGE_STATUS)
    from workloads.rank import exit_with

    exit_with(status)


def configure(name: str, overrides: list[str]) -> tuple[WorkloadSettings, Options]:
    cls = settings_class(name)
    given = read_overrides([override for override in overrides if override != f"workload={name}"])
    raw = given.pop("workload", {})
    if not isinstance(raw, dict):
        raise SettingError(f"this is workload={name}. For another, run python -m workloads.{raw}.")
    if placement := given.keys() & {"nodes", "ranks_per_node"}:
        raise SettingError(f"torchrun decides {min(placement)}. Give it --nnodes and --nproc-per-node instead.")
    staying, homes = cls.translated(raw)
    imported = cls.imported(raw)
    for key, value in homes.items():
        if key in given and _options({key: value}) != _options({key: given[key]}):
            raise SettingError(f"the workload's settings mean {key}={value}, but {key}={given[key]} is set too.")
    tree: dict[str, Any] = {"workload": {}}
    for key, value in [*imported.values.items(), *homes.items(), *given.items(), ("workload", staying)]:
        put(tree, key, value)
    for key, values in imported.sweeps.items():
        if key not in {*homes, *given, *(f"workload.{own}" for own in staying)}:
            raise SettingError(f"the file sweeps {key} over {values}, and this runs one point. Add {key}=VALUE.")
    settings = parse(cls, {**tree.pop("workload"), "name": name}, "workload")
    settings.check()
    return settings, _options(tree)


def _options(values: dict[str, Any]) -> Options:
    options = parse(Options, values)
    return replace(options, shards=list(_shard_counts(options.shards)))


def _shard_counts(shards: int | list[int]) -> Shards:
    counts = [shards, 1, 1] if isinstance(shards, int) else shards
    if len(counts) != 3:
        raise SettingError(f"shards must be a count or three counts such as [1,2,2], not {shards}.")
    return (counts[0], counts[1], counts[2])


def _point(settings: WorkloadSettings, options: Options) -> Point:
    ranks, shards = _variable("WORLD_SIZE", 1), _shard_counts(options.shards)
    pieces = math.prod(shards)
    if pieces > 1 and not settings.takes_shards:
        raise Unsupported(f"workload={settings.name} takes no shards.")
    if ranks % pieces:
        raise Unsupported(f"{pieces} shards must divide {ranks} ranks. Use torchrun --nproc-per-node={pieces}.")
    nodes = max(1, ranks // _variable("LOCAL_WORLD_SIZE", ranks))
    on_gpu = None if options.gpus == "auto" else options.gpus > 0
    return Point(nodes, ranks, shards, options.precision, options.epochs, on_gpu)


def _become(program: Program) -> NoReturn:
    if program.once_per_node and _variable("LOCAL_RANK", 0) > 0:
        sys.exit(0)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    try:
        os.execvp(program.argv[0], program.argv)
    except OSError as error:
        raise SettingError(f"workload.argv: cannot start {program.argv[0]}: {error.strerror}.") from None


def _run(settings: WorkloadSettings, options: Options, point: Point, arguments: argparse.Namespace) -> int:
    # Late, so that help and mistakes do not wait for torch.
    import torch

    from workloads import rank
    from workloads.bench.console import Console
    from workloads.bench.failure import FirstError

    on_gpu = torch.cuda.is_available() if point.on_gpu is None else point.on_gpu
    preview = settings.preview(replace(point, on_gpu=on_gpu))
    scratch = Path(tempfile.mkdtemp(prefix="sweepbench-"))
    document_descriptor = os.dup(1)
    if arguments.json:
        os.dup2(2, 1)  # whatever is printed must not spoil the document
    console = Console(_variable("RANK", 0), _variable("WORLD_SIZE", 1), sys.stdout)
    console.document |= {"config": {**asdict(options), "workload": asdict(settings)}}
    console.send({"type": "result", "facts": preview.facts, "notes": preview.notes})
    errors, interrupted = FirstError(console.send), False
    try:
        spec = RankSpec(
            workload=asdict(settings),
            output_dir=str(_folder(arguments.out or scratch)),
            files_dir=str(_linked(settings.files(), scratch / "files")),
            on_gpu=on_gpu,
            shards=point.shards,
            **{key: value for key, value in asdict(options).items() if key not in ("gpus", "shards")},
        )
        rank.run(spec, console.send, errors.report)
    except BaseException as error:
        errors.report(error)
        interrupted = isinstance(error, KeyboardInterrupt)
    shutil.rmtree(scratch, ignore_errors=True)
    if _variable("RANK", 0) == 0:
        console.finish()
        if arguments.json:
            with os.fdopen(document_descriptor, "w") as output:
                print(_strict_json(console.document), file=output)
    return _INTERRUPTED_STATUS if interrupted else {None: 0, "exception": 1}.get(errors.kind, _USAGE_STATUS)


def _folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SettingError(f"--out: cannot make the folder {path}: {error.strerror}.") from None
    return path


def _linked(files: dict[str, Path], folder: Path) -> Path:
    """Lay the files out as they would arrive on a node."""
    folder.mkdir()
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(file.absolute())
    return folder


def _strict_json(document: dict[str, Any]) -> str:
    """JSON has no NaN or infinity, so they become null."""
    return json.dumps(json.loads(json.dumps(document, default=str), parse_constant=lambda _: None), indent=2)


def _variable(name: str, default: int) -> int:
    return int(os.environ.get(name, default))


def _parser(name: str) -> argparse.ArgumentParser:
    keys = [("", field) for field in fields(Options)]
    keys += [("workload.", field) for field in fields(settings_class(name)) if field.name != "name"]
    lines = []
    for prefix, field in keys:
        default = field.default if field.default_factory is MISSING else field.default_factory()
        shown = json.dumps(default, separators=(",", ":"), default=str).replace('"', "")
        lines.append(f"  {prefix}{field.name}={shown}\n      {field.metadata.get('help', '')}")
    parser = argparse.ArgumentParser(
        prog=f"torchrun [--nproc-per-node N] -m workloads.{name}",
        description=f"Run one point of workload={name} with torch alone. For one rank, plain python will do.",
        epilog="keys, with their defaults:\n" + "\n".join(lines),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="spelt as for `sweepbench run`")
    parser.add_argument("--json", action="store_true", help="write one JSON document to standard output")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep each rank's steps, traces and other files here")
    return parser
