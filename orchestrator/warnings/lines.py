"""What launchers and terminals add to a line of output."""

import re

_COLOUR = re.compile(rb"\x1b\[[0-?]{0,32}[@-~]")
_RANK = re.compile(rb"\[(?:[Rr]ank[ =:]{0,2}|default|\d{1,6},(?=\d{1,6}\]<std))(\d{1,6})[\]/]")
_SRUN_LABEL = re.compile(rb" {0,5}(\d{1,5}): ")
_PREFIX_BYTES = 120


def plain_bytes(text: str) -> bytes:
    """Without colours and backspaces. Bytes, because they split and translate several times faster than text."""
    data = text.encode(errors="replace")
    if b"\x1b" in data:
        data = _COLOUR.sub(b"", data)
    return data.translate(None, b"\b\0") if b"\b" in data or b"\0" in data else data


def rank_of(line: bytes) -> int | None:
    """From the prefixes of torch, torchrun --tee, mpirun --tag-output and srun --label."""
    found = _SRUN_LABEL.match(line) or _RANK.search(line, 0, _PREFIX_BYTES)
    return int(found[1]) if found else None
