"""Reads program files as people save them: with a byte-order mark, in UTF-16, or with CRLF."""

from __future__ import annotations

import codecs
import sys
from dataclasses import dataclass
from pathlib import Path

from ..tile_dialect.diagnostics import CompileError, Diagnostic, Position

STDIN = "-"

# UTF-32 comes first because its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)


@dataclass(frozen=True)
class Source:
    name: str
    text: str

    @staticmethod
    def read(path: str) -> Source:
        """Reads a file, or standard input for `-`. Raises `CompileError`."""
        # Names go into locations, which must be printable whatever bytes the file system holds.
        name = "<stdin>" if path == STDIN else path.encode(errors="replace").decode()
        try:
            data = sys.stdin.buffer.read() if path == STDIN else Path(path).read_bytes()
        except OSError as error:
            raise file_error("read", name, error) from None
        return Source(name, _decode(data, name))


def file_error(verb: str, path: str, error: OSError) -> CompileError:
    return CompileError(Diagnostic(f"cannot {verb} '{path}': {error.strerror or error}"))


def _decode(data: bytes, name: str) -> str:
    mark, encoding = next(
        (entry for entry in _MARKS if data.startswith(entry[0])), (b"", _unmarked_encoding(data))
    )
    # Stray bytes are most often a comment in a legacy code page. Elsewhere the parser objects.
    text = data[len(mark) :].decode(encoding, errors="replace")
    if "\0" in text:
        raise CompileError(Diagnostic("this is not a text file", Position(name, 1, 1)))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _unmarked_encoding(data: bytes) -> str:
    """A program starts with ASCII, whose other byte in UTF-16 is zero."""
    zeros = [byte == 0 for byte in data[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else "utf-8"
