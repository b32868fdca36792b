"""Puts, gets, stores and loads, as plain copies to and from the copy of a peer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from xdsl.ir import SSAValue

from ...tile_dialect.dtypes import DType
from ...tile_dialect.ops.base import TOKEN
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ...tile_dialect.ops.opcode import Placement
from ...tile_dialect.ops.shmem import ShmemTransferOp
from ...tile_dialect.ops.view import ViewOp
from ...tile_dialect.types.indices import Indices
from ...tile_dialect.types.shaped import Shaped, is_memref, is_tensor
from .emitter import Emitter, Place


class Transfer:
    """A tensor is left to the ops and tiles that the program has. A memref gets loops here."""

    def __init__(self, emitter: Emitter, in_task: bool) -> None:
        self._emitter, self._builder, self._in_task = emitter, emitter.builder, in_task
        self._op, self._sig = emitter.op, emitter.sig
        self._parts = emitter.op.parts
        self._token = [TOKEN] * (len(emitter.op.results) - len(emitter.op.outputs))

    def clear(self) -> Sequence[SSAValue]:
        window = self._parts.inputs[0]
        return self._copy(None, Place(window), self._builder.extents(window))

    def move(self) -> Sequence[SSAValue]:
        op, count = self._op, len(self._sig.inputs)
        rank = op.scalar or op.runtime_value(self._sig)
        peer = self._emitter.peer(self._parts.inputs[count - 1], rank)
        window = Place(peer, self._parts.offsets[count - 1])
        return self._get(window) if op.outputs else self._put(window)

    def _put(self, window: Place) -> Sequence[SSAValue]:
        (x, *_), (start, *_), valid, after = self._parts
        is_cut = bool(start or valid) and not (self._in_task or Shaped.of(x).on_chip)
        if is_memref(x) or is_cut:
            source = Place(self._emitter.in_memory(x), start)
            return self._copy(source, window, self._sizes(source.value, window.value))
        attributes = {"atomic_add": True} if self._op.merge(self._sig) else {}
        offsets = [start, self._emitter.shifted(window, ()).offsets]
        inputs = [self._converted(x), window.value]
        store = CopyOutOp.get(
            inputs, self._token, attributes, offsets=offsets, valid=valid, after=after
        )
        return self._builder.insert_in_subgraph(store).results

    def _get(self, window: Place) -> Sequence[SSAValue]:
        builder, result, (_, _, valid, after) = self._builder, self._sig.results[0], self._parts
        if not is_tensor(self._op.result):
            sizes = self._sizes(window.value)
            target = builder.alloc(result, sizes=sizes)
            return [target, *self._copy(window, Place(target), sizes)]
        is_tile = self._in_task or result.on_chip or (valid and result.is_static)
        loaded = result._replace(dtype=self._sig.inputs[0].dtype).tensor()
        offsets = [self._emitter.shifted(window, ()).offsets]
        load = (CopyInOp if is_tile else ViewOp).get(
            [window.value], [loaded, *self._token], offsets=offsets, valid=valid, after=after
        )
        value, *token = builder.insert_in_subgraph(load).results
        return [self._converted(value), *token]

    def _sizes(self, *inputs: SSAValue) -> Indices:
        """Those of the box that moves, on the axes of x."""
        extents = tuple(map(self._emitter.sizes, inputs))
        at = Placement(extents, self._parts.offsets[: len(inputs)], self._parts.valid)
        footprint = self._op.footprint(self._sig, at, self._builder)
        return (footprint.write if self._sig.results else footprint.reads[0]).sizes

    def _copy(self, source: Place | None, target: Place, sizes: Indices) -> Sequence[SSAValue]:
        emitter, adds = self._emitter, self._op.merge(self._sig) is not None
        copy = emitter.copy if self._in_task else emitter.spread_copy
        with emitter.ordered(self._parts.after, token=bool(self._token)) as ordered:
            copy(source, target, sizes, types=self._types() if source else (), adds=adds)
        return ordered.tokens

    def _types(self) -> list[DType]:
        return [sig.results[0].dtype for sig in cast(ShmemTransferOp, self._op).casts(self._sig)]

    def _converted(self, x: SSAValue) -> SSAValue:
        for dtype in self._types():
            x = self._builder.op(CastOp, [x], Shaped.of(x)._replace(dtype=dtype)).result
        return x
