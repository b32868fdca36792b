"""The class of each tensor that a call passes, and who else reads or writes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from xdsl.dialects import func, memref
from xdsl.ir import Operation, SSAValue

from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.program import own_subgraph, storage_of, subgraph_of
from ...tile_dialect.types.shaped import is_memref
from ..analysis.boxes import flows
from ..analysis.coverage import filled
from ..analysis.dependences import Owned, touches_by_storage
from ..analysis.footprints import Access, Footprints
from ..analysis.subgraphs import defined_by, outermost_ops
from .boundary import Boundary, Mode
from .ownership import is_pure
from .repeats import Repeat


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
        self,
        function: func.FuncOp,
        boundaries: Sequence[Boundary],
        repeats: Sequence[Repeat],
        footprints: Footprints,
    ) -> None:
        last = function.body.block.last_op
        self._returned = set(map(storage_of, last.operands if last else ()))
        self._users: dict[SSAValue, set[int | None]] = {}
        self._writers: dict[tuple[int | None, SSAValue], set[int]] = {}
        self._readers: dict[tuple[int | None, SSAValue], set[_Party]] = {}
        self._parties: list[_Party] = []
        accesses: list[Owned] = []
        for op, access, is_certain in _uses(function, boundaries, repeats, footprints):
            if self._is_intermediate(storage := storage_of(access.memref)):
                subgraph = subgraph_of(op)
                self._users.setdefault(storage, set()).add(subgraph)
                accesses.append(Owned(len(self._parties), access, is_certain))
                self._parties.append(_Party(op, subgraph, storage))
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


class _Use(NamedTuple):
    op: Operation
    access: Access
    is_certain: bool = False


def _uses(
    function: func.FuncOp,
    boundaries: Sequence[Boundary],
    repeats: Sequence[Repeat],
    footprints: Footprints,
) -> Iterator[_Use]:
    """All accesses, such that a read comes after every write that it may see."""
    by_last_op = {boundary.subgraph.ops[-1]: boundary for boundary in boundaries}
    repeated = {repeat.kernel.tops[-1]: repeat for repeat in repeats}
    known: dict[Operation, list[_Use]] = {}
    for top in function.body.ops:
        if (repeat := repeated.get(top)) is None:
            known[top] = _uses_in(top, by_last_op, footprints)
            yield from known[top]
        else:
            ops, values = repeat.ops(), repeat.values()
            for op, access, is_certain in known[repeat.model.tops[-1]]:
                yield _Use(ops[op], access._replace(memref=values[access.memref]), is_certain)


def _uses_in(
    top: Operation, by_last_op: Mapping[Operation, Boundary], footprints: Footprints
) -> list[_Use]:
    """Those of an op of the function's own block. A subgraph's last op stands for all of it."""
    is_root = isinstance(top, CallOp) or own_subgraph(top) is None
    found: list[tuple[Operation, Access]] = []
    for op, number in [(top, None), *outermost_ops(top)] if is_root else [(top, own_subgraph(top))]:
        if op in by_last_op:
            found += (pair for x in by_last_op[op].tensors.values() for pair in x.accesses)
        elif number is None and not isinstance(op, memref.DeallocOp):
            found += ((op, access) for access in footprints.accesses(op))
    if is_root and top.regions:
        # An iteration sees what later ops wrote in the one before.
        found.sort(key=lambda pair: not pair[1].writes)
        varying = {value for value in defined_by(top.walk()) if not is_memref(value)}
        found = [(op, footprints.hull(access, varying)) for op, access in found]
    uses = [_Use(op, access, op.parent is top.parent) for op, access in found]
    if len({subgraph_of(use.op) for use in uses}) == 1:
        stores = (use for use in uses if use.access.writes and not use.is_certain)
        uses += [whole for store in stores for whole in _overwritten(store, footprints)]
    return uses


def _overwritten(store: _Use, footprints: Footprints) -> Iterator[_Use]:
    """Without this, each tensor in a shared workspace would seem to hold all earlier ones."""
    op = store.op
    if isinstance(op, TransferOp) and op.merge(footprints.signatures[op]) is None:
        for access in footprints.accesses(op):
            is_direct = access.writes and access.memref is store.access.memref
            if is_direct and (window := filled(op, access, footprints.bounds)) is not None:
                yield _Use(op, window, is_certain=True)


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
