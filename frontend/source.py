"""Reads program files as people save them: with a byte-order mark, in UTF-16, or with CRLF."""

from __future__ import annotations

import json
from dataclasses import dataclass

from ..tile_dialect.diagnostics import CompileError, Diagnostic, Position

STDIN = "-"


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
            with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as stream:
                data = stream.read()
        except OSError as error:
            raise file_error("read", name, error) from None
        return Source(name, _decode(data, name))


def file_error(verb: str, path: str, error: OSError) -> CompileError:
    return CompileError(Diagnostic(f"cannot {verb} '{path}': {error.strerror or error}"))


def _decode(data: bytes, name: str) -> str:
    # Stray bytes are most often a comment in a legacy code page. Elsewhere the parser objects.
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise CompileError(Diagnostic("this is not a text file", Position(name, 1, 1)))
    return text.replace("\r\n", "\n").replace("\r", "\n")
