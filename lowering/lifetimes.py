"""When each buffer of a leaf is live, and which pipes touch it."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects import func
from xdsl.ir import Operation

from ..tile_dialect.hardware import Pipe, Space
from ..tile_dialect.shaped import Shaped
from ..transforms.addresses import Lifetime
from . import npu
from .positions import Positions, loops_around


class Buffer(NamedTuple):
    op: npu.BufferOp
    lifetime: Lifetime
    crosses_pipes: bool
    spans_loop: bool
    """Whether a loop that does not define it uses it. It is then live for all of that loop."""


class Lifetimes:
    def __init__(self, leaf: func.FuncOp) -> None:
        self.positions = Positions(leaf)
        self.by_space: dict[Space, list[Buffer]] = {}
        self._pipes: dict[Operation, Pipe] = {}
        for op in self.positions.ops:
            if isinstance(op, npu.BufferOp):
                shaped = Shaped.of(op.result)
                assert shaped.space is not None
                self.by_space.setdefault(shaped.space, []).append(self._buffer(op, shaped))

    def _buffer(self, op: npu.BufferOp, shaped: Shaped) -> Buffer:
        users = [use.operation for use in op.result.uses]
        depth = len(loops_around(op))
        holders = [(*loops_around(user)[depth:], user)[0] for user in users] or [op]
        first = min(self.positions.first[holder] for holder in holders)
        last = max(self.positions.last[holder] for holder in holders)
        return Buffer(
            op,
            Lifetime(first, last, shaped.storage_bytes),
            crosses_pipes=len(set(map(self._pipe, users))) > 1,
            spans_loop=any(holder.regions for holder in holders),
        )

    def _pipe(self, user: Operation) -> Pipe:
        if user not in self._pipes:
            self._pipes[user] = user.pipe if isinstance(user, npu.Instruction) else Pipe.S
        return self._pipes[user]
