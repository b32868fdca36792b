"""The entry function of an imported kernel, and the global tensors in it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from math import inf, prod

from xdsl.dialects import func
from xdsl.ir import Block, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...tile_dialect.diagnostics import OpError
from ...tile_dialect.ops.view import ReshapeOp
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.shaped import Shaped
from .graph import Cast, Function, Raw, name_hint

ENTRY = "kernel"

_NUMBERED = re.compile(r"in([0-9]{1,9})")
_NAMELESS = re.compile(r"INCAST_SYMBOL\d*|")


class Entry:
    """A function being built: inputs are its arguments, and outputs are allocated and returned."""

    def __init__(self, origin: Function, inputs: Iterable[Cast], outputs: Iterable[Cast]) -> None:
        self._location = origin.record.location
        self.block = Block()
        self.builder = TileBuilder(InsertPoint.at_end(self.block), self._location)
        self.arguments = {cast: self._add_argument(cast.raw) for cast in _in_order(inputs)}
        self.outputs = _in_order(outputs)

    def _add_argument(self, raw: Raw) -> SSAValue:
        argument = self.block.insert_arg(_shaped(raw).memref(), len(self.block.args))
        argument.name_hint = name_hint(raw.symbol)
        return argument

    def allocate(self, raw: Raw) -> SSAValue:
        return self.builder.alloc(_shaped(raw), name_hint(raw.symbol))

    def finish(self, results: Sequence[SSAValue]) -> func.FuncOp:
        self.builder.location = self._location
        self.builder.insert(func.ReturnOp(*results))
        types = (self.block.arg_types, [result.type for result in results])
        function = func.FuncOp(ENTRY, types, Region(self.block))
        function.location = self._location
        return function


class GlobalTensors:
    """The memref for each buffer of one graph. A buffer that is not bound is allocated."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._storages: dict[int, SSAValue] = {}
        self._reshapes: dict[tuple[int, Shaped], SSAValue] = {}

    def bind(self, raw: Raw, memref: SSAValue) -> None:
        if self._storages.setdefault(raw.storage, memref) is not memref:
            raise OpError(f"'{raw.symbol}' shares its storage with another variable")

    def memref(self, raw: Raw) -> SSAValue:
        if raw.storage not in self._storages:
            self._storages[raw.storage] = self._entry.allocate(raw)
        storage, shaped = self._storages[raw.storage], _shaped(raw)
        held = Shaped.of(storage)
        if (held.dtype, prod(held.shape)) != (shaped.dtype, prod(shaped.shape)):
            raise OpError(f"one tensor is used both as {held} and as {shaped}")
        if held.shape == shaped.shape:
            return storage
        if (raw.storage, shaped) not in self._reshapes:
            reshape = self._entry.builder.insert(ReshapeOp.get([storage], [shaped.memref()]))
            self._reshapes[raw.storage, shaped] = reshape.result
        return self._reshapes[raw.storage, shaped]


def _shaped(raw: Raw) -> Shaped:
    return Shaped(raw.shape, raw.dtype)


def _in_order(casts: Iterable[Cast]) -> list[Cast]:
    """in0, in1, ... by number, then others by slot, which follows the kernel's parameters.

    Some ops make PyPTO forget a tensor's name. Such tensors fill the gaps in the numbers.
    """
    by_slot = sorted(dict.fromkeys(casts), key=lambda cast: cast.slots)
    numbers = {x: int(found[1]) for x in by_slot if (found := _NUMBERED.fullmatch(x.raw.symbol))}
    taken = set(numbers.values())
    gaps = (n for n in range(max(taken, default=0)) if n not in taken)
    numbers.update(zip((x for x in by_slot if _NAMELESS.fullmatch(x.raw.symbol)), gaps))
    return sorted(by_slot, key=lambda cast: numbers.get(cast, inf))
