"""Where the next op goes, and which values and variables can be seen from there.

A variable is a `Slot`, and never reaches the IR. Each open block records what it has assigned, and
`flow` turns that into the results of a branch or the carried values of a loop when it closes.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeVar

from xdsl.dialects import arith, memref
from xdsl.dialects.builtin import AnyFloat, FloatAttr, IndexType, IntegerAttr, IntegerType, i1
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint
from xdsl.utils.hints import isa

from ..diagnostics import OpError, value_name
from ..hardware.units import Space
from ..ops.generate import VecDupOp
from ..ops.index_lists import INDEX
from ..program import own_subgraph, subgraph_of
from ..tile_builder import TileBuilder
from ..types.indices import Index
from ..types.shaped import Shaped, is_memref, is_shaped
from .locations import Locator
from .origins import Axis, origin
from .spelling import identifier

OpT = TypeVar("OpT", bound=Operation)


@dataclass(frozen=True, eq=False)
class Constant:
    """A number that becomes an op only if an op needs it."""

    value: float
    type: Attribute


Datum = SSAValue | Constant

TRUE, FALSE = Constant(1, i1), Constant(0, i1)


@dataclass(eq=False)
class Slot:
    """A variable. Its type is that of the first value that it gets, unless it is given."""

    type: Attribute | None = None
    name: str | None = None
    like: Datum | None = None
    """A value that has the sizes of its `?` axes."""
    sizes: Sequence[Index] = ()
    """Or those sizes themselves, with the static ones."""
    is_assigned: bool = False
    has_ended: bool = False


class Ending(Enum):
    """How the paths through a block have ended so far."""

    OPEN = auto()
    YIELDED = auto()
    LEFT = auto()
    """Every path has met a break, a continue or a return."""


@dataclass(eq=False)
class Scope:
    """One block that is being filled."""

    point: InsertPoint = field(default_factory=lambda: InsertPoint.at_end(Block()))
    repeats: bool = False
    subgraph: int | None = None
    """The id of a loop or branch around it, which its ops then do without."""
    ending: Ending = Ending.OPEN
    declared: list[Slot] = field(default_factory=list[Slot])
    assigned: dict[Slot, Datum | None] = field(default_factory=dict[Slot, Datum | None])
    entries: dict[Slot, SSAValue] = field(default_factory=dict[Slot, SSAValue])
    """In a loop: stand-ins for the variables as an iteration starts, until the loop closes."""
    stand_ins: Block = field(default_factory=Block)
    known: dict[object, SSAValue] = field(default_factory=dict[object, SSAValue])

    @property
    def block(self) -> Block:
        return self.point.block


class Cursor:
    """Builds one function, or at one point of an existing one. Refuses with `OpError`."""

    def __init__(self, point: InsertPoint, locator: Locator) -> None:
        self.locator = locator
        self.scopes = [Scope(point, subgraph=subgraph_of(point.block.parent_op()))]
        self.pending: Callable[[], None] | None = None
        """Closes a branch that may still get an `else`."""
        self._emitter = TileBuilder(point, locator.here())
        self._stood_for: dict[SSAValue, tuple[Scope, Slot]] = {}
        self._around = set[Block]()
        block = point.block
        while (block := block.parent_block()) is not None:
            self._around.add(block)

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    def settle(self) -> None:
        pending, self.pending = self.pending, None
        if pending is not None:
            pending()

    @contextmanager
    def inside(self, scope: Scope) -> Generator[None]:
        self.scopes.append(scope)
        try:
            yield
        finally:
            self.scopes.pop()

    # Ops

    def insert(self, op: OpT, name: str | None = None, subgraph: int | None = None) -> OpT:
        self._emitter.point, self._emitter.location = self.scope.point, self.locator.here()
        self._emitter.subgraph = self.own_id(subgraph)
        return self._emitter.insert_in_subgraph(op, identifier(name) if name else None)

    def own_id(self, subgraph: int | None) -> int | None:
        """The id that an op of this subgraph must carry here."""
        around = self.scope.subgraph
        if None not in (around, subgraph) and around != subgraph:
            raise OpError(f"an op inside subgraph {around} cannot be in subgraph {subgraph}")
        return subgraph if around is None else None

    def pure(self, op: Operation) -> SSAValue:
        """The result of a scalar op, or of its equal. It is in the subgraph of its operands."""
        key = (type(op), *op.operands, *op.properties.values(), *op.result_types)
        for scope in self.scopes:
            if key in scope.known:
                op.erase()
                return scope.known[key]
        owners = (value.owner for value in op.operands if not is_shaped(value.type))
        ids = {own_subgraph(owner) for owner in owners if isinstance(owner, Operation)} - {None}
        is_inherited = len(ids) == 1 and self.scope.subgraph is None
        subgraph = ids.pop() if is_inherited else None
        self.scope.known[key] = self.insert(op, None, subgraph).results[0]
        return self.scope.known[key]

    def ssa(self, datum: Datum) -> SSAValue:
        if not isinstance(datum, Constant):
            return datum
        if isinstance(datum.type, IndexType):
            self._emitter.location = self.locator.here()
            return self._emitter.value(int(datum.value))
        if isa(datum.type, IntegerType):
            return self.pure(arith.ConstantOp(IntegerAttr(int(datum.value), datum.type)))
        assert isinstance(datum.type, AnyFloat)
        return self.insert(arith.ConstantOp(FloatAttr(datum.value, datum.type))).result

    def check(self, holds: Datum, message: str) -> None:
        """Makes the program stop with `message` unless the flag `holds`."""
        from xdsl.dialects import cf  # most programs need neither the dialect nor its import time

        self.insert(cf.AssertOp(self.ssa(holds), message))

    def sees(self, datum: Datum, outside: Scope | None = None) -> bool:
        """Whether it can be used here, or just outside one of the open scopes."""
        if isinstance(datum, Constant):
            return True
        block = block_of(datum)
        scopes = self.scopes if outside is None else self.scopes[: self.scopes.index(outside)]
        return block in self._around or any(
            block is scope.block or block is scope.stand_ins for scope in scopes
        )

    def size(self, value: SSAValue, axis: int) -> Index:
        if (size := Shaped.of(value).shape[axis]) >= 0:
            return size
        from xdsl.dialects import tensor  # slow to import, and most programs have no `?`

        number = self.ssa(Constant(axis, INDEX))
        # It goes where the value is made: storage may have to be sized before a region starts.
        scopes, block = self.scopes, block_of(value)
        depths = (n for n, scope in enumerate(scopes) if block in (scope.block, scope.stand_ins))
        self.scopes = scopes[: next(depths, 0) + 1]
        try:
            return self.pure((memref.DimOp if is_memref(value) else tensor.DimOp)(value, number))
        finally:
            self.scopes = scopes

    # Variables

    def declare(self, slot: Slot, scope: Scope | None = None) -> Slot:
        declaring = scope or self.scope
        declaring.declared.append(slot)
        declaring.assigned[slot] = None
        return slot

    def assign(self, slot: Slot, datum: Datum) -> None:
        if slot.type is None:
            slot.type, slot.like = datum.type, datum
        elif datum.type != slot.type:
            raise OpError(f"expected a value of type {slot.type}, not {datum.type}")
        slot.is_assigned = True
        self.scope.assigned[slot] = datum

    def read(self, slot: Slot) -> Datum | None:
        """What a variable holds here, if anything."""
        for scope in reversed(self.scopes):
            if slot in scope.assigned:
                return scope.assigned[slot]
            if scope.repeats and slot.type is not None:
                if slot not in scope.entries:
                    scope.entries[slot] = scope.stand_ins.insert_arg(slot.type, len(scope.entries))
                    self._stood_for[scope.entries[slot]] = scope, slot
                return scope.entries[slot]
        return None

    def read_or_fill(self, slot: Slot) -> Datum:
        """A path on which a variable has no value must still pass one on."""
        if (datum := self.read(slot)) is not None:
            return datum
        assert slot.type is not None
        if not is_shaped(slot.type):
            return Constant(0, slot.type)
        shaped = Shaped.of(slot.type)
        if shaped.space not in (None, Space.UB):
            raise OpError(f"a value of type {slot.type} is needed on every path")
        sizes = slot.sizes or [
            size if size >= 0 else self._foreseen(slot.like, axis)
            for axis, size in enumerate(() if shaped.is_static else shaped.shape)
        ]
        return self.insert(VecDupOp.get((), [slot.type], {"scalar": 0}, valid=sizes)).result

    def _foreseen(self, value: Datum | None, axis: int) -> Index:
        """The size of an axis of a value that may not exist yet, from as early a value as tells it.

        It is 0 if none that can be seen here does.
        """
        earliest: Axis | Index = 0
        found: Axis | Index | None = (value, axis) if isinstance(value, SSAValue) else None
        while isinstance(found, tuple):
            value, axis = found
            if self.sees(value):
                earliest = found
            if value in self._stood_for:
                scope, slot = self._stood_for[value]
                found = self._before_loop(scope, slot, axis)
            else:
                found = origin(value, axis)
        if isinstance(found, SSAValue) and self.sees(found):
            return found
        return self.size(*earliest) if isinstance(earliest, tuple) else earliest

    def _before_loop(self, body: Scope, slot: Slot, axis: int) -> Axis | None:
        depth = self.scopes.index(body) if body in self.scopes else len(self.scopes)
        held = (
            scope.assigned[slot] for scope in self.scopes[:depth][::-1] if slot in scope.assigned
        )
        value = next(held, None)
        return (value, axis) if isinstance(value, SSAValue) else None

    def require_visible(self, datum: Datum) -> Datum:
        if isinstance(datum, SSAValue) and not self.sees(datum):
            raise OpError(
                f"{value_name(datum)} belongs to another function, or to a region that has ended; "
                "yield it, or assign it to a variable"
            )
        return datum


def block_of(value: SSAValue) -> Block | None:
    owner = value.owner
    return owner if isinstance(owner, Block) else owner.parent


def is_same(a: Datum | None, b: Datum | None) -> bool:
    if isinstance(a, Constant) and isinstance(b, Constant):
        return a.type == b.type and a.value == b.value and str(a.value)[0] == str(b.value)[0]
    return a is b
