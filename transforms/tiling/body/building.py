"""Turns the regions that a kernel needs into its body: loads, ops on tiles, and stores.

Layout ops leave no step, since the regions have done their work. Loads come as late as they can,
and a broadcast is carried out only where its user cannot do that itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any

from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.binary import AddOp, BinaryOp
from ....tile_dialect.ops.binary_scalar import FloorDivScalarOp, MulScalarOp, RemScalarOp
from ....tile_dialect.ops.broadcast import ExpandOp
from ....tile_dialect.ops.copy import CopyInOp, CopyOutOp, L0cCopyUbOp, UbCopyL1Op
from ....tile_dialect.ops.generate import PadOp, PositionedOp, RangeOp
from ....tile_dialect.ops.index import GatherFromUbOp
from ....tile_dialect.ops.layout import ConcatOp, TransposeVnchwconvOp
from ....tile_dialect.ops.matmul import MatmulOp, accumulator_type
from ....tile_dialect.ops.opcode import Opcode, Signature
from ....tile_dialect.ops.options import SCALAR
from ....tile_dialect.ops.reduce import AxisOp, ScanOp
from ....tile_dialect.ops.view import ReshapeOp, ViewOp, ViewTypeOp
from ....tile_dialect.types.schedule import UNBOUNDED
from ....tile_dialect.types.shaped import Shaped, spliced
from ..graph.computation import Computation, Op
from ..graph.mask_tracing import condition_of
from ..indexing.maps import Access, Iterator, NotAffine, Region, access_of, coordinates
from .regions import (
    Blame,
    Need,
    Regions,
    Use,
    interleaves,
    is_pointwise,
    regions_of,
    works_on_matrices,
)
from .steps import Axes, Body, Load, Multiply, Position, Receive, Send, Step, Store, Tile, Unfusable
from .tile_axes import untiled_iterators


def body_of(computation: Computation) -> Body:
    """Raises `Unfusable` if the ops are no one loop nest."""
    if isinstance(found := _analysed(computation), Body):
        return found
    raise Unfusable(*found)


@lru_cache(maxsize=4096)
def _analysed(computation: Computation) -> Body | tuple[int, str]:
    try:
        return _Steps(computation, regions_of(computation)).body()
    except Unfusable as error:
        return error.op, error.reason


class _Steps:
    def __init__(self, computation: Computation, regions: Regions) -> None:
        self._computation, self._regions = computation, regions
        self._untiled = untiled_iterators(computation, regions)
        self._has_matmul = any(op.is_matmul for op in computation.ops)
        self._whole = dict(regions.whole)
        self._steps: list[Step] = []
        self._tiles: dict[tuple[int, Region], Tile] = {}
        self._moved: dict[tuple[Tile, Axes | None], Tile] = {}
        self._number = len(computation.ops) - 1

    def body(self) -> Body:
        regions, wanted = self._regions, dict[int, list[Region]]()
        for number, region in regions.needs:
            wanted.setdefault(number, []).append(region)
        for number, op in enumerate(self._computation.ops):
            self._number = number
            for region in wanted.get(self._number, ()):
                made = self._compute(op, region, regions.needs[self._number, region])
                self._tiles.update(zip(((value, region) for value in op.results), made))
            self._store(op.results)
        self._store(x for x in self._computation.outputs if x not in regions.producers)
        axes = tuple(span.iterator for span in regions.root.spans)
        steps = tuple(self._steps)
        body = Body(self._computation, steps, {}, axes, self._untiled, self._whole, regions.sizes)
        return self._finished(body)

    def _finished(self, body: Body) -> Body:
        axes, final = body.axes, body.final
        if body.matmuls and not body.is_mixed and len(body.stores) > 1:
            raise Unfusable(body.stores[0].op, "a kernel on the cube cores alone has one result")
        if final is not None and not isinstance(final, Multiply):
            operand = iter(final.inputs[0].axes)
            axes = tuple(x if x in self._untiled else next(operand) or x for x in axes)
        for step in body.steps:
            if issubclass(step.opcode, ScanOp) and step is not final:
                self._whole.update(
                    dict.fromkeys(step.reduces, "a scan in the kernel runs along it")
                )
            if isinstance(step, Store) and not step.loops <= set(axes):
                self._whole.update(dict.fromkeys(step.loops - set(axes), "it is also stored"))
            if body.is_mixed:
                self._require_halves(step)
        if clash := (self._untiled | body.halved) & set(self._whole):
            raise Unfusable(
                self._number, f"an axis cannot be cut, since {self._whole[min(clash, key=id)]}"
            )
        return replace(body, names=_names(body, axes), axes=axes)

    def _require_halves(self, step: Step) -> None:
        """Each vector core of a mixed kernel must be able to work on half the rows of a matrix."""
        tiles = [x for x in (*step.inputs, *step.results) if x.space is Space.UB]
        mixes_rows = any(
            x.axes[0] in step.reduces or (x.axes[0] and x.axes[0].parent) for x in tiles
        )
        is_packed = isinstance(step, Receive | Send) and tiles[0].dtype.packing > 1
        if mixes_rows or is_packed or step.opcode is TransposeVnchwconvOp:
            raise Unfusable(step.op, "the two vector cores cannot each take half of its rows")

    # Tiles

    def _slots(self, region: Region) -> list[Iterator]:
        slots = [x.iterator for x in region.spans if x.iterator.loop not in self._untiled]
        if not slots or (self._has_matmul and len(slots) != 2 + _is_grouped(slots)):
            raise Unfusable(self._number, "the cube takes and gives only matrices")
        return slots

    def _axes(self, region: Region) -> Axes:
        moving = dict(region.moving)
        return tuple(x if x in moving or x.extent == 1 else None for x in self._slots(region))

    def _new(self, value: int, axes: Axes, inputs: Iterable[Tile]) -> Tile:
        loops = frozenset(x.loop for x in axes if x and x.extent > 1).union(
            *(x.loops for x in inputs)
        )
        return Tile(axes, loops, self._computation.values[value].dtype, value)

    def _add(self, opcode: type[Opcode], inputs: Sequence[Tile], result: Tile, **rest: Any) -> Tile:
        self._steps.append(Step(self._number, opcode, tuple(inputs), (result,), **rest))
        return result

    def _tile(self, use: Use) -> Tile:
        """In ub or l0c. It may lack axes along which it is broadcast."""
        value, region, _ = use
        if (value, region) not in self._tiles:
            if view := self._regions.views.get((value, region)):
                source, offsets = self._full(use._replace(region=view[0])), view[1]
                kept = (
                    n for n, x in zip(offsets, region.spans) if x.iterator.loop not in self._untiled
                )
                result = self._new(value, self._axes(region), [source])
                self._tiles[value, region] = self._add(
                    ViewOp, [source], result, offsets=tuple(kept)
                )
            else:
                self._tiles[value, region] = self._load(use)
        return self._tiles[value, region]

    def _in_ub(self, use: Use) -> Tile:
        tile = self._tile(use)
        if tile.space is Space.L0C and (tile, None) not in self._moved:
            dtype = self._computation.values[tile.value].dtype
            half = self._moved[tile, None] = replace(tile, dtype=dtype, space=Space.UB)
            product = self._regions.producers[tile.value]
            self._steps.append(Receive(product, L0cCopyUbOp, (tile,), (half,)))
        return self._moved.get((tile, None), tile)

    def _in_rank(self, use: Use) -> Tile:
        """In ub, with as many axes as its region."""
        tile = self._in_ub(use)
        lacks_group = len(tile.axes) < len(self._slots(use.region))
        return self._reshaped(tile, (*tile.axes, None)) if lacks_group else tile

    def _reshaped(self, tile: Tile, axes: Axes) -> Tile:
        if (tile, axes) not in self._moved:
            self._moved[tile, axes] = self._add(ReshapeOp, [tile], replace(tile, axes=axes))
        return self._moved[tile, axes]

    def _full(self, use: Use) -> Tile:
        tile, axes = self._in_rank(use), self._axes(use.region)
        if tile.axes != axes and (tile, axes) not in self._moved:
            self._moved[tile, axes] = self._add(
                ExpandOp, [tile], self._new(tile.value, axes, [tile])
            )
        return self._moved.get((tile, axes), tile)

    # Global memory

    def _access(self, use: Use, slots: Sequence[Iterator], *, reshapes: bool = True) -> Access:
        tensor = self._computation.values[use.value]
        # Elements that share a byte must do so under the new shape too.
        rows = tensor.shape[-1], slots[-1].extent * (use.region.spans[-1].stride == 1) or 1
        keeps_bytes = not any(length % tensor.dtype.packing for length in rows)
        reshapes = reshapes and keeps_bytes and UNBOUNDED not in tensor.shape
        try:
            return access_of(use.region, tensor.shape, slots, reshapes=reshapes)
        except NotAffine:
            raise self._unfusable(use.blame, "no copy can follow its layout") from None

    def _unfusable(self, blame: Blame, reason: str) -> Unfusable:
        return Unfusable(next(x for x in (*blame[::-1], self._number) if x is not None), reason)

    def _loaded(self, use: Use, tile: Tile, access: Access) -> Tile:
        tile = replace(tile, loops=use.region.loops)
        self._steps.append(
            Load(self._number, CopyInOp, (), (tile,), value=use.value, access=access)
        )
        return tile

    def _load(self, use: Use) -> Tile:
        slots, axes = self._slots(use.region), self._axes(use.region)
        if self._has_matmul and _is_grouped(slots) and axes[-1] is None:
            # Scales stay a matrix while they can, since each row of a tile costs a repeat.
            slots, axes = slots[:-1], axes[:-1]
        access, tile = self._access(use, slots), self._new(use.value, axes, [])
        if not access.keeps_order and tile.dtype.packing > 1:
            raise self._unfusable(use.blame, f"no load transposes {tile.dtype}")
        if not access.swaps_last_axes:
            return self._loaded(use, tile, access)
        if tile.dtype not in TransposeVnchwconvOp.types:
            raise self._unfusable(use.blame, f"the vector unit does not transpose {tile.dtype}")
        order, axes = ((*x[:-2], x[-1], x[-2]) for x in (access.order, tile.axes))
        swapped = self._loaded(use, replace(tile, axes=axes), access._replace(order=order))
        return self._add(TransposeVnchwconvOp, [swapped], replace(swapped, axes=tile.axes))

    def _store(self, values: Iterable[int]) -> None:
        computation = self._computation
        for value in (x for x in values if x in computation.outputs):
            use = Use(value, self._regions.stored[value])
            tile, slots = self._tile(use), self._slots(use.region)
            if tile.space is not Space.L0C or tile.axes != self._axes(use.region):
                tile = self._full(use)
            is_window = computation.stores_window and value == computation.outputs[-1]
            access = self._access(use, slots, reshapes=not is_window)
            if not access.keeps_order:
                raise Unfusable(self._number, "it is made in another order than it is stored in")
            self._steps.append(
                Store(self._number, CopyOutOp, (tile,), (), value=value, access=access)
            )

    # Ops

    def _compute(self, op: Op, region: Region, need: Need) -> Sequence[Tile]:
        if op.is_matmul:
            return [self._multiply(op, region, need)]
        if op.indexing.only_moves:
            return [self._tile(need.uses[0])]
        if issubclass(op.opcode, ViewTypeOp):
            source, axes = self._full(need.uses[0]), self._axes(region)
            return [self._add(ViewTypeOp, [source], self._new(op.results[0], axes, [source]))]
        if op.indexing.is_piecewise:
            return [self._join(op, region, need)]
        if op.indexing.reduction is not None:
            return self._reduce(op, region, need)
        opcode, axes = op.opcode.on_tiles(op.sig), self._axes(region)
        inputs = list(map(self._in_ub, need.uses))
        if is_pointwise(op) and len({x.axes for x in inputs}) == 1:
            axes = inputs[0].axes
        else:
            lazy = is_pointwise(op) and issubclass(opcode, BinaryOp)
            lazy = lazy and self._axes(need.uses[0].region) == axes
            inputs = [
                self._in_rank(use) if lazy and n else self._full(use)
                for n, use in enumerate(need.uses)
            ]
        results = tuple(self._new(value, axes, inputs) for value in op.results)
        known, position = {option.name for option in opcode.options}, None
        if issubclass(op.opcode, PositionedOp):
            known -= {op.opcode.runtime_option, *op.opcode.whole_options}
            base = None if op.has_scalar else op.opcode.position_of(op.sig)
            at = coordinates(region, op.sig.results[0].shape)
            position = Position(base, op.opcode.position_weights(op.sig), at)
            results = tuple(replace(x, loops=x.loops | region.loops) for x in results)
        attributes = {name: x for name, x in op.attributes.items() if name in known}
        has_scalar = op.has_scalar and position is None
        step = Step(
            self._number, opcode, tuple(inputs), results, attributes, (), has_scalar, position
        )
        if mask := dict(self._computation.masks).get(self._number):
            step = replace(step, condition=condition_of(mask, need.uses[0].region))
        if not is_pointwise(op):
            self._require_own_axes(op, region, need.blame)
        self._steps.append(step)
        return results

    def _require_own_axes(self, op: Op, region: Region, blame: Blame) -> None:
        """What it takes to drop the untiled iterators from an op that counts axes."""
        slots, spans = self._slots(region), [span.iterator for span in region.spans]
        if (slots[-2:] != spans[-2:]) if works_on_matrices(op) else (slots != spans):
            raise self._unfusable(
                blame._replace(strided=None), f"{op.opcode.name} needs its axes as they are"
            )

    def _join(self, op: Op, region: Region, need: Need) -> Tile:
        inputs, axes = list(map(self._full, need.uses)), self._axes(region)
        result = self._new(op.results[0], axes, inputs)
        if issubclass(op.opcode, PadOp):
            fill = {name: x for name, x in op.attributes.items() if name == SCALAR.name}
            if any(a and b and a.extent != b.extent for a, b in zip(axes[:-2], inputs[0].axes)):
                raise self._unfusable(need.blame, "only the last two axes of a tile are padded")
            return self._add(PadOp, inputs, result, attributes=fill, has_scalar=op.has_scalar)
        differing = [n for n, axis in enumerate(axes) if axis is not inputs[0].axes[n]]
        if not differing:
            return inputs[0]
        joined = self._add(ConcatOp, inputs, result, attributes={"axis": differing[0]})
        is_stack = interleaves(op.opcode, op.sig) and differing == [len(axes) - 1]
        return self._alternating(joined, len(inputs)) if is_stack else joined

    def _alternating(self, joined: Tile, count: int) -> Tile:
        """Takes one element from each of the pieces in turn, which lie side by side."""
        last = joined.axes[-1]
        assert last is not None

        def indices(opcode: type[Opcode], *inputs: Tile, **attributes: int) -> Tile:
            result = Tile((last,), frozenset({last}), DType.I32, joined.value)
            return self._add(opcode, inputs, result, attributes=attributes)

        place = indices(RangeOp, start=0, step=1)
        piece = indices(RemScalarOp, place, scalar=count)
        start = indices(MulScalarOp, piece, scalar=last.extent // count)
        picks = indices(AddOp, start, indices(FloorDivScalarOp, place, scalar=count))
        axis = {"axis": len(joined.axes) - 1}
        return self._add(GatherFromUbOp, [joined, picks], replace(joined), attributes=axis)

    def _reduce(self, op: Op, region: Region, need: Need) -> Sequence[Tile]:
        assert issubclass(op.opcode, AxisOp)
        (use,), final = need.uses, self._axes(region)
        tiles = (self._full(use),)
        for iterator in need.reduces:
            x = tiles[0]
            if iterator not in x.axes:
                raise self._unfusable(need.blame, "the axis that it reduces is no axis of a tile")
            axis = x.axes.index(iterator)
            axes = x.axes if op.opcode.keeps_axis else spliced(x.axes, axis, final[axis])
            loops = x.loops if op.opcode.keeps_axis else x.loops - {iterator}
            tiles = tuple(replace(self._new(y, axes, []), loops=loops) for y in op.results)
            sig = Signature((Shaped((1,) * len(axes), x.dtype),), (), {"axis": axis})
            opcode = op.opcode.on_tiles(sig)
            self._steps.append(Step(self._number, opcode, (x,), tiles, {"axis": axis}, (iterator,)))
        return tiles

    def _multiply(self, op: Op, region: Region, need: Need) -> Tile:
        assert issubclass(op.opcode, MatmulOp)
        row, column = self._slots(region)
        if None in self._axes(region):
            raise self._unfusable(need.blame, "the cube does not broadcast its product")
        a, b, scales, bias = op.opcode.factors(need.uses)
        inputs = [self._operand(a), self._operand(b)]
        depth = need.reduces[-1]
        if [set(x.axes) for x in inputs] != [{row, depth}, {depth, column}]:
            raise self._unfusable(need.blame, "the cube takes and gives only matrices")
        if bias is not None:
            if not (bias.region.spans[-1].stride or column.extent == 1):
                raise self._unfusable(bias.blame, "a bias must be a whole row")
            tile = replace(self._new(bias.value, (None, column), []), space=Space.BIAS)
            inputs.append(self._loaded(bias, tile, self._access(bias, (row, column))))
        loops = self._new(op.results[0], (row, column), inputs).loops - set(need.reduces)
        wide = accumulator_type(inputs[0].dtype)
        result = Tile((row, column), loops, wide, op.results[0], Space.L0C)
        shapes = (self._computation.values[x.value].shape for x in scales)
        batches = tuple((x.value, coordinates(x.region, shape)) for x, shape in zip(scales, shapes))
        if scales and any(x.blame.any is not None for x in (a, b)):
            raise self._unfusable(
                a.blame if a.blame.any is not None else b.blame, "its scales follow its layout"
            )
        step = Multiply(
            *(self._number, op.opcode, tuple(inputs), (result,), op.attributes, need.reduces),
            row=row,
            column=column,
            transposes=(inputs[0].axes[0] is depth, inputs[1].axes[1] is depth),
            scales=batches,
        )
        self._steps.append(step)
        return result

    def _operand(self, use: Use) -> Tile:
        """In l1, with its axes in the order that they have in memory."""
        if use.value in self._regions.producers:
            half, slots = self._full(use), self._slots(use.region)
            if _is_grouped(slots):
                half = self._reshaped(half, (half.axes[0], slots[-1].loop))
            tile = replace(half, space=Space.L1)
            self._steps.append(Send(self._number, UbCopyL1Op, (half,), (tile,)))
            return tile
        slots, strides = self._slots(use.region), dict(use.region.spans)
        if None in self._axes(use.region):
            raise self._unfusable(use.blame, "the cube does not broadcast within a matrix")
        first, last = (strides[x] for x in slots)
        if first <= 1 < last:
            slots.reverse()
        tile = replace(self._new(use.value, tuple(slots), []), space=Space.L1)
        if (concat := self._computation.joined.get(use.value)) is not None:
            use = use._replace(blame=Blame(concat, concat))
        if not (access := self._access(use, slots, reshapes=concat is None)).keeps_order:
            raise self._unfusable(use.blame, "no copy can follow its layout")
        return self._loaded(use, tile, access)


def _is_grouped(slots: Sequence[Iterator]) -> bool:
    """Whether the last two are the groups along one iterator, and the elements of a group."""
    return len(slots) == 3 and slots[1].divisor > 1 and slots[1].loop is slots[2].loop


def _names(body: Body, axes: Sequence[Iterator]) -> dict[Iterator, str]:
    """`m`, `n` and `k` as for the last matmul, `i` for other iterators, `r` if reduced."""
    names: dict[Iterator, str] = {}
    for step in body.matmuls[::-1]:
        for letter, iterator in zip("mnk", (step.row, step.column, step.depth)):
            if iterator not in names:
                numbered = (f"{letter}{n or ''}" for n in count())
                names[iterator] = next(x for x in numbered if x not in names.values())
    ordered = list(dict.fromkeys((*axes, *(x for step in body.steps for x in step.reduces))))
    for letter, others in (("i", False), ("r", True)):
        own = [
            x for x in ordered if x not in names and x.extent > 1 and (x in body.reduced) == others
        ]
        names.update({iterator: f"{letter}{n}" for n, iterator in enumerate(own)})
    return {iterator: names[iterator] for iterator in (*ordered, *names) if iterator in names}
