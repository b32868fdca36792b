"""Reads text files as people save them: with a byte-order mark, in UTF-16, or with CRLF."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from io import BytesIO, TextIOWrapper
from typing import BinaryIO

from ...tile_dialect.diagnostics import CompileError, Diagnostic, Position, file_error
from ...tile_dialect.host.file_claims import claim_input
from ...tile_dialect.host.limits import Limit

STDIN = "-"

_CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class Source:
    name: str
    text: str

    @staticmethod
    def read(path: str) -> Source:
        """Reads a file, or standard input for `-`. Raises `CompileError`."""
        name = _name_of(path)
        data = _read_bytes(path, name)
        # Stray bytes are most often a comment in a legacy code page. Elsewhere the parser objects.
        text = TextIOWrapper(BytesIO(data), json.detect_encoding(data), errors="replace").read()
        if "\0" in text:
            raise CompileError(Diagnostic("this is not a text file", Position(name, 1, 1)))
        return Source(name, text)


def _name_of(path: str) -> str:
    """Names go into locations, which must be printable whatever bytes the file system holds."""
    return "<stdin>" if path == STDIN else path.encode(errors="replace").decode()


def _read_bytes(path: str, name: str) -> bytearray:
    claim_input("/dev/stdin" if path == STDIN else path)
    try:
        with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as stream:
            return read_whole(stream, name)
    except OSError as error:
        raise file_error("read", name, error) from None


def read_whole(stream: BinaryIO, name: str) -> bytearray:
    """Raises `LimitError`, also for a pipe or a device that never ends."""
    limit, start, data = Limit.FILE_SIZE, Position(name, 1, 1), bytearray()
    if (size := os.fstat(stream.fileno()).st_size) > limit.current:
        raise limit.error(start, f"this file has {limit.spelled(size)}")
    while chunk := stream.read(_CHUNK_BYTES):
        data += chunk
        if len(data) > limit.current:
            raise limit.error(start, f"this file has {limit.spelled(len(data))} or more")
    return data
