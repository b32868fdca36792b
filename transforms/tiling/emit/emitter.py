"""Emits the loops and tile ops of a scheduled kernel, for vector cores, cube cores or both.

A mixed kernel is one sequential program, which lowering splits among the three cores. Its vector
steps are emitted twice, once for each half of the rows. With a lag, the loop is software-pipelined,
so that the cube core makes the next product while the vector cores work on this one:

    p = chain(first(0))
    for i in 1 ...:
        s = first(i)
        last(p, i - 1)
        p = chain(s)
    last(p, n - 1)
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Operation, SSAValue

from ....tile_dialect.chips import Chip
from ....tile_dialect.hardware.units import Core, Space
from ....tile_dialect.ops.alloc import L1AllocOp
from ....tile_dialect.ops.copy import CopyInOp, CopyOutOp, L0cCopyUbOp, UbCopyL1Op
from ....tile_dialect.ops.copy_fixpipe import SCALE
from ....tile_dialect.ops.copy_special import L0cCopyUbDualDstOp, UbCopyNd2nzOp
from ....tile_dialect.ops.index_lists import INDEX
from ....tile_dialect.ops.layout import PermuteOp
from ....tile_dialect.ops.matmul import MatmulOp
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.ops.transfer import RING
from ....tile_dialect.types.indices import Index
from ....tile_dialect.types.schedule import UNBOUNDED
from ....tile_dialect.types.shaped import Shaped
from ...analysis.buffers import GmBuffer
from ..body.steps import (
    Load,
    Multiply,
    Position,
    Receive,
    Send,
    Source,
    Step,
    Store,
    Tile,
    Transfer,
)
from ..indexing.grid import Grid, Piece, pieces, stretch, tasks, unless_empty, valid_in
from ..indexing.maps import Iterator
from ..schedule.nest import For, Item, cube_first, loops_around
from ..schedule.sparsity import uneven
from .concatenation import Concatenation
from .cube_instructions import load_row
from .masks import Data, MaskEmitter
from .matmul import MatmulEmitter
from .pages import Pages
from .scope import Scope


class Target(NamedTuple):
    """Where an output goes, and the op that puts it there."""

    buffer: GmBuffer
    store: type[Opcode] = CopyOutOp
    attributes: Mapping[str, Attribute] | None = None
    scales: GmBuffer | None = None
    """The fixpipe's, one for each column."""
    transposes: bool = False


_Slot = tuple[dict[Tile, SSAValue], Tile]


