"""What the builder's `with` statements give: a function, a loop or a branch."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Generic, TypeVarTuple, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, DictionaryAttr, StringAttr
from xdsl.ir import Attribute, SSAValue

from ..diagnostics import OpError
from ..hardware.units import Space
from ..types.shaped import Shaped, is_shaped
from .arithmetic import is_float
from .flow import Exit
from .site import Body, BuildSite
from .sources import Fixed
from .spelling import (
    FORMAT,
    DTypeLike,
    element_type,
    format_named,
    identifier,
    scalar_type,
    space_named,
)
from .values import NO_VALUE, RawTensor, Scalar, Tensor, variable_for, wrap

Ts = TypeVarTuple("Ts")


class Function:
    """Parameters may be added at any time while it is built. They keep that order.

    In their shapes a string names a size that is known only at run time. Sizes of one name
    are checked to be equal.
    """

    def __init__(self, site: BuildSite, body: Body, operation: func.FuncOp) -> None:
        self._site = site
        self._body = body
        self._formats: dict[int, str] = {}
        self.operation = operation

    @property
    def name(self) -> str:
        return self.operation.sym_name.data

    def tensor(
        self,
        name: str,
        shape: Sequence[int | str],
        dtype: DTypeLike,
        *,
        space: Space | str | None = None,
    ) -> Tensor:
        """Adds a parameter that is passed by value."""
        with self._site.refusals():
            shaped = Shaped(_static(shape), element_type(dtype), space_named(space))
            return Tensor(self._site, Fixed(self._add(name, shaped.tensor(), shape)))

    def raw_tensor(
        self, name: str, shape: Sequence[int | str], dtype: DTypeLike, *, format: str | None = None
    ) -> RawTensor:
        """Adds a parameter that is storage. If the function writes it, it is an output too."""
        with self._site.refusals():
            known = None if format is None else format_named(format)
            value = self._add(name, Shaped(_static(shape), element_type(dtype)).memref(), shape)
        if known is not None:
            self._formats[len(self.operation.args) - 1] = known
            self._record_formats()
        return RawTensor(self._site, Fixed(value))

    def scalar(self, name: str, dtype: DTypeLike = "index") -> Scalar:
        with self._site.refusals():
            return Scalar(self._site, Fixed(self._add(name, scalar_type(dtype), ())))

    def _add(self, name: str, type_: Attribute, shape: Sequence[int | str]) -> SSAValue:
        if self.operation.parent is not None:
            raise OpError(f"@{self.name} is finished, and takes no more parameters")
        block, symbols = self.operation.body.block, self._body.symbols
        value = block.insert_arg(type_, len(block.args))
        value.name_hint = identifier(name)
        if not is_shaped(type_) and not is_float(type_):
            symbols.setdefault(name, []).append((value, None))
        for axis, size in enumerate(shape):
            if isinstance(size, str):
                symbols.setdefault(size, []).append((value, axis))
        if self._formats:
            self._record_formats()
        return value

    def _record_formats(self) -> None:
        formats = map(self._formats.get, range(len(self.operation.args)))
        self.operation.arg_attrs = ArrayAttr(
            DictionaryAttr({FORMAT: StringAttr(name)} if name else {}) for name in formats
        )


def _static(shape: Sequence[int | str]) -> tuple[int, ...]:
    sizes = cast(Sequence[Any], shape) if isinstance(shape, list | tuple) else ()
    if not sizes or not all(
        isinstance(x, str) or (isinstance(x, Integral) and int(x) >= 0) for x in sizes
    ):
        raise OpError(f"a parameter's shape is a sequence of sizes and names, not {shape}")
    return tuple(DYNAMIC_INDEX if isinstance(size, str) else int(size) for size in sizes)


def _results(site: BuildSite, exit: Exit) -> tuple[Any, ...]:
    with site.refusals():
        site.cursor.settle()
        if exit.results is None:
            raise OpError("the results are there only after the `with` statement")
    return tuple(NO_VALUE if datum is None else wrap(site, datum) for datum in exit.results)


class Branch:
    def __init__(self, site: BuildSite, exit: Exit) -> None:
        self._site = site
        self._exit = exit

    @property
    def results(self) -> tuple[Any, ...]:
        """What the arm that ran has yielded."""
        return _results(self._site, self._exit)


class Loop(Generic[*Ts]):
    def __init__(self, site: BuildSite, exit: Exit) -> None:
        self._site = site
        self._exit = exit

    @property
    def carried(self) -> tuple[*Ts]:
        """A variable for each carried value. `yield_`, `continue_` and `break_` assign them."""
        slots = self._exit.slots or ()
        values = (NO_VALUE if x.type is None else variable_for(self._site, x) for x in slots)
        return cast("tuple[*Ts]", tuple(values))

    @property
    def results(self) -> tuple[*Ts]:
        """The carried values after the last iteration."""
        return cast("tuple[*Ts]", _results(self._site, self._exit))


class CountedLoop(Loop[*Ts]):
    def __init__(self, site: BuildSite, exit: Exit, index: Scalar) -> None:
        super().__init__(site, exit)
        self.index = index
