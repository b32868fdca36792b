"""The class of each tensor that a call passes, and who else reads or writes it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from xdsl.dialects import func, memref
from xdsl.ir import Operation, SSAValue

from ...tile_dialect.program import storage_of, subgraph_of
from ...tile_dialect.shaped import is_memref
from ..subgraphs import defined_by, outermost_ops
from .boundary import Boundary, Mode
from .dependences import Owned, touches_by_storage
from .footprints import Footprints
from .overlap import flows
from .ownership import is_pure


class TensorClass(Enum):
    """The value is the location code of the first tensor of the class in a call."""

    TENSOR = 0
    INCAST = 0x10000000
    OUTCAST = 0x20000000
    WORKSPACE = None


@dataclass(frozen=True)
class Cast:
    kind: TensorClass
    writers: tuple[int, ...] = ()
    """The other subgraphs whose writes this one may read."""
    readers: tuple[int, ...] = ()
    """The other subgraphs that may read what this one writes."""
    reading_ops: int = 0


@dataclass(frozen=True, eq=False)
class _Party:
    """One access to an intermediate."""

    op: Operation
    subgraph: int | None
    storage: SSAValue


class Casts:
    """The flow of data through the global intermediates of one function, window by window."""

    def __init__(
        self, function: func.FuncOp, boundaries: Sequence[Boundary], footprints: Footprints
    ) -> None:
        last = function.body.block.last_op
        self._returned = set(map(storage_of, last.operands if last else ()))
        self._users: dict[SSAValue, set[int | None]] = {}
        self._writers: dict[tuple[int | None, SSAValue], set[int]] = {}
        self._readers: dict[tuple[int | None, SSAValue], set[_Party]] = {}
        self._parties: list[_Party] = []
        accesses = list(self._accesses(function, boundaries, footprints))
        for touches in touches_by_storage(accesses, footprints):
            for pair in flows(touches):
                writer, reader = (self._parties[number] for number in pair)
                if writer.subgraph != reader.subgraph:
                    self._readers.setdefault((writer.subgraph, writer.storage), set()).add(reader)
                    if writer.subgraph is not None:
                        key = (reader.subgraph, reader.storage)
                        self._writers.setdefault(key, set()).add(writer.subgraph)

    def of(self, subgraph: int, tensor: SSAValue, mode: Mode) -> Cast:
        storage = storage_of(tensor)
        if not self._is_intermediate(storage):
            return Cast(TensorClass.TENSOR)
        writers = tuple(sorted(self._writers.get((subgraph, storage), ())))
        if mode in (Mode.READ, Mode.NONE):
            return Cast(TensorClass.INCAST, writers)
        if len(self._users[storage]) == 1:
            return Cast(TensorClass.WORKSPACE)
        parties = self._readers.get((subgraph, storage), set())
        if writers and not parties:
            return Cast(TensorClass.INCAST, writers)
        readers = {number for party in parties for number in _subgraphs_behind(party)} - {subgraph}
        ops = {party.op for party in parties}
        return Cast(TensorClass.OUTCAST, writers, tuple(sorted(readers)), len(ops))

    def _is_intermediate(self, storage: SSAValue) -> bool:
        return isinstance(storage.owner, memref.AllocOp) and storage not in self._returned

    def _accesses(
        self, function: func.FuncOp, boundaries: Sequence[Boundary], footprints: Footprints
    ) -> Iterator[Owned]:
        by_last_op = {boundary.subgraph.ops[-1]: boundary for boundary in boundaries}
        body = function.body.block
        nested = defined_by(op for top in body.ops if top.regions for op in top.walk())
        in_loops = {value for value in nested if not is_memref(value)}
        for top, number in outermost_ops(function):
            if top in by_last_op:
                found = [pair for p in by_last_op[top].tensors.values() for pair in p.accesses]
            elif number is None and not isinstance(top, memref.DeallocOp):
                found = [(top, access) for access in footprints.accesses(top)]
            else:
                continue
            for op, access in found:
                if self._is_intermediate(storage := storage_of(access.memref)):
                    subgraph = subgraph_of(top)
                    self._users.setdefault(storage, set()).add(subgraph)
                    self._parties.append(_Party(op, subgraph, storage))
                    if top.parent is not body:
                        access = footprints.hull(access, in_loops)
                    yield Owned(len(self._parties) - 1, access, op.parent is body)


def _subgraphs_behind(party: _Party) -> set[int]:
    """The reader, or for a scalar that the root reads, the subgraphs that it is passed to."""
    if party.subgraph is not None:
        return {party.subgraph}
    found: set[int] = set()
    pending, seen = [party.op], {party.op}
    while pending:
        for user in (use.operation for result in pending.pop().results for use in result.uses):
            if (subgraph := subgraph_of(user)) is not None:
                found.add(subgraph)
            elif is_pure(user) and user not in seen:
                seen.add(user)
                pending.append(user)
    return found
