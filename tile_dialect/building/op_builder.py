"""The part of the builder that makes opcodes, by name and by method."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, TypedDict, cast

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute, Operation, SSAValue

from ..diagnostics import OpError, suggestion
from ..hardware.units import Space
from ..ops.base import TOKEN
from ..ops.opcode import OPCODES, Opcode
from ..ops.options import OptionValue
from ..registry import UnknownNameError, lookup
from ..types.indices import Index
from ..types.shaped import Shape, Shaped, is_shaped
from .arithmetic import Term
from .inference import Wanted
from .locations import Location
from .site import BuildSite, Request
from .spelling import DTypeLike, element_type, space_named
from .values import (
    NO_VALUE,
    NoValue,
    Operand,
    Size,
    Tensor,
    Token,
    Value,
    index_of,
    term_of,
    tokens_of,
    wrap,
)


class Annotations(TypedDict, total=False):
    """What any op may be given."""

    name: str | None
    subgraph: int | None
    label: str | None
    location: Location | None
    after: Sequence[Token | SSAValue | NoValue]


@dataclass(frozen=True)
class Built:
    """An op that has been built."""

    operation: Operation
    results: tuple[Value, ...]
    """Less the token."""
    token: Token | NoValue

    @property
    def result(self) -> Tensor:
        return cast(Tensor, self.results[0])


class OpBuilder:
    # Every opcode is a method, through `__getattr__`. These tell editors what the commonest give.
    a_mul_b: Callable[..., Tensor]
    a_mul_bt: Callable[..., Tensor]
    abs: Callable[..., Tensor]
    cast: Callable[..., Tensor]
    concat: Callable[..., Tensor]
    exp: Callable[..., Tensor]
    expand: Callable[..., Tensor]
    gather: Callable[..., Tensor]
    ln: Callable[..., Tensor]
    maximum: Callable[..., Tensor]
    minimum: Callable[..., Tensor]
    relu: Callable[..., Tensor]
    reshape: Callable[..., Tensor]
    rowmax_single: Callable[..., Tensor]
    rowsum_single: Callable[..., Tensor]
    rsqrt: Callable[..., Tensor]
    sqrt: Callable[..., Tensor]
    view: Callable[..., Tensor]
    where_tt: Callable[..., Tensor]

    def __init__(self, location: Location | None = None) -> None:
        """With a `location`, all ops get that one in place of their callers' lines."""
        self._site = BuildSite(location)

    def op(
        self,
        opcode: str | type[Opcode],
        /,
        *operands: Operand | NoValue,
        shape: Sequence[Size] | None = None,
        dtype: DTypeLike | None = None,
        space: Space | str | None = None,
        types: Sequence[Attribute | Shaped] | None = None,
        offsets: Sequence[Size] | Sequence[Sequence[Size]] = (),
        valid: Sequence[Size] = (),
        after: Sequence[Token | SSAValue | NoValue] = (),
        token: bool = False,
        name: str | None = None,
        subgraph: int | None = None,
        label: str | None = None,
        location: Location | None = None,
        attributes: Mapping[str, object] | None = None,
        **more: object,
    ) -> Built:
        """Builds any opcode, and checks it. Further keywords are attributes.

        The result types are inferred, as far as `shape`, `dtype` and `space` leave them open, or
        are `types`. `offsets` has a list for each operand; a single list is for the destination,
        or else the first operand. An operand that is `NO_VALUE` is left out.
        """
        site = self._site
        with self.located(location), self.annotated(subgraph=subgraph, label=label):
            kind = self._opcode(opcode)
            with site.statement(kind.name):
                terms = [term_of(site, x) for x in operands if x is not NO_VALUE]
                given = {**(attributes or {}), **more}
                if isinstance(given.get(kind.runtime_option), Value | SSAValue):
                    terms.append(term_of(site, given.pop(kind.runtime_option)))
                static, sizes = (None, []) if shape is None else self._shape(shape)
                element = None if dtype is None else element_type(dtype)
                wanted = Wanted(static, element, space_named(space))
                if types is not None and wanted != Wanted():
                    raise OpError("takes either types, or a shape, dtype and space")
                request = Request(
                    {key: _attribute(key, x) for key, x in given.items() if x is not None},
                    wanted if types is None else list(map(_type, types)),
                    self._offsets(offsets, kind.destination(sum(map(_is_array, terms))) or 0),
                    self._indices(valid) or sizes,
                    tokens_of(site, after),
                    token,
                    name,
                )
                return self._built(site.opcode(kind, terms, request))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Each opcode is a method with the arguments of `op`.

        It gives the results and then any token that is asked for: None, one value, or a tuple.
        """
        if name not in OPCODES:
            known = [*OPCODES, *(other for other in dir(type(self)) if other[0] != "_")]
            raise AttributeError(f"there is no opcode or method '{name}'{suggestion(name, known)}")

        def method(*operands: Operand | NoValue, **keywords: Any) -> Any:
            built = self.op(OPCODES[name], *operands, **keywords)
            values = (*built.results, built.token) if keywords.get("token") else built.results
            return values if len(values) > 1 else next(iter(values), None)

        return method

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *OPCODES]

    def wrap(self, value: SSAValue) -> Value:
        """An xDSL value with operators: a `Tensor`, `RawTensor`, `Scalar` or `Token`."""
        return wrap(self._site, value)

    def located(self, location: Location | None) -> AbstractContextManager[None]:
        """The ops built inside get this location in place of their callers' lines."""
        return self._site.locator.at(location)

    @contextmanager
    def annotated(
        self, *, subgraph: int | None = None, label: str | None = None
    ) -> Generator[None]:
        """The ops built inside get this id and label. A loop or branch takes the id as a whole."""
        given = {"subgraph": subgraph, "label": label}
        with self._marked(**{key: value for key, value in given.items() if value is not None}):
            yield

    def sequence(self) -> AbstractContextManager[None]:
        """Each op built inside waits, by a token, for the last one in its block or around it."""
        return self._marked(sequence=self._site.marks.sequence or object())

    @contextmanager
    def _marked(self, **changes: Any) -> Generator[None]:
        outer = self._site.marks
        self._site.marks = replace(outer, **changes)
        try:
            yield
        finally:
            self._site.marks = outer

    def _opcode(self, given: str | type[Opcode]) -> type[Opcode]:
        try:
            kind = lookup(given).op if isinstance(given, str) else given
        except UnknownNameError as error:
            raise self._site.locator.error(str(error)) from None
        if not issubclass(kind, Opcode) or kind.region_count:
            method = "fused" if issubclass(kind, Opcode) else "launch"
            raise self._site.locator.error(f"{kind.name} is built by the method `{method}`")
        return kind

    def _built(self, op: Operation) -> Built:
        values = [wrap(self._site, result) for result in op.results]
        has_token = bool(values) and values[-1].type == TOKEN
        token = cast(Token, values.pop()) if has_token else NO_VALUE
        return Built(op, tuple(values), token)

    def _indices(self, sizes: Sequence[Size]) -> list[Index]:
        if not isinstance(cast(object, sizes), Sequence) or isinstance(sizes, str):
            raise OpError("a shape or a list of offsets must be a sequence, with an entry per axis")
        return [index_of(self._site, size) for size in sizes]

    def _shape(self, shape: Sequence[Size]) -> tuple[Shape, list[Index]]:
        """The static shape, and all sizes if some are known only at run time. -1 is a bare `?`."""
        sizes = self._indices(shape)
        static = tuple(size if isinstance(size, int) else -1 for size in sizes)
        if min(static, default=0) < -1:
            raise OpError(f"a size cannot be {min(static)}")
        dynamic = tuple(DYNAMIC_INDEX if size < 0 else size for size in static)
        return dynamic, [] if all(isinstance(size, int) for size in sizes) else sizes

    def _offsets(
        self, offsets: Sequence[Size] | Sequence[Sequence[Size]], target: int
    ) -> list[list[Index]]:
        if isinstance(offsets, list | tuple) and all(isinstance(x, list | tuple) for x in offsets):
            return [self._indices(given) for given in cast(Sequence[Sequence[Size]], offsets)]
        return [*[list[Index]()] * target, self._indices(cast(Sequence[Size], offsets))]


def _is_array(term: Term) -> bool:
    return isinstance(term, SSAValue) and is_shaped(term.type)


def _type(given: Attribute | Shaped) -> Attribute:
    if isinstance(given, Attribute):
        return given
    return given.memref() if given.space is Space.GM else given.tensor()


def _attribute(name: str, value: object) -> OptionValue | Attribute:
    match value:
        case Attribute() | bool() | str():
            return value
        case Integral():
            return int(value)
        case Real():
            return float(value)
        case list() | tuple() if all(
            isinstance(x, Integral) for x in cast(Sequence[object], value)
        ):
            return tuple(map(int, cast(Sequence[int], value)))
        case _:
            raise OpError(
                f"'{name}' must be a number, a string or a list of integers at build time"
            )
