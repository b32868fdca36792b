"""The tensor graph of one function while it is built: its ops, scalars, constants and regions."""

from __future__ import annotations

import hashlib
import operator
from collections import ChainMap
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any, cast

from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.traits import IsTerminator

from ...tile_dialect.building import Builder, Function, Position, Scalar, Tensor, Value
from ...tile_dialect.chips import Chip, record_chip
from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import OptionValue
from ...tile_dialect.origins import Origin
from ...tile_dialect.program import entry_function
from ...tile_dialect.types.shaped import Shape, Shaped
from ..program.constants import record_constants
from .sizes import (
    SIZE_BOUNDS,
    Bounds,
    Dynamic,
    Size,
    Sizes,
    Symbol,
    bounds_of,
    exact_quotient,
    terms_of,
)
from .tensor import Refusal

Attributes = Mapping[str, OptionValue]
Values = Sequence[SSAValue]


class Graph:
    """Equal ops are built once. What no result or assertion needs is dropped at the end."""

    _function: Function

    def __init__(self, chip: Chip, *, on_float64: Callable[[], None]) -> None:
        self.chip = chip
        self.on_float64 = on_float64
        """Called before a float64 result is rounded to f32. It may refuse."""
        self.origin = Origin("", "", None)
        """Of the ops that are being built."""
        self._builder = Builder()
        self._known = ChainMap[Hashable, Any]()
        """What has been built, with a map for each open region."""
        self._numbers = count()
        self._location_of = cache(operator.attrgetter("location"))
        self._constants: dict[Hashable, tuple[SSAValue, Array]] = {}

    # The function

    @contextmanager
    def made_for(self, origin: Origin) -> Generator[None]:
        """The ops that are built inside stand for this operation of the user's."""
        outer, self.origin = self.origin, origin
        try:
            with self._builder.located(self._location_of(origin)):
                yield
        finally:
            self.origin = outer

    @contextmanager
    def function(self, name: str, position: Position) -> Generator[None]:
        with self._builder.located(position), self._builder.function(name) as self._function:
            yield

    def parameter(self, name: str, shape: Shape, stored: DType) -> SSAValue:
        """A negative size is dynamic. Parameters come before any constant."""
        sizes = [size if size >= 0 else f"{name}_{axis}" for axis, size in enumerate(shape)]
        return self._function.tensor(name, sizes, stored).ssa

    def constant(self, array: Array, stored: DType) -> SSAValue:
        """One more parameter, whose value `finished` records."""
        key = array.shape, stored, hashlib.sha256(array.tobytes()).digest()
        if key not in self._constants:
            self._constants[key] = self.parameter("constant", array.shape, stored), array.copy()
        return self._constants[key][0]

    def return_(self, values: Values) -> None:
        self._builder.return_(*values)

    def finished(self) -> ModuleOp:
        function = self._function.operation
        for op in list(function.body.walk(reverse=True, region_first=False)):
            is_attached = function.is_ancestor(op)
            if is_attached and _is_dead(op):
                Rewriter.erase_op(op)
        arrays: list[Array] = []
        for value, array in self._constants.values():
            if value.uses:
                arrays.append(array)
            else:
                function.body.block.erase_arg(cast(BlockArgument, value))
        function.update_function_type()
        record_constants(function, arrays)
        module = self._builder.module()
        module.location = entry_function(module).location
        record_chip(module, self.chip)
        return module

    # Tensors

    def op(
        self,
        opcode: type[Opcode],
        inputs: Values,
        layout: Sizes,
        stored: DType,
        attributes: Attributes | None = None,
        *,
        offsets: Sequence[Sizes] = (),
        sized: bool = False,
        checked: bool = False,
    ) -> SSAValue:
        """A `sized` op is told the dynamic sizes of its result, and a `checked` one all sizes."""
        is_dynamic = any(isinstance(size, Dynamic) for size in layout)
        valid = layout if checked or (sized and is_dynamic) else ()
        return self.op_results(opcode, inputs, layout, [stored], attributes, offsets, valid)[0]

    def op_results(
        self,
        opcode: type[Opcode],
        inputs: Values,
        layout: Sizes,
        results: Sequence[DType],
        attributes: Attributes | None = None,
        offsets: Sequence[Sizes] = (),
        valid: Sizes = (),
    ) -> Values:
        # Attributes are compared as text, since 0.0 and -0.0 are equal numbers.
        key = opcode, *inputs, layout, *results, repr(attributes), tuple(offsets), valid
        if key not in self._known:
            for stored in results:
                if self.chip.arch not in stored.archs:
                    raise Refusal(f"{self.chip} has no {stored}")
            shape = tuple(size if isinstance(size, int) else DYNAMIC_INDEX for size in layout)
            built = self._builder.op(
                opcode,
                *inputs,
                types=[Shaped(shape, stored) for stored in results],
                offsets=[list(map(self._scalar, given)) for given in offsets],
                valid=list(map(self._scalar, valid)),
                attributes=attributes,
            )
            self._known[key] = _unwrapped(built.results)
        return self._known[key]

    def sizes_of(self, value: SSAValue) -> Sizes:
        wrapped = self._builder.wrap(value)
        assert isinstance(wrapped, Tensor)
        return tuple(n if isinstance(n, int) else self._size(n, SIZE_BOUNDS) for n in wrapped.shape)

    # Scalars

    def value(self, size: Size) -> SSAValue:
        return self._scalar(size).ssa

    def symbol(self, value: SSAValue, bounds: Bounds) -> Size:
        if bounds.low == bounds.high:
            return bounds.low
        if value not in self._known:
            self._known[value] = Dynamic((((Symbol(next(self._numbers), value, bounds),), 1),))
        return self._known[value]

    def sees(self, size: Size) -> bool:
        """Whether it can be used here: none of it comes from a region that has ended."""
        return all(x.value in self._known for symbols, _ in terms_of(size) for x in symbols)

    def read(self, value: SSAValue, rank: int, bounds: Bounds) -> Size:
        """The first element of a tensor of integers."""
        return self._size(self._builder.read(value, [0] * rank), bounds)

    def minimum(self, a: Size, b: Size) -> Size:
        if (gap := bounds_of(a - b)).high <= 0 or gap.low >= 0:
            return a if gap.high <= 0 else b
        return self._applied(self._builder.min, a, b, Bounds.least)

    def maximum(self, a: Size, b: Size) -> Size:
        if (gap := bounds_of(a - b)).high <= 0 or gap.low >= 0:
            return b if gap.high <= 0 else a
        return self._applied(self._builder.max, a, b, Bounds.greatest)

    def floor_divide(self, a: Size, b: Size) -> Size:
        if b == 0:
            raise Refusal("integer division by zero")
        quotient = exact_quotient(a, b)
        if quotient is not None:
            return quotient
        return self._applied(Scalar.__floordiv__, a, b, Bounds.over)

    def modulo(self, a: Size, b: Size) -> Size:
        return self._applied(Scalar.__mod__, a, b, Bounds.modulo)

    def bitwise(self, name: str, a: Size, b: Size) -> Size:
        """`name` is one of and, or and xor."""
        return self._applied(getattr(Scalar, f"__{name}__"), a, b, Bounds.bitwise)

    def compare(self, predicate: str, a: Size, b: Size) -> Size:
        """0 or 1. `predicate` is one of eq, ne, lt, le, gt and ge."""
        holds, (low, high) = getattr(operator, predicate), bounds_of(a - b)
        answers = {holds(gap, 0) for gap in (low, high, max(low, min(high, 0)))}
        if len(answers) == 1:
            return int(answers.pop())
        flag = holds(self._scalar(a), self._scalar(b))
        return self._size(self._builder.select(flag, 1, 0), Bounds(0, 1))

    def require(self, condition: Size, message: str) -> None:
        """The run stops here with that error if `condition` is zero."""
        low, high = bounds_of(condition)
        if low <= 0 <= high and (condition, message) not in self._known:
            self._builder.assert_(self._scalar(condition), message)  # noqa: PT009
            self._known[condition, message] = True

    def _applied(
        self,
        function: Callable[[Scalar, Scalar], Scalar],
        a: Size,
        b: Size,
        bounds: Callable[[Bounds, Bounds], Bounds],
    ) -> Size:
        result = function(self._scalar(a), self._scalar(b))
        return self._size(result, bounds(bounds_of(a), bounds_of(b)))

    def _size(self, scalar: Scalar, bounds: Bounds) -> Size:
        return self.symbol(scalar.ssa, bounds) if scalar.constant is None else int(scalar.constant)

    def _scalar(self, size: Size) -> Scalar:
        total = self._builder.scalar(0)
        for symbols, factor in terms_of(size):
            term = self._builder.scalar(factor)
            for symbol in symbols:
                term *= symbol.value
            total += term
        return total

    # Regions

    @property
    def region(self) -> object:
        """The innermost one that is open."""
        return self._known.maps[0]

    def is_open(self, region: object) -> bool:
        return any(region is known for known in self._known.maps)

    @contextmanager
    def _inside(self) -> Generator[None]:
        self._known = self._known.new_child()
        try:
            yield
        finally:
            self._known = self._known.parents

    def for_(
        self, start: Size, stop: Size, initial: Values, body: Callable[[Size, Values], Values]
    ) -> Values:
        builder, first, last = self._builder, bounds_of(start).low, bounds_of(stop).high - 1
        ends = self._scalar(start), self._scalar(stop)
        with builder.for_(*ends, carried=self._wrapped(initial)) as loop, self._inside():
            index = self.symbol(loop.index.ssa, Bounds(first, max(first, last)))
            builder.yield_(*body(index, _unwrapped(loop.carried)))
        return _unwrapped(loop.results)

    def while_(
        self, initial: Values, condition: Callable[[Values], Size], body: Callable[[Values], Values]
    ) -> Values:
        def test(*carried: Value) -> Scalar:
            with self._inside():
                return self._scalar(condition(_unwrapped(carried)))

        with self._builder.while_(test, carried=self._wrapped(initial)) as loop, self._inside():
            self._builder.yield_(*body(_unwrapped(loop.carried)))
        return _unwrapped(loop.results)

    def if_(
        self, condition: Size, then: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> Values:
        with self._builder.if_(self._scalar(condition)) as branch, self._inside():
            self._builder.yield_(*then())
        with self._builder.else_(), self._inside():
            self._builder.yield_(*otherwise())
        return _unwrapped(branch.results)

    def _wrapped(self, values: Values) -> tuple[Value, ...]:
        return tuple(map(self._builder.wrap, values))


def _is_dead(op: Operation) -> bool:
    if op.has_trait(IsTerminator) or any(x.uses for x in op.results):
        return False
    return not any(inner.name == "cf.assert" for inner in op.walk())


def _unwrapped(values: Sequence[Value]) -> list[SSAValue]:
    return [value.ssa for value in values]
