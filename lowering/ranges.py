"""The least and the greatest value that an index of a leaf can take, over all of its calls."""

from __future__ import annotations

from math import ceil, inf, isfinite
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import BlockArgument, SSAValue

from ..tile_dialect.indices import Index
from ..tile_dialect.ops.index_lists import INDEX
from ..transforms.bounds import Atom, Bounds, Form, Variable
from .leaves import Leaf
from .loops import Loop


class Range(NamedTuple):
    """Both ends included. Either may be infinite."""

    low: float
    high: float

    @property
    def is_constant(self) -> bool:
        return self.low == self.high


class Ranges:
    def __init__(self, leaf: Leaf) -> None:
        self._bounds = Bounds()
        self._trips: dict[tuple[SSAValue, ...], Range] = {}
        passed = zip(leaf.function.args, zip(*(call.arguments for call in leaf.calls)))
        forms: dict[SSAValue, Form] = {
            parameter: self._covering(parameter, {*map(self.form, arguments)})
            for parameter, arguments in passed
            if parameter.type == INDEX
        }
        self._parameters = forms
        self.forget()

    def forget(self) -> None:
        """What was worked out before a loop was unrolled stays true, but may have become loose."""
        self._bounds, self._trips = self._bounds.given(self._parameters), {}

    def form(self, index: Index) -> Form:
        return self._bounds.form(index)

    def of(self, index: Index | Form) -> Range:
        if isinstance(index, int):
            return Range(index, index)
        form = index if isinstance(index, Form) else self.form(index)
        low, high = self._bounds.least(form), self._bounds.most(form)
        return Range(-inf if low is None else low, inf if high is None else high)

    def is_multiple(self, form: Form, unit: int) -> bool:
        """Whether it can be proved to be one, from its factors and the steps of loops."""
        for atom, factor in form.terms:
            if factor % unit:
                loop = _counting_loop(atom)
                if loop is None or not all(
                    self.is_multiple(self.form(index) * factor, unit)
                    for index in (loop.lb, loop.step)
                ):
                    return False
        return form.constant % unit == 0

    def trips(self, loop: Loop) -> Range:
        if isinstance(loop, scf.WhileOp):
            return Range(0, inf)
        limits = loop.lb, loop.ub, loop.step
        if limits not in self._trips:
            self._trips[limits] = self._count(*limits)
        return self._trips[limits]

    def _count(self, start: SSAValue, end: SSAValue, stride: SSAValue) -> Range:
        (shortest, longest), step = self.of(self.form(end) - self.form(start)), self.of(stride)
        return Range(
            ceil(shortest / step.high) if shortest > 0 and step.high > 0 else 0,
            max(0, ceil(longest / max(step.low, 1))) if isfinite(longest) else inf,
        )

    def _covering(self, parameter: SSAValue, forms: set[Form]) -> Form:
        """One form for whichever of these the parameter is given."""
        if len(forms) == 1:
            return forms.pop()
        lows, highs = zip(*map(self.of, forms))
        ends = (Form(int(end)) if isfinite(end) else None for end in (min(lows), max(highs)))
        return self._bounds.variable(parameter, *ends)


def _counting_loop(atom: Atom) -> scf.ForOp | None:
    value = atom.value if isinstance(atom, Variable) else None
    loop = value.block.parent_op() if isinstance(value, BlockArgument) and not value.index else None
    return loop if isinstance(loop, scf.ForOp) else None
