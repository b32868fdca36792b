"""Emits one kernel of the user's program: finds its buffers, and adds the kernels that it needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import prod

from xdsl.ir import Operation, SSAValue

from ....tile_dialect.diagnostics import CompileError
from ....tile_dialect.dtypes import DType
from ....tile_dialect.ops.cast import CastOp
from ....tile_dialect.ops.index_global import GatherOp
from ....tile_dialect.ops.reduce import RowMaxSingleOp, RowMinSingleOp
from ....tile_dialect.types.indices import Index
from ....tile_dialect.types.schedule import Schedule
from ....tile_dialect.types.shaped import Shape, Shaped, is_tensor, round_up
from ...analysis.buffers import GmBuffer
from ..body.reductions import combining
from ..body.steps import Body, Load, Source
from ..bufferize.buffers import Emission
from ..emit.concatenation import Concatenation
from ..emit.emitter import KernelEmitter, Target
from ..emit.masks import Data, RunTimeInteger
from ..emit.pages import Pages, rows_of_a_page
from ..emit.scope import Scope
from ..fusion.kernels import analysed, checked_plan, chosen_plan
from ..graph.computation import Group, chain
from ..indexing.maps import Iterator
from ..library.copies import Box, copy, new_box
from ..library.index import TILERS
from ..library.view import target_of
from ..schedule.plan import Plan
from ..schedule.sparsity import varying_data


def launch(
    emission: Emission, group: Group, schedule: Schedule | None, kernel: Operation
) -> tuple[Group, Body | None]:
    """The builder stands before the group's end. Its outputs get their buffers."""
    end, chip = group.end.op, emission.chip
    if group.is_empty:
        if 0 not in Shaped.of(group.outputs[-1]).shape:
            op = next(x.op for x in group.nodes if x.indexing and x.indexing.reduction == 0)
            raise CompileError.at(op, f"{op.name}: K is 0, so there is nothing to multiply")
        for value in group.outputs[: -1 if group.store else None]:
            emission.new_buffer(value)
        if group.store:
            target_of(emission, group.store)
        return group, None
    if schedule is None:
        plan = chosen_plan(group, analysed(group), emission.chooser)
    else:
        plan = checked_plan(group, schedule, chip, kernel)
    body, builder = plan.body, emission.builder
    sources: dict[Source, GmBuffer | Pages | Concatenation] = {**_pages(emission, group, plan)}
    for load in (x for x in body.loads.values() if x.source not in sources):
        sources[load.source] = _source(emission, group, plan, load)
    for number, _ in (scales for step in body.matmuls for scales in step.scales):
        sources[number, None] = emission.buffer(group.values[number])
    data = _data(emission, group, plan)
    targets = {
        x.value: _target(emission, group, x.value, x.access.shape, plan) for x in body.stores
    }
    sizes = {x: emission.sizes.of(group.values[n])[axis] for x, (n, axis) in body.sizes.items()}
    _require_equal_sizes(emission, group, body, sizes)
    ops, scope = [node.op for node in group.nodes], Scope(builder, plan, group.names)
    if not plan.split:
        KernelEmitter(chip, scope, ops, sources, targets, data).emit(emission.new_subgraph(), sizes)
        return group, body
    (store,), count = body.stores, prod(map(plan.shares, plan.split))
    second = combining(body, count)
    parts = new_box(emission, (count, *store.access.shape), second.values[0].dtype, "parts").buffer
    KernelEmitter(chip, scope, ops, sources, {store.value: Target(parts)}, data).emit(
        emission.new_subgraph(), sizes
    )
    source, target = (
        GmBuffer.of(emission.reshaped(buffer.memref, second.values[n].shape))
        for buffer, n in ((parts, 0), (targets[store.value].buffer, -1))
    )
    emission.run(second, end, source, Target(target), name="parts")
    return group, body


def _require_equal_sizes(
    emission: Emission, group: Group, body: Body, sizes: Mapping[Iterator, Index]
) -> None:
    """Results that share a loop of run-time length must all be that long."""
    message = "tile.kernel: the sizes of its results' '?' axes differ"
    for store in (x for x in body.stores if x.value != group.computation.outputs[-1]):
        for size, terms in zip(emission.sizes.of(group.values[store.value]), store.access.at.terms):
            for iterator in (x.iterator for x in terms if x.iterator in sizes):
                emission.sizes.require("eq", size, sizes[iterator], message)


