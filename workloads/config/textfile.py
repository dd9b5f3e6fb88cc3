"""Small text files, read the same however an editor saved them."""

import codecs
import re
from pathlib import Path

from workloads.config.errors import SettingError

MAX_TEXT_BYTES = 16 * 2**20
# UTF-32 comes first: its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_BINARY = re.compile(r"[\x00-\x06\x0e-\x19]")
_SNIFF_BYTES = 512


def read_text(path: Path | str, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """The file's text, with no byte-order mark and with `\\n` ending each line."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise SettingError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > max_bytes:
        raise SettingError(f"{path} is larger than the limit of {max_bytes:,} bytes. Check that it is the right file.")
    text = _decoded(data)
    if text is None or _BINARY.search(text):
        raise SettingError(f"{path} is not a text file. Check that it is the right file, or save it as UTF-8.")
    # A DOS end-of-file character is no part of the text.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _decoded(data: bytes) -> str | None:
    for encoding in _encodings(data):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return None


def _encodings(data: bytes) -> list[str]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return [encoding]
    head = data[:_SNIFF_BYTES]
    # Unmarked UTF-16 of mostly Latin text has a zero in every second byte.
    for zeros, encoding in ((head[1::2], "utf-16-le"), (head[::2], "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2:
            return [encoding]
    return ["utf-8", "cp1252"]