class KernelEmitter:
    def __init__(
        self,
        chip: Chip,
        scope: Scope,
        ops: Sequence[Operation],
        sources: Mapping[Source, GmBuffer | Pages | Concatenation],
        targets: Mapping[int, Target],
        data: Data | None = None,
    ) -> None:
        """The buffers have the shapes that their accesses name. Split reductions add an axis."""
        self._scope, self._builder, self._plan = scope, scope.builder, scope.plan
        self._ops, self._targets = ops, targets
        self._sources = {k: x for k, x in sources.items() if isinstance(x, GmBuffer)}
        scattered = {k: x for k, x in sources.items() if not isinstance(x, GmBuffer)}
        self._matmuls = MatmulEmitter(scope, ops, self._sources, scattered)
        self._masks = MaskEmitter(scope, data or {})
        self._route: dict[str, Attribute] = {} if chip.joins_cores else {RING.name: UnitAttr()}
        """For the copies between the cores."""
        self._column: Index = 0
        """Where the present step of a product goes in its message."""
        self._sending: SSAValue | None = None
        """An operand of which only some strips have been sent."""
        self._part: list[Index] = []
        gradual = (x for x in scope.plan.body.matmuls if self._matmuls.fills_gradually(x))
        self._peeled = {(loops_around(scope.plan.nest, step) or [])[-2] for step in gradual}

    def emit(self, subgraph: int, sizes: Mapping[Iterator, Index]) -> None:
        """`sizes` has the extents that are known only at run time."""
        plan, scope = self._plan, self._scope
        self._builder.location = self._ops[-1].location
        parallel = [x for x in plan.body.names if x not in plan.body.reduced or x in plan.body.axes]
        parallel = [x for x in parallel if x not in plan.split]
        if slope := uneven(plan):  # the longest tasks go first
            parallel.sort(key=lambda x: x is not slope.iterator)
        shapes = (
            [x.extent for x in parallel],
            map(plan.block_of, parallel),
            map(plan.tile_of, parallel),
        )
        extents = tuple(sizes.get(x, x.extent) for x in parallel)
        grid, backward = Grid(*map(tuple, shapes)), bool(slope and slope.rises)
        with (
            self._parts(),
            tasks(self._builder, grid, subgraph, extents, backward=backward) as block,
        ):
            for iterator in plan.body.names:
                scope.block.setdefault(iterator, Piece.whole(sizes.get(iterator, iterator.extent)))
            scope.block.update(zip(parallel, block))
            scope.at.update(scope.block)
            self._items(plan.nest)

    @contextmanager
    def _parts(self) -> Generator[None]:
        """The root's loops over the parts of a split reduction."""
        builder, plan, number = self._builder, self._plan, 0
        with ExitStack() as loops:
            for iterator in plan.split:
                count, size = plan.shares(iterator), plan.block_of(iterator)
                part = loops.enter_context(
                    pieces(builder, Piece.whole(count), 1, name="part")
                ).piece
                start, rest = builder.mul(part.offset, size), iterator.extent % size
                length = builder.min(builder.sub(iterator.extent, start), size) if rest else size
                self._scope.block[iterator] = Piece(start, length, frozenset({size, rest or size}))
                number = builder.add(builder.mul(number, count), part.offset)
            self._part = [number] * bool(plan.split)
            yield

    # Loops

    def _items(self, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, For):
                with self._masks.bounding(self._scope, item) as part:
                    self._loop(item, part)
            elif not (masking := self._masks.masking(item, items)):
                self._located([item], self._step)
            elif item is masking.steps[-1]:
                for half in self._scope.halves(masking.kept):
                    emit = partial(self._located, masking.steps, partial(self._on_half, half=half))
                    self._masks.apply(self._scope, masking, half, emit)

    def _located(self, steps: Sequence[Step], emit: Callable[[Step], None]) -> None:
        for step in steps:
            self._builder.location = self._ops[max(step.op, 0)].location
            emit(step)
        self._builder.location = self._ops[-1].location

    def _loop(self, loop: For, every: Piece) -> None:
        scope, iterator = self._scope, loop.iterator
        outer = scope.at[iterator], scope.within.get(iterator, 0)
        size = self._plan.tile_of(iterator)
        if loop.is_step:
            self._in_steps(loop)
        elif loop is self._plan.lagging and not isinstance(loop.reduces, Multiply):
            with self._unless_empty(loop, every) as part:
                self._pipelined(loop, part)
        elif loop is self._plan.lagging:
            self._pipelined(loop, every)
        elif loop in self._peeled:
            scope.move(iterator, stretch(self._builder, every, 0, size))
            self._items(loop.items)
            self._hand_over(scope, loop.state, loop.next)
            others = stretch(self._builder, every, size, self._plan.block_of(iterator))
            with unless_empty(self._builder, others):
                self._run(loop, others)
        else:
            self._run(loop, every)
        scope.at[iterator], scope.within[iterator] = outer

    @contextmanager
    def _unless_empty(self, loop: For, part: Piece) -> Generator[Piece]:
        """Skips a loop that would run once even so. Its state then stays as it is."""
        builder, slots = self._builder, self._scope.slots(loop.state)
        if 0 not in part.possible_sizes:
            yield part
            return
        before = _read(slots)
        branch = builder.branch(builder.compare("sgt", part.size, 0), [x.type for x in before])
        with builder.inside(branch.true_region.block):
            yield part._replace(possible_sizes=part.possible_sizes - {0})
            builder.yield_(*_read(slots))
        with builder.inside(branch.false_region.block):
            builder.yield_(*before)
        _write(slots, branch.results)

    def _in_steps(self, loop: For) -> None:
        scope, iterator = self._scope, loop.iterator
        tile, slots = scope.at[iterator], scope.slots(loop.state)

        def iterate(piece: Piece) -> list[SSAValue]:
            scope.at[iterator] = piece._replace(offset=self._builder.add(tile.offset, piece.offset))
            self._column = piece.offset
            self._items(loop.items)
            return _read(slots)

        self._over(loop, tile._replace(offset=0), slots, [scope], iterate)

    def _run(self, loop: For, part: Piece) -> None:
        filling = self._matmuls.start_filling(loop)
        slots = self._scope.slots([*loop.state, *filling])

        def iterate(piece: Piece) -> list[SSAValue]:
            self._scope.move(loop.iterator, piece)
            self._items(loop.items)
            return _read(self._scope.slots([*loop.next, *filling]))

        self._over(loop, part, slots, [self._scope], iterate)
        self._matmuls.finish_filling(filling)

    def _over(
        self,
        loop: For,
        part: Piece,
        slots: Sequence[_Slot],
        scopes: Sequence[Scope],
        iterate: Callable[[Piece], list[SSAValue]],
    ) -> None:
        """A loop that carries the slots. No other tile that is made inside outlives it."""
        iterator, before = loop.iterator, [(x, dict(x)) for scope in scopes for x in scope.tiles]
        is_depth = iterator in self._plan.step
        # With a K of 0, one empty matmul writes the zeros.
        is_summed = isinstance(loop.reduces, Multiply) and loop is not self._plan.lagging
        once = is_summed and (iterator.extent == UNBOUNDED or 0 in part.possible_sizes)
        size, name = self._plan.tile_of(iterator), "k" if is_depth else "i"
        size = self._plan.step[iterator] if loop.is_step else size
        with pieces(self._builder, part, size, _read(slots), name, at_least_once=once) as iteration:
            _write(slots, iteration.carried)
            iteration.carried = iterate(iteration.piece)
        for tiles, known in before:
            tiles.update(known)
        _write(slots, iteration.carried)

    def _hand_over(self, scope: Scope, state: Sequence[Tile], following: Sequence[Tile]) -> None:
        _write(scope.slots(state), _read(scope.slots(following)))

    def _pipelined(self, loop: For, every: Piece) -> None:
        builder, ahead, iterator = self._builder, self._scope, loop.iterator
        assert loop.stages is not None
        (early, late), behind, size = loop.stages, ahead.copy(), self._plan.tile_of(iterator)
        made = {tile for item in early for tile in item.results}
        passed = list(dict.fromkeys(x for item in late for x in item.inputs if x in made))
        pairs = list(zip(loop.state, loop.next))
        own = [[x for x in pairs if (x[1] in made) == is_early] for is_early in (True, False)]

        def run(scope: Scope, items: Sequence[Item], piece: Piece) -> None:
            self._enter(scope)
            scope.move(iterator, piece)
            self._items(items)
            self._enter(ahead)

        def advance(scope: Scope, pairs: Sequence[tuple[Tile, Tile]]) -> list[_Slot]:
            self._hand_over(scope, [x for x, _ in pairs], [x for _, x in pairs])
            return scope.slots([x for x, _ in pairs])

        def pass_on() -> None:
            _write(behind.slots(passed), _read(ahead.slots(passed)))

        (first, chain), (last, after) = cube_first(early), cube_first(late)
        front = ahead.copy() if self._plan.lag > 1 else ahead
        messages = [x for item in first for x in item.results] if front is not ahead else []
        messages = list(dict.fromkeys(messages))

        def lead(piece: Piece) -> None:
            """The first products. With a lag of 2, those of the next piece, which may be empty."""
            if front is not ahead:
                _write(ahead.slots(messages), _read(front.slots(messages)))
                end = builder.add(every.offset, every.size)
                start = builder.min(builder.add(piece.offset, size), end)
                length = builder.min(builder.sub(end, start), size)
                piece = Piece(start, length, piece.possible_sizes | {0, 1, size})
            run(front, first, piece)

        def iterate(piece: Piece) -> list[SSAValue]:
            previous = Piece(builder.sub(piece.offset, size), size, frozenset({size}))
            lead(piece)
            run(behind, last, previous)
            # A tile that is sent takes the buffer of the one before it, whose users must be done.
            held = {tile for x in after for tile in x.inputs} - {y for x in early for y in x.inputs}
            sends = [x for x in chain if isinstance(x, Send) and held.intersection(x.results)]
            run(ahead, [x for x in chain if x not in sends], piece)
            run(behind, after, previous)
            run(ahead, sends, piece)
            pass_on()
            advance(ahead, own[0])
            advance(behind, own[1])
            return _read(slots)

        rest = stretch(builder, every, size, self._plan.block_of(iterator))
        start = stretch(builder, every, 0, size)
        if front is not ahead:
            run(front, first, start)
        lead(start)
        run(ahead, chain, start)
        pass_on()
        slots = [*advance(ahead, own[0]), *behind.slots([*(x for x, _ in own[1]), *passed])]
        slots += front.slots(messages)
        # However short the block, the loop stays one, so that it may run no iteration.
        self._over(
            loop,
            rest._replace(possible_sizes=rest.possible_sizes | {2 * size}),
            slots,
            [ahead, behind, front],
            iterate,
        )
        final = builder.max(builder.mul(builder.div(builder.sub(every.size, 1), size), size), 0)
        possible = frozenset(total and (total % size or size) for total in every.possible_sizes)
        length = (
            min(possible)
            if len(possible) == 1
            else builder.min(builder.sub(every.size, final), size)
        )
        run(behind, late, Piece(builder.add(every.offset, final), length, possible))
        _write(ahead.slots([x for x, _ in own[1]]), _read(advance(behind, own[1])))

    def _enter(self, scope: Scope) -> None:
        self._scope = self._matmuls.scope = scope

    # Steps

    def _step(self, step: Step) -> None:
        if isinstance(step, Multiply):
            self._matmuls.multiply(step)
        elif isinstance(step, Receive):
            self._receive(step)
        elif isinstance(step, Send):
            self._send(step)
        elif step.tiles[0].space is Space.GM:
            self._message(step)
        elif isinstance(step, Load) and step.core is Core.AIC:
            self._matmuls.load(step)
        else:
            for half in self._scope.halves((*step.inputs, *step.results)[0]):
                self._on_half(step, half)

    def _on_half(self, step: Step, half: int) -> None:
        if isinstance(step, Store):
            self._store(step, half)
            return
        op = self._load(step, half) if isinstance(step, Load) else self._compute(step, half)
        for tile, result in zip(step.results, op.results):
            self._scope.define(tile, half, result)

    def _offsets(self, step: Transfer, half: int) -> list[Index]:
        return self._scope.offsets(step.access.at, step.tile, half)

    def _load(self, step: Load, half: int) -> Opcode:
        buffer, access = self._sources[step.source], step.access
        return self._builder.op(
            CopyInOp if access.keeps_order else PermuteOp,
            [buffer.memref],
            self._plan.shaped(step.tile),
            attributes=None if access.keeps_order else {"perm": access.order},
            offsets=[buffer.at(tuple(self._offsets(step, half)), self._builder)],
            valid=self._scope.valid(step.tile, half),
        )

    def _store(self, step: Store, half: int) -> None:
        builder, scope, target = self._builder, self._scope, self._targets[step.value]
        tiles, place = [scope.tiles[half][step.tile]], [*self._part, *self._offsets(step, half)]
        attributes = dict(target.attributes or {})
        if step.tile.space is Space.L0C and not self._part:
            product = next(x for x in self._plan.body.matmuls if step.tile in x.results)
            attributes = {**self._fixpipe(product), **attributes}
        if target.scales is not None:
            width, size = self._plan.shaped(step.tile).shape[-1], scope.sizes(step.tile, half)[-1]
            tiles.append(
                load_row(builder, target.scales, (0, place[-1]), size, width, Space.FIXBUF)
            )
        if target.transposes:
            place[-2:] = place[-1], place[-2]
        builder.op(
            target.store,
            [*tiles, target.buffer.memref],
            attributes=attributes,
            offsets=[*[()] * len(tiles), target.buffer.at(tuple(place), builder)],
            valid=scope.valid(step.tile, half),
        )

    def _compute(self, step: Step, half: int) -> Opcode:
        builder, scope, first = self._builder, self._scope, step.results[0]
        inputs, offsets = (
            [scope.tiles[half][tile] for tile in step.inputs],
            list[Index](step.offsets),
        )
        if step.has_scalar:
            inputs.append(self._scalar(step))
        if step.position is not None:
            inputs.append(self._position(step, step.position, half))
        if step.adds_offset is not None:
            inputs.append(builder.value(scope.at[step.adds_offset].offset))
        if step.takes_last is not None:
            last = builder.sub(scope.at[step.takes_last].size, 1)
            offsets = [last if axis is step.takes_last else 0 for axis in step.inputs[0].axes]
        # The valid shape flows from the inputs, unless the result moves on an axis where none does.
        given = {x.loop for tile in step.inputs for x in tile.axes if x}
        flows = all(
            x is None or x.loop in given or self._plan.tile_of(x) == x.extent == 1
            for x in first.axes
        )
        valid = scope.sizes(first, half) if offsets else () if flows else scope.valid(first, half)
        results = map(self._plan.shaped, step.results)
        return builder.op(
            step.opcode,
            inputs,
            *results,
            attributes=step.attributes,
            offsets=[offsets],
            valid=valid,
        )

    def _scalar(self, step: Step) -> SSAValue:
        op = self._ops[step.op]
        assert isinstance(op, Opcode)
        assert op.scalar is not None
        return op.scalar

    def _position(self, step: Step, position: Position, half: int) -> SSAValue:
        builder, total = (
            self._builder,
            self._scalar(step) if position.base is None else position.base,
        )
        if isinstance(total, SSAValue) and total.type != INDEX:
            total = builder.insert(arith.IndexCastOp(total, INDEX)).result
        offsets = self._scope.offsets(position.at, step.results[0], half)
        for weight, offset in zip(position.weights, offsets):
            total = builder.add(total, builder.mul(offset, weight))
        return builder.value(total)

    # Between the cores

    def _fixpipe(self, step: Step) -> dict[str, Attribute]:
        op = self._ops[step.op]
        assert isinstance(op, MatmulOp)
        return op.fixpipe_attributes()

    def _half(self, tile: Tile) -> Shaped:
        return self._plan.shaped(tile)._replace(space=Space.UB)

    def _receive(self, step: Receive) -> None:
        builder, scope, (product, *into), (tile,) = (
            self._builder,
            self._scope,
            step.inputs,
            step.results,
        )
        total, half = scope.tiles[0][product], self._half(tile)
        attributes = {**self._fixpipe(step), **self._route}
        if tile.dtype is product.dtype and SCALE.name not in attributes and not into:
            split = {**attributes, "split": "m"}
            halves = builder.op(L0cCopyUbDualDstOp, [total], half, half, attributes=split).results
        else:  # the copy to both cores at once can neither convert nor fill part of a tile
            halves = [
                builder.op(
                    L0cCopyUbOp,
                    [total, *(scope.tiles[number][x] for x in into)],
                    half,
                    attributes={**attributes, "sub_block": number},
                    offsets=[(number * half.shape[0], 0), *[(0, self._column)] * len(into)],
                    valid=scope.sizes(tile, number),
                ).result
                for number in (0, 1)
            ]
        for number, value in enumerate(halves):
            scope.define(tile, number, value)

    def _message(self, step: Step) -> None:
        """Makes room for one, or reads a strip of it."""
        scope, (tile,) = self._scope, step.results
        for half in (0, 1):
            inputs, shaped, sizes = (
                [scope.tiles[half][x] for x in step.inputs],
                self._half(tile),
                scope.sizes(tile, half),
            )
            offsets = [(tile.strip * shaped.shape[0], 0)] * len(inputs)
            valid = sizes if inputs else valid_in(shaped, sizes)
            made = self._builder.op(step.opcode, inputs, shaped, offsets=offsets, valid=valid)
            scope.define(tile, half, made.result)

    def _send(self, step: Send) -> None:
        builder, scope, (tile,) = self._builder, self._scope, step.inputs
        half, operand = self._plan.shaped(tile), replace(tile, space=Space.L1, strip=0)
        whole = self._plan.shaped(operand)
        if self._sending is None:
            valid = valid_in(whole, scope.sizes(operand)) if self._route else ()
            self._sending = builder.op(L1AllocOp, [], whole, valid=valid).result
        for number in (0, 1):
            rows, row = (
                scope.tiles[number][tile],
                number * whole.shape[0] // 2 + tile.strip * half.shape[0],
            )
            if not self._route:  # on its way through a ring, the load into l1 does this
                rows = builder.op(UbCopyNd2nzOp, [rows], half).result
            inputs, offsets = [rows, self._sending], [(), (row, 0)]
            self._sending = builder.op(
                UbCopyL1Op, inputs, whole, attributes=self._route, offsets=offsets
            ).result
        if step.results:
            scope.define(step.results[0], 0, self._sending)
            self._sending = None


def _read(slots: Iterable[_Slot]) -> list[SSAValue]:
    return [tiles[tile] for tiles, tile in slots]


def _write(slots: Iterable[_Slot], values: Iterable[SSAValue]) -> None:
    for (tiles, tile), value in zip(slots, values):
        tiles[tile] = value
