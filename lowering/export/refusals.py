"""What a target cannot express, gathered so that one error names all of it."""

from __future__ import annotations

from xdsl.ir import Operation

from ...tile_dialect.diagnostics import CompileError, Diagnostic
from .. import npu


class UnsupportedError(Exception):
    """The op at hand cannot be exported. The message, if there is one, says why."""


class Refusals:
    def __init__(self, target: str) -> None:
        self._target = target
        self._first: dict[str, Operation] = {}

    def add(self, op: Operation, error: UnsupportedError) -> None:
        name = op.opcode.name if isinstance(op, npu.Instruction) else op.name
        reason = f": {error}" if error.args else ""
        self._first.setdefault(f"{self._target} cannot express {name}{reason}", op)

    def raise_any(self) -> None:
        if self._first:
            raise CompileError(*(Diagnostic.at(op, text) for text, op in self._first.items()))
