"""Lets a result take over the buffer that it is copied from or to, so that the copy can go.

An update of a tensor means a copy of it and stores into the copy. A result that overwrites an
argument means a last copy into that. Such copies first stand in the function as single ops:

    tile.assemble %cache, %new[0, 0]                      tile.copy_out %row, %cache[%at, 0]
    tile.copy_out %row, %new[%at, 0]           becomes
    tile.assemble %new, %cache[0, 0]

Once all kernels are emitted, their accesses show which buffers can be one. What is still read of a
buffer after an update has taken it over is saved beforehand, and only that.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from math import prod

from xdsl.dialects import func, memref
from xdsl.ir import Block, BlockArgument, Operation, SSAValue, Use
from xdsl.rewriter import InsertPoint, Rewriter

from ....tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ....tile_dialect.ops.distributed import uses_ranks
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.ops.view import AssembleOp
from ....tile_dialect.program import Effects, overwritten_arguments, own_subgraph, storage_of
from ....tile_dialect.types.indices import fold
from ....tile_dialect.types.shaped import Shaped
from ...analysis.bounds import Bounds
from ...analysis.buffers import GmBuffer
from ...analysis.footprints import Footprints
from ..bufferize.buffers import Emission
from ..emit.emitter import Target
from ..library import copies
from ..library.copies import Box

_EFFECTS = Effects({})


class Destinations:
    def __init__(
        self, emission: Emission, function: func.FuncOp, given: Sequence[Operation]
    ) -> None:
        """`given` are the ops that the function had before any kernel was emitted."""
        self._emission, self._function, self._given = emission, function, set(given)
        self._copies = emission.pending_copies
        pairs = overwritten_arguments(function).items()
        self._overwritten: dict[int, SSAValue] = {n: function.args[x] for n, x in pairs}
        """The argument for each result that has one: a tensor at first, and then its memref."""
        end = function.get_return_op()
        self._results = tuple(end.operands) if end else ()
        # Sharing adds order between tasks. That could put a signal behind a wait, or a subgraph
        # of the user's both before and after an update.
        self._may_share = not uses_ranks(function) and all(own_subgraph(x) is None for x in given)
        self._last_copies: set[Operation] = set()
        """Those of results into their arguments."""
        self._positions: dict[Block, dict[Operation, int]] = {}

    def settle(self) -> None:
        """Decides all copies, once the function takes and returns memrefs."""
        emission, end = self._emission, self._function.get_return_op()
        for number, argument in self._overwritten.items():
            assert end is not None
            self._overwritten[number] = target = emission.buffer(argument).memref
            emission.builder.move_before(end)
            copy = emission.copy_later(self._results[number], end.operands[number], target)
            self._last_copies.add(copy)
            end.operands[number] = target
        for copy, value in list(self._copies.items()):
            emission.builder.move_before(copy)
            is_last = copy in self._last_copies
            if not (self._lies_in_argument(copy) if is_last else self._updates_in_place(copy)):
                source, target = map(GmBuffer.of, copy.inputs)
                emission.transfer(value, copy, source, Target(target))
                self._positions.clear()
            del self._copies[copy]
            Rewriter.erase_op(copy)

    def _updates_in_place(self, copy: AssembleOp) -> bool:
        """Makes the update that follows a copy in the buffer that is copied, if that pays."""
        source, target = copy.inputs
        if not self._may_take(source, copy):
            return False
        later = self._uses_after(storage := storage_of(source), copy)
        if not all(_is_read(use) and self._is_named_before(use, copy) for use in later):
            return False
        boxes = _boxes_read(self._function, later)
        saved, size = sum(prod(box.shape) * box.dtype.size for box in boxes), _bytes(storage)
        if 2 * saved > size and not (saved <= size and self._leads_back(copy, storage)):
            return False
        self._save(later, boxes)
        _replace(target, source)
        return True

    def _lies_in_argument(self, copy: AssembleOp) -> bool:
        """Whether a result can be put in its argument with no copy. Either way, frees that."""
        source, argument = copy.inputs
        if (storage := storage_of(source)) is argument and _bytes(source) == _bytes(argument):
            return True
        later = self._uses_after(argument, copy)
        self._save(later, list(dict.fromkeys(Box.of(_operand(use)) for use in later)))
        if not (
            isinstance(storage.owner, Operation)
            and self._may_take(source, copy)
            and Shaped.of(storage).dtype is Shaped.of(argument).dtype
            and self._is_read_first(argument, storage)
        ):
            return False
        self._emission.builder.move_before(storage.owner)
        _replace(storage, self._emission.reshaped(argument, Shaped.of(storage).shape))
        return True

    def _may_take(self, source: SSAValue, copy: Operation) -> bool:
        """Whether it is all of a buffer that neither the caller nor another iteration needs."""
        storage = storage_of(source)
        if not self._may_share or not Shaped.of(storage).is_static:
            return False
        if Shaped.of(source).dtype.packing > 1 or _bytes(source) != _bytes(storage):
            return False
        if isinstance(storage, BlockArgument):
            return storage.block is copy.parent and storage in self._overwritten.values()
        op = storage.owner
        return isinstance(op, memref.AllocOp) and op.parent is copy.parent and op not in self._given

    def _uses(self, storage: SSAValue) -> Iterator[Use]:
        """Its accesses under any name, but for an argument's being overwritten and given back."""
        names = [storage]
        for name in names:
            for use in name.uses:
                op = use.operation
                is_given_back = isinstance(op, func.ReturnOp) and use.index in self._overwritten
                is_last_copy = op in self._last_copies and use.index == 1
                if isinstance(op, Opcode) and op.is_alias:
                    names.append(op.result)
                elif not (is_given_back or is_last_copy):
                    yield use

    def _uses_after(self, storage: SSAValue, copy: Operation) -> list[Use]:
        block = copy.parent
        assert block is not None
        at = self._position(copy, block)
        return [use for use in self._uses(storage) if self._position(use.operation, block) > at]

    def _position(self, op: Operation, block: Block) -> int:
        """In `block`, that of the op or of the loop or branch around it."""
        outermost = block.find_ancestor_op_in_block(op)
        assert outermost is not None
        if block not in self._positions:
            self._positions[block] = {own: number for number, own in enumerate(block.ops)}
        return self._positions[block][outermost]

    def _is_named_before(self, use: Use, copy: Operation) -> bool:
        """Moves the aliases that lead to a use in front of `copy`, unless they need an index."""
        block, name, late = copy.parent, _operand(use), list[Operation]()
        assert block is not None
        at = self._position(copy, block)
        while isinstance(alias := name.owner, Opcode) and alias.is_alias:
            if block.is_ancestor(alias) and self._position(alias, block) > at:
                late.append(alias)
            name = alias.operands[0]
        if not Shaped.of(_operand(use)).is_static or any(len(x.operands) > 1 for x in late):
            return False
        for alias in reversed(late):
            alias.detach()
            Rewriter.insert_op(alias, InsertPoint.before(copy))
            self._positions.clear()
        return True

    def _leads_back(self, copy: AssembleOp, argument: SSAValue) -> bool:
        """Whether what `copy` makes is, after more updates, to overwrite `argument`."""
        reached = {copy.inputs[1]}
        for source, target in (other.inputs for other in self._copies):
            if storage_of(source) in reached:
                reached.add(target)
        return argument in reached

    def _is_read_first(self, argument: SSAValue, result: SSAValue) -> bool:
        """Whether no element of an argument is used once the same one of a result is written."""
        block = self._function.body.block
        old = {x.operation: self._position(x.operation, block) for x in self._uses(argument)}
        last = max(old.values(), default=-1)
        users = (use.operation for use in self._uses(result))
        early = [op for op in users if self._position(op, block) <= last]
        if len(early) != 1:
            return not early
        first = self._position(store := early[0], block)
        loads = (op for op, position in old.items() if position >= first)
        return all(_loads_same_tile(load, store, self._given) for load in loads)

    def _save(self, uses: Sequence[Use], boxes: Sequence[Box]) -> None:
        """Copies the boxes to buffers of their own, which those uses then read."""
        emission = self._emission
        names = dict.fromkeys(map(_operand, uses))
        saved = {x: emission.builder.alloc(Shaped.of(x), x.name_hint) for x in names}
        for use in uses:
            use.operation.operands[use.index] = saved[_operand(use)]
        for box in boxes:
            name, origin = box.buffer
            copies.copy(emission, box, GmBuffer(saved[name], origin))
            self._positions.clear()


