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
from .tensor import FLOAT32, NumpyType, Operand, Refusal, Tensor

Carried = Tensor | Size
Step = Callable[[list[Carried]], Sequence[Operand]]

_T = TypeVar("_T")


@dataclass(frozen=True)
class _Form:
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
    """A form has changed, so that what was built for it is void."""


class _Carry:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._forms: list[_Form] | None = None

    def settle(self, build: Callable[[], _T]) -> _T:
        while True:
            try:
                return build()
            except _Widened:
                continue

    def pack(self, operands: Sequence[Operand]) -> list[SSAValue]:
        found = list(map(self._form_of, operands))
        if self._forms is None:
            self._forms = found
        wider = [max(pair, key=lambda form: form.strength) for pair in zip(self._forms, found)]
        if any(new is not old for new, old in zip(wider, self._forms)):
            self._forms = wider
            raise _Widened
        for number, (due, own) in enumerate(zip(self._forms, found)):
            same = due.dtype == own.dtype and static_shape(due.shape) == static_shape(own.shape)
            loses = own.weak and due.dtype is not None and due.dtype.kind in "biu"
            if loses or (own.strength == due.strength and not same):
                raise Refusal(
                    f"value {number} is {due} on one path, and {own} on another",
                    "a value that a loop or a branch hands on must keep its shape and type",
                )
        return list(map(self._packed, operands, self._forms))

    def unpack(self, values: Sequence[SSAValue]) -> list[Carried]:
        return list(map(self._unpacked, values, self._forms or ()))

    def _form_of(self, x: Operand) -> _Form:
        if isinstance(x, float):
            return _Form((), FLOAT32, weak=True)
        if isinstance(x, int | Dynamic) and not isinstance(x, bool):
            return _Form()
        x = as_tensor(self._graph, x) if isinstance(x, bool) else x
        return _Form(x.shape, x.dtype, isinstance(x, Tensor) and x.weak)

    def _packed(self, x: Operand, form: _Form) -> SSAValue:
        graph = self._graph
        if form.dtype is None:
            return graph.value(as_size(graph, x))
        x = as_tensor(graph, x, form.dtype)
        return plain(graph, x if x.rank else broadcast_to(graph, x, self._visible(form))).value

    def _visible(self, form: _Form) -> Sizes:
        if not all(map(self._graph.sees, form.shape)):
            raise Refusal(f"a number cannot stand for {form}", "give an array in its place")
        return form.shape

    def _unpacked(self, value: SSAValue, form: _Form) -> Carried:
        if form.dtype is None:
            return self._graph.symbol(value, I64_BOUNDS)
        layout = self._graph.sizes_of(value)
        x = Tensor.of(value, layout, layout if form.shape else ())
        return replace(x, dtype=form.dtype, weak=form.weak)


def for_loop(
    graph: Graph,
    start: Size,
    stop: Size,
    initial: Sequence[Operand],
    body: Callable[[Size, list[Carried]], Sequence[Operand]],
) -> list[Carried]:
    carry = _Carry(graph)

    def trip(index: Size, values: Sequence[SSAValue]) -> list[SSAValue]:
        return carry.pack(body(index, carry.unpack(values)))

    return carry.unpack(carry.settle(lambda: graph.for_(start, stop, carry.pack(initial), trip)))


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