def _data(emission: Emission, group: Group, plan: Plan) -> Data:
    """A tensor that never leaves the kernel that makes it cannot be read."""
    made, data = {x for node in group.nodes for x in node.results}, dict[int, RunTimeInteger]()
    varying = varying_data(plan) if group.data else ()
    for number, value in enumerate(group.data):
        if not is_tensor(value):
            data[number] = RunTimeInteger(value)
        elif value in emission.buffers and value not in made:
            extremes = _extremes(emission, value, group.end.op) if number in varying else ()
            data[number] = RunTimeInteger(emission.buffers[value], extremes)
    return data


def _extremes(emission: Emission, value: SSAValue, user: Operation) -> list[GmBuffer]:
    """Kernels of their own find them, since a scalar unit would take long over so many reads."""
    shaped, found = Shaped.of(value), list[GmBuffer]()
    line, one = Shaped((1, prod(shaped.shape)), shaped.dtype), Shaped((1, 1), DType.I32)
    source = GmBuffer.of(emission.reshaped(emission.contiguous(value, user), line.shape))
    narrowing = [(CastOp, line._replace(dtype=DType.I32), {"saturate": True})]
    for opcode in (RowMinSingleOp, RowMaxSingleOp) if shaped.dtype is not DType.I16 else ():
        steps = [*narrowing * (shaped.dtype is DType.I64), (opcode, one, {"axis": 1})]
        found.append(new_box(emission, one.shape, one.dtype, "extreme").buffer)
        unsplit = replace(chain(line, steps), stores_window=True)
        emission.run(unsplit, user, source, Target(found[-1]), name=value.name_hint)
    return found


def _pages(emission: Emission, group: Group, plan: Plan) -> dict[Source, Pages]:
    """Emits those of the deferred gathers that the kernel's loads cannot follow."""
    found: dict[Source, Pages] = {}
    for gather in filter(None, (emission.deferred.pop(value, None) for value in group.inputs)):
        loads = [x for x in plan.body.loads.values() if group.values[x.value] in gather.results]
        heights = [rows_of_a_page(gather, load, plan) for load in loads]
        if not loads or 0 in heights:
            emission.builder.location = gather.op.location
            TILERS[GatherOp](emission, gather)
            continue
        pool, table = emission.contiguous(gather.inputs[0], gather.op), gather.inputs[1]
        for load, rows in zip(loads, heights):
            shape = gather.sig.inputs[0].shape[0] * rows, load.access.shape[-1]
            matrix = emission.reshaped(pool, shape)
            found[load.source] = Pages.of(matrix, emission.buffer(table), load, plan, rows)
    return found


def _source(emission: Emission, group: Group, plan: Plan, load: Load) -> GmBuffer | Concatenation:
    if (number := group.computation.joined.get(load.value)) is not None:
        concat = group.nodes[number]
        heights = [piece.shape[-2] for piece in concat.sig.inputs]
        return Concatenation(list(map(emission.buffer, concat.inputs)), heights)
    value, shape = group.values[load.value], load.access.shape
    buffer = emission.buffer(value)
    if shape != group.computation.values[load.value].shape:
        buffer = GmBuffer.of(emission.reshaped(emission.contiguous(value, group.end.op), shape))
    if load.tile in plan.operands and plan.operands[load.tile].aligned:
        dtype = load.tile.dtype
        pitch = round_up(shape[-1], emission.chip.gm_burst // dtype.size)
        aligned = new_box(emission, (*shape[:-1], pitch), dtype, "aligned").buffer
        copy(emission, Box(buffer, shape), aligned)
        return aligned
    return buffer


def _target(emission: Emission, group: Group, number: int, shape: Shape, plan: Plan) -> Target:
    value, tensor = group.values[number], group.computation.values[number]
    if group.store is not None and value is group.outputs[-1]:
        return target_of(emission, group.store)
    is_direct = shape == tensor.shape
    buffer = emission.result_buffer(value, may_be_window=is_direct and not plan.split)
    return Target(buffer if is_direct else GmBuffer.of(emission.reshaped(buffer.memref, shape)))
