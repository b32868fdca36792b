"""`narrow-updates`: an update that goes through a view or a transpose is made in the tensor itself.

    %v = tile.view %x[2, 0, 0]
    %u = tile.assemble_ssa %new, %v[0, 7, 0]    becomes  %y = tile.assemble_ssa %new, %x[2, 7, 0]
    %y = tile.assemble_ssa %u, %x[2, 0, 0]

Front ends write `x[2][7] = new` in this way. Afterwards only the new elements are stored, and not
all of the view. Reshapes may stand between the ops. Tiles are left alone.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..tile_dialect.ops.index_global import AXES, ORIGIN, IndexPutOp
from ..tile_dialect.ops.layout import (
    PermuteElementOp,
    PermuteOp,
    TransposeVnchwconvOp,
    inverse,
    permute_for,
    swapping,
)
from ..tile_dialect.ops.opcode import Opcode
from ..tile_dialect.ops.options import to_attribute
from ..tile_dialect.ops.view import AssembleSsaOp, ReshapeOp, ViewOp
from ..tile_dialect.program import functions, roots, subgraph_of
from ..tile_dialect.tile_builder import TileBuilder
from ..tile_dialect.types.indices import Indices, fold
from ..tile_dialect.types.shaped import Shape, Shaped, spliced
from .partitioning.editing import erase_unused
from .tiling.graph.nodes import TensorGraph
from .tiling.launch.tilers import has_tiler

_UPDATES = (AssembleSsaOp, IndexPutOp)
_TRANSPOSES = (PermuteOp, PermuteElementOp, TransposeVnchwconvOp)


@dataclass(frozen=True)
class NarrowUpdates(ModulePass):
    """Makes an update of a view in the tensor that it is a view of."""

    name = "narrow-updates"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in roots(op):
            ops = [x for x in function.walk() if isinstance(x, (AssembleSsaOp, *_TRANSPOSES))]
            if any(map(_may_narrow, ops)):
                graph = TensorGraph(function, functions(op), has_tiler, decompose=False)
                tiles = {x for x in _opcodes(function) if not graph.whole.issuperset(x.inputs)}
                for candidate in ops:
                    if candidate.parent is not None:
                        _narrow(candidate, tiles)


@dataclass(frozen=True)
class _Update:
    """What an op writes to a tensor that it sees in `shape`."""

    op: AssembleSsaOp | IndexPutOp
    shape: Shape
    origin: Indices
    axes: Shape
    """Those that the op's index vectors go along."""
    part: SSAValue
    sizes: Shape
    """Of `part`, with an axis for each of `shape`."""

    def in_parent(self, window: Shape, parent: Shape, offsets: Shape) -> _Update | None:
        """The same writes, if the tensor is a window of another. None if no shape shows them."""
        update, outer = self, 1
        for size, extent, offset in zip(window, parent, offsets):
            update = update if size == extent else update._widened(outer, size, extent, offset)
            if update is None:
                return None
            outer *= extent
        return update if len(update.shape) <= IndexPutOp.max_rank else None

    def _widened(self, outer: int, size: int, extent: int, offset: int) -> _Update | None:
        """An axis that has `outer` positions in front of it grows from `size` to `extent`."""
        shape = self.shape
        cuts = [n for n, count in enumerate(accumulate(shape, mul, initial=1)) if count == outer]
        free = [n for n in cuts if n < len(shape) and n not in self.axes]
        # Where a place is known only at run time, the end of its axis is what checks it.
        for axis in free:
            (inner, rest), start = divmod(shape[axis], size), self.origin[axis]
            if rest or (size == 1 and inner > 1) or not isinstance(start, int):
                continue
            if 0 <= start <= shape[axis] - self.sizes[axis]:
                origin = spliced(self.origin, axis, start + offset * inner)
                return replace(self, shape=spliced(shape, axis, extent * inner), origin=origin)
        if size > 1 or not cuts:
            return None
        at = cuts[0]
        return replace(
            self,
            shape=(*shape[:at], extent, *shape[at:]),
            origin=(*self.origin[:at], offset, *self.origin[at:]),
            axes=tuple(axis + (axis >= at) for axis in self.axes),
            sizes=(*self.sizes[:at], 1, *self.sizes[at:]),
        )

    def transposed(self, builder: TileBuilder, order: Shape) -> _Update:
        shape, sizes = (tuple(x[axis] for axis in order) for x in (self.shape, self.sizes))
        part, moved = self.part, [axis for axis in order if self.sizes[axis] != 1]
        if moved != sorted(moved):
            inputs, result = [_reshaped(builder, part, self.sizes)], Shaped.of(part)
            result = result._replace(shape=sizes)
            part = builder.op(permute_for(order), inputs, result, attributes={"perm": order}).result
        origin = tuple(self.origin[axis] for axis in order)
        return _Update(self.op, shape, origin, tuple(map(order.index, self.axes)), part, sizes)

    def applied(self, builder: TileBuilder, x: SSAValue) -> SSAValue:
        x, part = _reshaped(builder, x, self.shape), _reshaped(builder, self.part, self.sizes)
        attributes = {**self.op.option_attributes()}
        if isinstance(self.op, AssembleSsaOp):
            inputs, offsets = [part, x], [(), self.origin]
        else:
            inputs, offsets = [x, part, *self.op.inputs[2:]], []
            attributes |= {AXES.name: to_attribute(self.axes)}
            attributes |= {ORIGIN.name: to_attribute(_static(self.origin) or ())}
        made = builder.op(
            type(self.op), inputs, Shaped.of(x), attributes=attributes, offsets=offsets
        )
        return made.result


