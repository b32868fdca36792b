"""Loops and branches that carry arrays and integers.

A carried value keeps its shape and type. The exception is a Python number: it becomes whatever
array the other path has in its place, and the construct is then built again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from xdsl.ir import SSAValue

from .conversion import as_size, as_tensor, plain
from .graph import Graph
from .layout import broadcast_to
from .sizes import I64_BOUNDS, Dynamic, Size, Sizes, static_shape
from .tensor import FLOAT32, GraphArray, NumpyType, Operand, Refusal

Carried = GraphArray | Size
Step = Callable[[list[Carried]], Sequence[Operand]]

_T = TypeVar("_T")


@dataclass(frozen=True)
class _CarriedType:
    """What a carried value is. Without a `dtype`, a Python integer."""

    shape: Sizes = ()
    dtype: NumpyType | None = None
    weak: bool = False

    @property
    def strength(self) -> int:
        return 0 if self.dtype is None else 1 if self.weak else 2

    def __str__(self) -> str:
        return "an integer" if self.dtype is None else f"{self.dtype.name} of shape {self.shape}"


class _Widened(Exception):
    """A carried type has changed, so that what was built for it is void."""


class _Carry:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._types: list[_CarriedType] | None = None

    def settle(self, build: Callable[[], _T]) -> _T:
        while True:
            try:
                return build()
            except _Widened:
                continue

    def pack(self, operands: Sequence[Operand]) -> list[SSAValue]:
        found = list(map(self._type_of, operands))
        if self._types is None:
            self._types = found
        wider = [
            max(pair, key=lambda carried: carried.strength) for pair in zip(self._types, found)
        ]
        if any(new is not old for new, old in zip(wider, self._types)):
            self._types = wider
            raise _Widened
        for number, (due, own) in enumerate(zip(self._types, found)):
            same = due.dtype == own.dtype and static_shape(due.shape) == static_shape(own.shape)
            loses = own.weak and due.dtype is not None and due.dtype.kind in "biu"
            if loses or (own.strength == due.strength and not same):
                raise Refusal(
                    f"value {number} is {due} on one path, and {own} on another",
                    "a value that a loop or a branch yields must keep its shape and type",
                )
        return list(map(self._packed, operands, self._types))

    def unpack(self, values: Sequence[SSAValue]) -> list[Carried]:
        return list(map(self._unpacked, values, self._types or ()))

    def _type_of(self, x: Operand) -> _CarriedType:
        if isinstance(x, float):
            return _CarriedType((), FLOAT32, weak=True)
        if isinstance(x, int | Dynamic) and not isinstance(x, bool):
            return _CarriedType()
        x = as_tensor(self._graph, x) if isinstance(x, bool) else x
        return _CarriedType(x.shape, x.dtype, isinstance(x, GraphArray) and x.weak)

    def _packed(self, x: Operand, carried: _CarriedType) -> SSAValue:
        graph = self._graph
        if carried.dtype is None:
            return graph.value(as_size(graph, x))
        x = as_tensor(graph, x, carried.dtype)
        return plain(graph, x if x.rank else broadcast_to(graph, x, self._visible(carried))).value

    def _visible(self, carried: _CarriedType) -> Sizes:
        if not all(map(self._graph.sees, carried.shape)):
            raise Refusal(f"a number cannot stand for {carried}", "give an array in its place")
        return carried.shape

    def _unpacked(self, value: SSAValue, carried: _CarriedType) -> Carried:
        if carried.dtype is None:
            return self._graph.symbol(value, I64_BOUNDS)
        layout = self._graph.sizes_of(value)
        x = GraphArray.of(value, layout, layout if carried.shape else ())
        return replace(x, dtype=carried.dtype, weak=carried.weak)


def for_loop(
    graph: Graph,
    start: Size,
    stop: Size,
    initial: Sequence[Operand],
    body: Callable[[Size, list[Carried]], Sequence[Operand]],
) -> list[Carried]:
    carry = _Carry(graph)

    def iteration(index: Size, values: Sequence[SSAValue]) -> list[SSAValue]:
        return carry.pack(body(index, carry.unpack(values)))

    return carry.unpack(
        carry.settle(lambda: graph.for_(start, stop, carry.pack(initial), iteration))
    )


def while_loop(
    graph: Graph,
    initial: Sequence[Operand],
    condition: Callable[[list[Carried]], Size],
    body: Step,
) -> list[Carried]:
    carry = _Carry(graph)

    def build() -> Sequence[SSAValue]:
        return graph.while_(
            carry.pack(initial),
            lambda values: condition(carry.unpack(values)),
            lambda values: carry.pack(body(carry.unpack(values))),
        )

    return carry.unpack(carry.settle(build))


def branch(
    graph: Graph,
    condition: Size,
    then: Callable[[], Sequence[Operand]],
    otherwise: Callable[[], Sequence[Operand]],
) -> list[Carried]:
    carry = _Carry(graph)

    def build() -> Sequence[SSAValue]:
        return graph.if_(condition, lambda: carry.pack(then()), lambda: carry.pack(otherwise()))

    return carry.unpack(carry.settle(build))
