"""Brings tiles to the subgraphs that use them: by making them again there, or through gm."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError, Note, value_name
from ...tile_dialect.dtypes import DType
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.control import GetDataOp, NopOp
from ...tile_dialect.ops.copy import ConvertOp, CopyInOp, CopyOutOp
from ...tile_dialect.ops.transfer import INPLACE, RELU, TransferOp
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.indices import fold
from ...tile_dialect.types.shaped import Shaped, is_tensor
from ..analysis.buffers import GmBuffer
from ..analysis.routes import WORKING_SPACES, can_store, landing
from ..analysis.subgraphs import core_of, outer_operands, outermost_ops
from .editing import attributes_for, builder_at, erase_unused, new_workspace, replace, set_subgraph
from .rereads import Rereads, UseSite
from .roles import cube_subgraphs, defining_subgraph, is_copy, is_load, is_repeatable, is_store
from .valid_shapes import ValidShapes

_Key = tuple[SSAValue, int | None, Block | None]
"""A tile, and the subgraph and block that have a copy of it."""


def bring_tiles(function: func.FuncOp, chip: Chip, carried: Collection[Operation]) -> None:
    """`carried` are the loads without an id that stand for what the root's loops carry."""
    crossings = [
        (user, UseSite(op, subgraph))
        for op, subgraph in outermost_ops(function)
        if subgraph is not None or isinstance(op, GetDataOp | NopOp)
        for user in dict.fromkeys(
            user for user, value in outer_operands(op) if _crosses(value, subgraph)
        )
    ]
    if crossings:
        bringer = _Bringer(function, chip, Rereads(function, carried))
        for user, site in crossings:
            bringer.supply(user, site)
        bringer.finish()
    erase_unused(load.results[0] for load in carried)


def _crosses(value: SSAValue, subgraph: int | None) -> bool:
    return is_tensor(value) and (subgraph is None or defining_subgraph(value) != subgraph)


def _is_foreign(value: SSAValue, site: UseSite) -> bool:
    """Like `_crosses`, also for the values inside a loop, which have no id."""
    return _crosses(value, site.subgraph) and not site.op.is_ancestor(value.owner)