def _may_narrow(op: Opcode) -> bool:
    kinds = (*_UPDATES, ViewOp) if isinstance(op, AssembleSsaOp) else _UPDATES
    return isinstance(_unreshaped(op.inputs[0]).owner, kinds)


def _narrow(op: Opcode, tiles: Container[Operation]) -> None:
    """Rewrites `op` if it puts an updated view back, or transposes an updated transpose back."""
    updates, source = _updates_behind(op.inputs[0], tiles)
    taken, builder = source.owner, TileBuilder.before(op)
    if not isinstance(taken, (ViewOp, *_TRANSPOSES)):
        return
    if not (_is_plain(op, tiles) and _is_plain(taken, tiles)):
        return
    if isinstance(op, AssembleSsaOp):
        if (window := _window(op, taken)) is None:
            return
        moved = [update.in_parent(*window) for update in updates]
    else:
        order = _order(op)
        shapes = {_shape(source), _shape(op.inputs[0]), *(update.shape for update in updates)}
        if not updates or _order(taken) != inverse(order) or len(shapes) > 1:
            return
        moved = [update.transposed(builder, order) for update in updates]
    if all(moved):
        x, operands = taken.inputs[0], list(op.operands)
        for update in filter(None, moved):
            x = update.applied(builder, x)
        Rewriter.replace_op(op, [], [_reshaped(builder, x, _shape(op.result))])
        erase_unused(operands)


def _updates_behind(value: SSAValue, tiles: Container[Operation]) -> tuple[list[_Update], SSAValue]:
    """The updates that lead to `value`, in order, and the tensor that they start from."""
    updates: list[_Update] = []
    while isinstance(op := (value := _unreshaped(value)).owner, _UPDATES) and _is_plain(op, tiles):
        shape = _shape(op.result)
        if isinstance(op, AssembleSsaOp):
            (part, value), origin, axes = op.inputs, _offsets(op, 1), ()
            sizes = (*[1] * (len(shape) - len(_shape(part))), *_shape(part))
        else:
            (value, part, *_), sig = op.inputs, op.signature
            origin, axes, sizes = op.origin(sig), op.axes(sig), _shape(part)
            sizes = (sizes[0], *[1] * (len(shape) - len(sizes)), *sizes[1:])
        updates.insert(0, _Update(op, shape, origin, axes, part, sizes))
    return updates, value


def _window(put: AssembleSsaOp, taken: Opcode) -> tuple[Shape, Shape, Shape] | None:
    """The sizes, the whole shape and the offsets, if one window is taken out and put back."""
    if not isinstance(taken, ViewOp) or put.option_attributes():
        return None
    (part, x), (source,), offsets = put.inputs, taken.inputs, _static(_offsets(put, 1))
    sizes, shape = _shape(part), _shape(x)
    is_same = (
        _unreshaped(source) is _unreshaped(x)
        and (_shape(taken.result), _shape(source), _offsets(taken, 0)) == (sizes, shape, offsets)
        and len(sizes) == len(shape)
        and all(0 <= at <= full - size for at, size, full in zip(offsets or (), sizes, shape))
    )
    return (sizes, shape, offsets) if is_same and offsets else None


def _opcodes(function: Operation) -> Iterator[Opcode]:
    return (op for op in function.walk() if isinstance(op, Opcode))


def _is_plain(op: Opcode, tiles: Container[Operation]) -> bool:
    """Whether it takes all of whole tensors of fixed shapes, and has no token and no id."""
    if op in tiles or subgraph_of(op) is not None:
        return False
    inputs, offsets, valid, after = op.parts
    shapes = (Shaped.of(x) for x in (*inputs, *op.outputs))
    is_cut = valid or (not isinstance(op, ViewOp) and any(offsets[:1]))
    is_fixed = all(x.space is None and x.is_static and 0 not in x.shape for x in shapes)
    return len(op.results) == 1 and not (after or is_cut) and is_fixed


def _order(op: Opcode) -> Shape:
    """Empty unless it transposes all of its operand."""
    if not isinstance(op, _TRANSPOSES):
        return ()
    rank = len(_shape(op.result))
    return (
        swapping(rank, -2, -1) if isinstance(op, TransposeVnchwconvOp) else op.order(op.signature)
    )


def _offsets(op: Opcode, number: int) -> Indices:
    return tuple(map(fold, op.parts.offsets[number])) or (0,) * len(_shape(op.inputs[number]))


def _static(indices: Indices) -> Shape | None:
    known = tuple(index for index in indices if isinstance(index, int))
    return known if len(known) == len(indices) else None


def _shape(value: SSAValue) -> Shape:
    return Shaped.of(value).shape


def _unreshaped(value: SSAValue) -> SSAValue:
    while isinstance(op := value.owner, ReshapeOp) and _is_plain(op, ()):
        value = op.inputs[0]
    return value


def _reshaped(builder: TileBuilder, value: SSAValue, shape: Shape) -> SSAValue:
    if _shape(value) != shape and _shape(value := _unreshaped(value)) != shape:
        return builder.op(ReshapeOp, [value], Shaped.of(value)._replace(shape=shape)).result
    return value
