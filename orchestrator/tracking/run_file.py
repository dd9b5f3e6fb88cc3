"""run.json: a whole Run, from which another machine can diagnose, compare and reproduce it."""

import json
from dataclasses import fields
from pathlib import Path

from orchestrator.record.codec import decode, encode
from orchestrator.record.run import Run

RUN_FILE = "run.json"
FORMAT_VERSION = 1


def write_run(run: Run, path: Path) -> None:
    """Item by item, so that a large run is not held a second time."""
    with path.open("w") as stream:
        stream.write(f'{{"version":{FORMAT_VERSION},"run":')
        for index, field in enumerate(fields(run)):
            value = getattr(run, field.name)
            stream.write(f'{"," if index else "{"}\n"{field.name}":')
            if isinstance(value, list) and value:
                stream.writelines(f"{',' if place else '['}\n{_json(item)}" for place, item in enumerate(value))
                stream.write("]")
            else:
                stream.write(_json(value))
        stream.write("}}\n")


def read_run(path: Path) -> Run:
    """Raises ValueError, with the reason."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] > FORMAT_VERSION:
            raise ValueError(f"its format version is {stored['version']}, which needs a newer sweepbench")
        return decode(Run, stored["run"])
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("it does not hold a run") from error


def _json(value: object) -> str:
    return json.dumps(encode(value), separators=(",", ":"))
