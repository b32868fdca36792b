"""When each buffer of a leaf, or of one of its loops, is live, and which pipes touch it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...tile_dialect.hardware.units import Pipe, Space
from ...tile_dialect.types.shaped import Shaped, round_up
from ...transforms.analysis.addresses import Lifetime, live_bytes
from ...transforms.analysis.loops import Loop
from ...transforms.analysis.subgraphs import blocks_of
from .. import npu
from .sites import Sites


class Use(NamedTuple):
    step: int
    op: Operation
    pipe: Pipe
    writes: bool


@dataclass(eq=False, slots=True)
class Buffer:
    op: npu.BufferOp
    shaped: Shaped
    space: Space
    size: int
    """Rounded up to the alignment of its space."""
    loops: tuple[Loop, ...]
    """Those around its definition, outermost first."""
    first: int
    last: int
    uses: list[Use] = field(default_factory=list[Use])
    spans_loop: bool = False
    """Whether a loop that does not define it uses it. It is then live for all of that loop."""

    @property
    def lifetime(self) -> Lifetime:
        return Lifetime(self.first, self.last, self.size)

    @property
    def crosses_pipes(self) -> bool:
        return any(use.pipe is not self.uses[0].pipe for use in self.uses)


class Lifetimes:
    """Of the buffers that are defined inside `root`. A step is an op's place in program order."""

    def __init__(self, root: Operation, sites: Sites) -> None:
        self._sites = sites
        self.ops: list[Operation] = []
        self.steps: dict[Operation, int] = {}
        self.buffers: dict[SSAValue, Buffer] = {}
        self.by_space: dict[Space, list[Buffer]] = {}
        self._read(root, (), [])

    def live_bytes(self, space: Space) -> list[int]:
        """At each step."""
        return live_bytes((x.lifetime for x in self.by_space.get(space, ())), len(self.ops) + 1)

    def _read(self, owner: Operation, loops: tuple[Loop, ...], held: list[list[Buffer]]) -> None:
        """`held` collects, for each of the loops, the buffers that are live for all of it."""
        for op in [op for block in blocks_of(owner) for op in block.ops]:
            step = self.steps[op] = len(self.ops)
            self.ops.append(op)
            if isinstance(op, npu.BufferOp):
                self._define(op, step, loops)
                continue
            self._use(op, step, loops, held)
            if op.regions and isinstance(op, Loop):
                throughout: list[Buffer] = []
                self._read(op, (*loops, op), [*held, throughout])
                for buffer in throughout:
                    buffer.first, buffer.last = min(buffer.first, step), len(self.ops) - 1
                    buffer.spans_loop = True
            elif op.regions:
                self._read(op, loops, held)

    def _define(self, op: npu.BufferOp, step: int, loops: tuple[Loop, ...]) -> None:
        shaped = Shaped.of(op.result)
        assert shaped.space is not None
        size = round_up(
            shaped.storage_bytes, self._sites.leaf.chip.memories[shaped.space].alignment
        )
        buffer = self.buffers[op.result] = Buffer(op, shaped, shaped.space, size, loops, step, step)
        self.by_space.setdefault(shaped.space, []).append(buffer)

    def _use(
        self, op: Operation, step: int, loops: tuple[Loop, ...], held: list[list[Buffer]]
    ) -> None:
        site = self._sites.of(op)
        if site is None:
            pipe, touched = Pipe.S, [(value, True) for value in op.operands]
        else:
            pipe, touched = site.pipe, [(operand.memref, False) for operand in site.ins]
            touched += [(operand.memref, True) for operand in site.writes]
        for value, writes in touched:
            if (buffer := self.buffers.get(value)) is not None:
                # The slots of a buffer are all live from the start, so that they never share.
                if not (buffer.uses or buffer.op.is_slot):
                    buffer.first = step
                buffer.last = step
                buffer.uses.append(Use(step, op, pipe, writes))
                if len(loops) > len(buffer.loops):
                    held[len(buffer.loops)].append(buffer)
