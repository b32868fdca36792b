"""The functions, tensors and ops of a dump, as plain data."""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ...tile_dialect.diagnostics import OpError
from ...tile_dialect.dtypes import DType
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.types.shaped import Shape, Shaped
from .expressions import Expressions, parse_expression
from .records import Record, as_list, checked

T = TypeVar("T")

WHICH_DUMP = "import the dump from before SubgraphToFunction, or program.json"

_TILE_GRAPH = 1
_DTYPES = {
    1: DType.I8,
    2: DType.I16,
    3: DType.I32,
    4: DType.I64,
    6: DType.F16,
    7: DType.F32,
    8: DType.BF16,
    11: DType.U8,
    12: DType.U16,
    13: DType.U32,
    14: DType.U64,
    15: DType.BOOL,
}
_SPACES = {
    0: Space.UB,
    1: Space.L1,
    2: Space.L0A,
    3: Space.L0B,
    4: Space.L0C,
    15: Space.GM,
    19: Space.GM,
}


def look_up(table: Mapping[int, T], code: int, what: str) -> T:
    if code not in table:
        raise OpError(f"{what} {code} is not known")
    return table[code]


def name_hint(text: str) -> str | None:
    """What can stand for `text` after a `%`."""
    return text if re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII) else None


@dataclass(frozen=True)
class Raw:
    """A buffer."""

    magic: int
    storage: int
    """The magic of the buffer that owns its bytes: its own, or that of one that it reshapes."""
    dtype: DType
    shape: Shape
    unpadded: Shape
    symbol: str

    @staticmethod
    def of(record: Record) -> Raw:
        magic, shape = record.get("rawmagic", int), _shape(record, "rawshape")
        if record.get("format", int, 0):
            raise OpError(f"raw tensor {magic} has a 'format' that is not row-major")
        return Raw(
            magic,
            record.get("actual_rawmagic", int, magic),
            look_up(_DTYPES, record.get("datatype", int), "datatype"),
            shape,
            record.list_of("ori_rawshape", int) or shape,
            record.get("symbol", str, ""),
        )


def _shape(record: Record, key: str) -> Shape:
    shape = record.list_of(key, int)
    if not shape or not all(0 < size < 2**63 for size in shape):
        raise OpError(f"'{key}' must be a static shape, not {list(shape)}")
    return shape


@dataclass(frozen=True, eq=False)
class LogicalTensor:
    """A value that lives in a part of a buffer."""

    magic: int
    raw: Raw
    record: Record

    @cached_property
    def shaped(self) -> Shaped:
        """A tile without its padding. In global memory, where offsets are on the ops, a buffer."""
        if "mem_type" not in self.record.fields:
            raise OpError(f"tensor {self.magic} has no memory yet; {WHICH_DUMP}")
        space = look_up(_SPACES, self.record.get("mem_type", Record).get("asis", int), "memory")
        shape = self.raw.shape if space is Space.GM else _shape(self.record, "validshape")
        if len(shape) != len(self.raw.shape):
            raise OpError(f"tensor {self.magic} and its raw tensor differ in rank")
        return Shaped(shape, self.raw.dtype, space)

    @property
    def offsets(self) -> Expressions:
        """Where a tile lies in its buffer."""
        return self._per_axis("dynoffset", self.record.list_of("offset", int))

    @property
    def valid(self) -> Expressions:
        return self._per_axis("dynvalidshape", self.shaped.shape)

    def _per_axis(self, key: str, static: Shape) -> Expressions:
        found = tuple(map(parse_expression, self.record.entries(key))) or static
        if len(found) != self.shaped.rank:
            raise OpError(f"tensor {self.magic} needs an offset and a size for each axis")
        return found


@dataclass(frozen=True, eq=False)
class Op:
    opcode: str
    inputs: tuple[LogicalTensor, ...]
    outputs: tuple[LogicalTensor, ...]
    record: Record

    def blamed(self) -> AbstractContextManager[None]:
        return self.record.blamed(self.opcode)


@dataclass(frozen=True)
class Cast:
    """An input or an output of a function."""

    raw: Raw
    slots: tuple[int, ...]
    """The variables of the kernel that it stands for. A slot is the same in every function."""


class Function:
    """It reads its record only when asked, so a part that is never used cannot be refused."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.is_tile_graph = record.get("graphtype", int) == _TILE_GRAPH

    @cached_property
    def raws(self) -> dict[int, Raw]:
        return {raw.magic: raw for raw in map(Raw.of, self.record.list_of("rawtensors", Record))}

    @cached_property
    def _tensors(self) -> dict[int, LogicalTensor]:
        tensors: dict[int, LogicalTensor] = {}
        for record in self.record.list_of("tensors", Record):
            raw = look_up(self.raws, record.get("rawtensor", int), "raw tensor")
            magic = record.get("magic", int)
            tensors[magic] = LogicalTensor(magic, raw, record)
        return tensors

    @cached_property
    def ops(self) -> list[Op]:
        tensors, ops = self._tensors, list[Op]()
        for record in self.record.list_of("operations", Record):
            opcode = record.get("opcode", str)
            with record.blamed(opcode):
                inputs, outputs = (
                    tuple(look_up(tensors, magic, "tensor") for magic in record.list_of(key, int))
                    for key in ("ioperands", "ooperands")
                )
            ops.append(Op(opcode, inputs, outputs, record))
        return ops

    @property
    def incasts(self) -> list[Cast]:
        return self._casts("incasts")

    @property
    def outcasts(self) -> list[Cast]:
        return self._casts("outcasts")

    def _casts(self, key: str) -> list[Cast]:
        casts: list[Cast] = []
        for entry in self.record.entries(key):
            match as_list(entry, f"each of '{key}'"):
                case [int(magic), listed]:
                    slots = (checked(x, int, "a slot") for x in as_list(listed, "the slots"))
                    casts.append(Cast(look_up(self._tensors, magic, "tensor").raw, tuple(slots)))
                case _:
                    raise OpError(f"each of '{key}' must be a tensor and its slots")
        return casts


def writers_first(ops: Sequence[Op]) -> list[Op]:
    """The ops, moved only as far as needed for all writers of a tensor to precede its readers."""
    writers = Counter(tensor for op in ops for tensor in set(op.outputs))
    readers: defaultdict[LogicalTensor, list[int]] = defaultdict(list)
    waits = [0] * len(ops)
    for number, op in enumerate(ops):
        for tensor in set(op.inputs).difference(op.outputs):
            readers[tensor].append(number)
            waits[number] += tensor in writers
    ready = [number for number, count in enumerate(waits) if not count]
    order: list[Op] = []
    while ready:
        order.append(ops[heapq.heappop(ready)])
        for tensor in set(order[-1].outputs):
            writers[tensor] -= 1
            for number in () if writers[tensor] else readers[tensor]:
                waits[number] -= 1
                if not waits[number]:
                    heapq.heappush(ready, number)
    for op, count in zip(ops, waits):
        if count:
            with op.blamed():
                raise OpError("it waits for a cycle of ops")
    return order