class _Bringer:
    """Only adds ops until `finish`, so that every decision sees the program as it was written."""

    def __init__(self, function: func.FuncOp, chip: Chip, rereads: Rereads) -> None:
        self._chip, self._rereads = chip, rereads
        self._valid = ValidShapes(function)
        self._cube = cube_subgraphs(function)
        self._stored: dict[tuple[SSAValue, DType, bool], GmBuffer] = {}
        self._local: dict[_Key, SSAValue] = {}
        self._new_operands: list[tuple[Operation, int, SSAValue]] = []
        self._new_results: list[tuple[Operation, Sequence[SSAValue]]] = []
        self._spills: list[Operation] = []

    def finish(self) -> None:
        touched: list[SSAValue] = []
        for op, number, value in self._new_operands:
            touched.append(op.operands[number])
            op.operands[number] = value
        for op, results in self._new_results:
            touched += (*op.operands, *results)
            replace(op, results)
        erase_unused(touched)
        # A copy that only other subgraphs needed has gone, and so may the store that fed it.
        for store in reversed(self._spills):
            tile, workspace = store.operands
            if workspace.has_one_use():
                Rewriter.erase_op(store)
                erase_unused((tile, workspace))

    def supply(self, user: Operation, site: UseSite) -> None:
        """Finds replacements for the operands of `user` that other subgraphs make."""
        pending = [(user, number) for number in reversed(range(len(user.operands)))]
        while pending:
            op, number = pending.pop()
            if not _is_foreign(op.operands[number], site):
                continue
            value = op.operands[number]
            if number == 0 and self._read_from_memory(op, site):
                continue
            if isinstance(op, NopOp):
                # It reads nothing, so only a tile that no subgraph makes is in its way.
                if defining_subgraph(value) is None:
                    self._new_operands.append((op, number, self._in_memory(value, site).memref))
                continue
            key = (value, site.subgraph, site.op.parent)
            if key not in self._local:
                # What a loop needs is fetched once, before it.
                first = site.op if site.op.regions and site.op.is_ancestor(op) else op
                builder = builder_at(InsertPoint.before(first), op, site.subgraph)
                producer = value.owner
                if is_repeatable(producer) and self._can_repeat(producer, site):
                    copy = producer.clone()
                    set_subgraph(copy, site.subgraph)
                    Rewriter.insert_op(copy, builder.point)
                    pending += [(copy, 0)] if copy.operands else []
                    self._local[key] = copy.result
                else:
                    self._local[key] = self._load_whole(value, op, builder, site)
                self._valid.same(self._local[key], value)
            self._new_operands.append((op, number, self._local[key]))

    def _can_repeat(self, producer: Operation, site: UseSite) -> bool:
        if not is_copy(producer):
            return True
        if is_load(producer):
            return self._rereads.allows(producer, site)
        result = Shaped.of(producer.result)
        return isinstance(producer, ConvertOp) or not can_store(self._chip, result.space)

    def _read_from_memory(self, op: Operation, site: UseSite) -> bool:
        """Rewrites an op that has no need of its first operand on chip, or could not have it."""
        tile = Shaped.of(op.operands[0])
        if isinstance(op, GetDataOp):
            stored = self._in_memory(op.operands[0], site)
            builder = TileBuilder.before(op)
            offsets = [stored.at(op.parts.offsets[0], builder)]
            read = GetDataOp.get(
                [stored.memref],
                op.result_types,
                op.attributes,
                offsets=offsets,
                after=op.parts.after,
            )
            self._new_results.append((op, builder.insert(read).results))
        elif is_store(op) and tile.space is Space.L0C:
            self._stage_store(op, site)
        elif (
            is_copy(op)
            and tile.space
            and (tile.space is Space.L0C or tile.space.core is not core_of(op))
        ):
            self._load_window(op, site)
        else:
            return False
        return True

    def _load_window(self, copy: TransferOp, site: UseSite) -> None:
        """Turns a copy from another core, or out of another task's l0c, into a load."""
        _, (offsets,), _, after = copy.parts
        result = Shaped.of(copy.result)
        assert result.space is not None
        stored = self._through_fixpipe(copy, result.dtype, site)
        builder = TileBuilder.before(copy)
        arrival = Shaped(result.shape, Shaped.of(stored.memref).dtype, landing(result.space))
        valid = self._valid.emit(copy.result, builder.point, copy)
        # An empty window reads nothing, and its offsets may lie outside the tensor.
        empty = 0 in map(fold, valid)
        attributes = attributes_for(CopyInOp, copy)
        attributes.pop(INPLACE.name, None)
        load = CopyInOp.get(
            [stored.memref],
            [arrival.tensor(), *copy.result_types[1:]],
            attributes,
            offsets=[stored.at(() if empty else offsets, builder)],
            valid=() if valid == result.shape else valid,
            after=after,
        )
        tile = _converted(builder.insert(load).result, result, builder)
        self._new_results.append((copy, [tile, *load.results[1:]]))

    def _stage_store(self, store: TransferOp, site: UseSite) -> None:
        """Nothing can be loaded into l0c, so the store goes out of another memory."""
        (source, destination), offsets, valid, after = store.parts
        dtype = Shaped.of(destination).dtype
        on_cube = site.subgraph in self._cube and can_store(self._chip, Space.L1)
        staged = Shaped(Shaped.of(source).shape, dtype, Space.L1 if on_cube else Space.UB)
        builder = TileBuilder.before(store)
        tile = self._load(self._through_fixpipe(store, dtype, site), source, staged, builder, store)
        opcode = type(store) if staged.space in store.sources else CopyOutOp
        attributes = attributes_for(opcode, store)
        attributes.pop(RELU.name, None)
        again = opcode.get(
            [tile, destination],
            store.result_types,
            attributes,
            offsets=offsets,
            valid=valid,
            after=after,
        )
        self._new_results.append((store, builder.insert(again).results))

    def _through_fixpipe(self, op: TransferOp, dtype: DType, site: UseSite) -> GmBuffer:
        """The source of `op` in memory. Out of l0c, it already has the op's type and `relu`."""
        source = op.operands[0]
        if Shaped.of(source).space is not Space.L0C:
            return self._in_memory(source, site)
        return self._spill(source, dtype, bool(op.signature.options.get(RELU.name)))

    def _load_whole(
        self, value: SSAValue, user: Operation, builder: TileBuilder, site: UseSite
    ) -> SSAValue:
        tile = Shaped.of(value)
        if tile.space is Space.L0C:
            raise CompileError.at(
                user,
                f"{value_name(value)} comes from another subgraph, and "
                f"{self._chip} has no path from gm to l0c",
                *_made_here(value),
                "keep all steps of one accumulation in one subgraph",
            )
        return self._load(self._in_memory(value, site), value, tile, builder, user)

    def _load(
        self, stored: GmBuffer, value: SSAValue, tile: Shaped, builder: TileBuilder, user: Operation
    ) -> SSAValue:
        assert tile.space is not None
        valid = self._valid.emit(value, builder.point, user)
        load = builder.op(
            CopyInOp,
            [stored.memref],
            Shaped(tile.shape, Shaped.of(stored.memref).dtype, landing(tile.space)),
            offsets=[stored.origin],
            valid=() if valid == tile.shape else valid,
            name=value.name_hint,
        )
        return _converted(load.result, tile, builder)

    def _in_memory(self, value: SSAValue, site: UseSite) -> GmBuffer:
        """A place in gm that holds the tile's values at `site`."""
        dtype = Shaped.of(value).dtype
        while isinstance(convert := value.owner, ConvertOp) and is_tensor(convert.operands[0]):
            if Shaped.of(value).space is Space.BIAS or convert.parts.after:
                break
            value = convert.operands[0]
        load = value.owner
        plain = is_repeatable(load) and not load.parts.after
        if plain and is_load(load) and self._rereads.allows(load, site):
            return _read_by(load)
        return self._spill(value, dtype, relu=False)

    def _spill(self, value: SSAValue, dtype: DType, relu: bool) -> GmBuffer:
        key = (value, dtype, relu)
        if key not in self._stored:
            producer, tile = value.owner, Shaped.of(value)
            assert isinstance(producer, Operation)
            builder = builder_at(InsertPoint.after(producer), producer, defining_subgraph(value))
            stored = GmBuffer.of(
                new_workspace(producer, tile._replace(dtype=dtype), value.name_hint)
            )
            store = builder.op(
                CopyOutOp,
                [self._storable(value, builder), stored.memref],
                offsets=[(), stored.origin],
                attributes={RELU.name: True} if relu else None,
            )
            self._spills.append(store)
            self._stored[key] = stored
        return self._stored[key]

    def _storable(self, value: SSAValue, builder: TileBuilder) -> SSAValue:
        """`value`, or where no path leads from its space to gm, a second load of it."""
        producer, tile = value.owner, Shaped.of(value)
        assert isinstance(producer, Operation)
        if can_store(self._chip, tile.space):
            return value
        if is_load(producer):
            space = Space.L1 if can_store(self._chip, Space.L1) else Space.UB
            stored = _read_by(producer)
            return self._load(stored, value, tile._replace(space=space), builder, producer)
        if tile.space in WORKING_SPACES:
            return value
        raise CompileError.at(
            producer,
            f"{value_name(value)} is used in another subgraph, and "
            f"{self._chip} has no path from {tile.space} to gm",
        )


def _read_by(load: TransferOp) -> GmBuffer:
    source, offsets = load.operands[0], load.parts.offsets[0]
    return GmBuffer(source, offsets) if offsets else GmBuffer.of(source)


def _converted(value: SSAValue, wanted: Shaped, builder: TileBuilder) -> SSAValue:
    return value if Shaped.of(value) == wanted else builder.op(ConvertOp, [value], wanted).result


def _made_here(value: SSAValue) -> list[Note]:
    return [Note.at(value.owner, "it is made here")] if isinstance(value.owner, Operation) else []
