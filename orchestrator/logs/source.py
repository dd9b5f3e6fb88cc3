"""A file or stream as blocks of whole lines in UTF-8, however it was saved."""

import codecs
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from orchestrator.common.errors import UserError

BLOCK_BYTES = 256 << 10
MAX_LINE_BYTES = 64 << 10  # a longer line may be read in pieces
_KEPT_WHOLE_BYTES = 4 << 10  # at the end of such a line, which is where an error gets glued
_SNIFF_BYTES = 16 << 10
_GZIP = b"\x1f\x8b"
_BINARY_MARKS = (b"PK\x03\x04", b"\x7fELF", b"\x89PNG", b"\x89HDF", b"%PDF-", b"\xff\xd8\xff", b"\x93NUMPY", _GZIP)
_ARCHIVE_MARKS = (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")
_NOT_TEXT = re.compile(rb"\0+|[\x01-\x06\x0e-\x1a\x1c-\x1f]")  # a crash can leave one long run of zeros in a log


class Source:
    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._stream = stream
        self._name = name
        self.notes: list[str] = []

    def blocks(self) -> Iterator[bytes]:
        head, chunks = _peek(iter(lambda: self._stream.read(BLOCK_BYTES), b""))
        if head.startswith(_GZIP):
            head, chunks = _peek(self._decompressed(chunks))
        if head and not head.strip(b"\0"):  # a log that was emptied while it was being written starts with a hole
            head, chunks = _peek(chunk.lstrip(b"\0") for chunk in chunks)
            head = head or b"\0"
        elif encoding := _wide_encoding(head):
            head, chunks = _peek(_as_utf8(chunks, encoding))
        if _is_binary(head):
            raise UserError(f"{self._name} is a binary file, not a log. Give a text file, plain or gzipped.")
        return _whole_lines(chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks))

    def _decompressed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        member, size = zlib.decompressobj(wbits=31), 0
        try:
            for chunk in chunks:
                while chunk:
                    if member.eof:
                        member = zlib.decompressobj(wbits=31)
                    data = member.decompress(chunk, BLOCK_BYTES)
                    size += len(data)
                    yield data
                    chunk = member.unused_data.lstrip(b"\0") if member.eof else member.unconsumed_tail
            whole = member.eof
        except zlib.error:
            whole = False
        if not whole and not size:
            raise UserError(f"{self._name} is a damaged gzip file. Copy or compress it again.")
        if not whole:
            self.notes.append(f"The gzip file is cut short or damaged. Its first {size:,} bytes were read.")


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The start of the data, and all of it. A pipe may hand it over a few bytes at a time."""
    head = b""
    while len(head) < _SNIFF_BYTES and (chunk := next(chunks, None)) is not None:
        head += chunk
    return head[:_SNIFF_BYTES], chain([head], chunks)


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _as_utf8(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    return (text.encode(errors="replace") for text in codecs.iterdecode(chunks, encoding, "replace"))


def _is_binary(head: bytes) -> bool:
    if head.startswith(_BINARY_MARKS + _ARCHIVE_MARKS) or head[257:262] == b"ustar":
        return True
    strays, size = len(_NOT_TEXT.findall(head)), len(head) - head.count(0)
    return strays > size / 4 or (strays > 16 and strays > size / 20)


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1), data.rfind(b"\b")) + 1  # never inside a CRLF
        block, rest = data[:end], data[end:]
        if len(rest) > MAX_LINE_BYTES:
            block, rest = block + rest[:-_KEPT_WHOLE_BYTES] + b"\r", rest[-_KEPT_WHOLE_BYTES:]
        if block:
            yield block
    if rest:
        yield rest