def _boxes_read(function: func.FuncOp, uses: Sequence[Use]) -> list[Box]:
    """They hold all that these uses read, over all iterations."""
    boxes: dict[Box, None] = {}
    bounds = Bounds()
    for use in uses:
        op, name = use.operation, _operand(use)
        shape = Shaped.of(name).shape
        accesses = Footprints(function, _EFFECTS, bounds, [op]).accesses(op)
        windows = [access for access in accesses if access.memref is name]
        for _, _, starts, ends in windows:
            lows = [min(max(bounds.least(x) or 0, 0), n) for x, n in zip(starts, shape)]
            highs = [min(bounds.most(x) or n, n) for x, n in zip(ends, shape)]
            sizes = tuple(max(high - low, 0) for low, high in zip(lows, highs))
            boxes[Box(GmBuffer(name, tuple(lows)), sizes)] = None
        if not windows:
            boxes[Box.of(name)] = None
    return [
        box for box in boxes if box == (whole := Box.of(box.buffer.memref)) or whole not in boxes
    ]


def _loads_same_tile(load: Operation, store: Operation, given: Container[Operation]) -> bool:
    """Whether each iteration of a kernel loads a tile, and later stores one in its place."""
    if type(load) is not CopyInOp or type(store) is not CopyOutOp or store in given:
        return False
    if load.parent is not store.parent or not load.is_before_in_block(store):
        return False
    if len(load.inputs) > 1 or load.option_attributes() or store.option_attributes():
        return False
    loop = store.parent_op()
    while loop is not None and not isinstance(loop, func.FuncOp):
        if loop in given:
            return False
        loop = loop.parent_op()
    (source,), (taken,), valid, _ = load.parts
    (tile, target), (start, place), stored, _ = store.parts
    return (
        source.type == target.type
        and _bytes(source) == _bytes(storage_of(source))
        and Shaped.of(load.result).shape == Shaped.of(tile).shape
        and not any(map(fold, start))
        and tuple(map(fold, taken)) == tuple(map(fold, place))
        and stored in ((), valid)
    )


def _operand(use: Use) -> SSAValue:
    return use.operation.operands[use.index]


def _is_read(use: Use) -> bool:
    return not any(writes and x is _operand(use) for x, writes in _EFFECTS.of_op(use.operation))


def _bytes(value: SSAValue) -> int:
    return Shaped.of(value).storage_bytes


def _replace(allocated: SSAValue, other: SSAValue) -> None:
    assert isinstance(allocated.owner, memref.AllocOp)
    Rewriter.replace_op(allocated.owner, [], [other])
