"""What the compiler's own analyses know, in terms that can stay the same when they change.

Each describes the function as it was when asked. Ask again after changing it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from ...tile_dialect.chips import CHIP_2201
from ...tile_dialect.hardware.units import Space
from ..analysis.boxes import conflicts
from ..analysis.capacity import Capacity
from ..analysis.dependences import Owned, touches_by_storage
from ..analysis.footprints import Access, Footprints
from ..analysis.subgraphs import Subgraph
from ..outlining.boundary import Boundary
from ..outlining.equivalence import equivalence_classes
from ..outlining.pattern import Pattern, Vocabulary
from .matching import chip_for


@dataclass(frozen=True)
class Window:
    """All that is read or written lies in `memref[starts : ends]`. None is an unknown bound."""

    memref: SSAValue
    writes: bool
    starts: tuple[int | None, ...]
    ends: tuple[int | None, ...]


class Windows:
    """The parts of global memory that the ops of a function touch.

    A loop stands for all its iterations, and two ops in one loop are compared within one iteration.
    """

    def __init__(self, function: func.FuncOp) -> None:
        self._footprints = Footprints.of(function)

    def of(self, op: Operation) -> list[Window]:
        bounds = self._footprints.bounds
        return [
            Window(memref, writes, tuple(map(bounds.least, starts)), tuple(map(bounds.most, ends)))
            for memref, writes, starts, ends in self._accesses(op)
        ]

    def may_overlap(self, a: Operation, b: Operation) -> bool:
        """Whether the two can touch one element, also through views and reshapes."""
        written = [access._replace(writes=True) for access in self._accesses(a)]
        return self._meet(written, self._accesses(b))

    def may_conflict(self, a: Operation, b: Operation) -> bool:
        """Whether one can write an element that the other touches, so that their order matters."""
        return self._meet(self._accesses(a), self._accesses(b))

    def _accesses(self, op: Operation) -> list[Access]:
        return list(self._footprints.outer_accesses(op))

    def _meet(self, first: Iterable[Access], second: Iterable[Access]) -> bool:
        owned = [Owned(n, access) for n, side in enumerate((first, second)) for access in side]
        return any(map(conflicts, touches_by_storage(owned, self._footprints)))


class Liveness:
    """The on-chip buffers that a run of ops needs, such as the `ops` of a subgraph.

    A tile is live from the first of these ops that touches it to the last. Tiles that must share a
    buffer, as an accumulator's do, count as one.
    """

    def __init__(self, ops: Sequence[Operation]) -> None:
        self._ops = ops
        self._capacity = Capacity(chip_for(ops[0]) if ops else CHIP_2201)
        self._lifetimes = self._capacity.lifetimes(ops)
        starts = [0, *accumulate(len(self._capacity.steps_of(op)) for op in ops)]
        self._steps = dict(zip(ops, map(range, starts, starts[1:])))

    def live_at(self, op: Operation) -> list[SSAValue]:
        """A tile for each buffer that is in use while `op`, one of the given ops, runs."""
        steps = self._steps[op]
        return [
            tile
            for lifetimes in self._lifetimes.values()
            for tile, (first, last, _) in lifetimes.items()
            if isinstance(tile, SSAValue) and first < steps.stop and steps.start <= last
        ]

    def peak_bytes(self, space: Space | str) -> int:
        """The most that is live at once in that space, with scratch."""
        return self._capacity.peak_bytes(self._ops).get(Space(space), 0)

    def fits(self) -> bool:
        """Whether all the buffers can be given addresses on the module's chip."""
        return self._capacity.fits(self._ops)


def structural_keys(subgraphs: Sequence[Subgraph]) -> list[int]:
    """A number for each subgraph, the same for those that one leaf can serve.

    Names, offsets and the order of independent ops do not count; types, options and wiring do.
    """
    functions = [_function_of(subgraph.ops[0]) for subgraph in subgraphs]
    footprints = {function: Footprints.of(function) for function in dict.fromkeys(functions)}
    vocabulary = Vocabulary()
    patterns = [
        Pattern.of(Boundary.of(subgraph, footprints[function]), vocabulary)
        for subgraph, function in zip(subgraphs, functions)
    ]
    classes = enumerate(equivalence_classes(patterns))
    keys = {member.pattern: key for key, found in classes for member in found.members}
    return [keys[pattern] for pattern in patterns]


def _function_of(op: Operation | None) -> func.FuncOp:
    while not isinstance(op, func.FuncOp):
        if op is None:
            raise ValueError("these ops are not in a function")
        op = op.parent_op()
    return op
