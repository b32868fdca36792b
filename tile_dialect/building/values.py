"""The values that a builder hands out. Their operators build ops."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from numbers import Integral, Real
from typing import ClassVar, Final, NoReturn, TypeAlias, TypeVar

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, i1
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.hints import isa

from ..diagnostics import OpError
from ..dtypes import DType
from ..hardware.units import Space
from ..ops.base import TOKEN
from ..ops.control import GetDataOp
from ..ops.index_lists import INDEX
from ..ops.opcode import OPCODES
from ..ops.options import OptionValue
from ..types.indices import Index
from ..types.scalars import convert_scalar
from ..types.shaped import Shaped, is_memref, is_shaped, is_tensor
from . import arithmetic
from .arithmetic import Term
from .cursor import Constant, Datum, Scope, Slot
from .site import BuildSite, Request
from .sources import Fixed, Source, Variable
from .spelling import DTypeLike, scalar_type


class NoValue(Enum):
    """Stands where a value is expected and there is none."""

    NO_VALUE = "no value"


NO_VALUE: Final = NoValue.NO_VALUE


class Value:
    """Something that a program computes. It belongs to the builder that made it."""

    __array_ufunc__: ClassVar[None] = None
    """Makes a NumPy number on the left of an operator leave the work to this value."""

    def __init__(self, site: BuildSite, source: Source) -> None:
        self._site = site
        self._source = source

    @property
    def type(self) -> Attribute:
        return self._source.type

    @property
    def ssa(self) -> SSAValue:
        """The xDSL value. Of a variable or a window, the one that it has now."""
        source = self._source
        if isinstance(source, Fixed) and isinstance(source.datum, SSAValue):
            return source.datum
        with self._site.statement() as cursor:
            return cursor.ssa(source.read(self._site))

    def __bool__(self) -> bool:
        self._refuse_as("a condition", "use `if_`, `while_` or `select`, and & | ~ for logic")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.type}>"

    def _refuse_as(self, role: str, advice: str) -> NoReturn:
        raise self._site.locator.error(f"Python cannot use a run-time value as {role}; {advice}")


class Token(Value):
    """Comes from an op that is built with `token=True`. Give it to another as `after=[token]`."""


V = TypeVar("V", bound=Value)


def _in_place(name: str) -> Callable[[V, Operand], V]:
    """Assigns a variable or a window. Any other value never changes, so its name gets a new one."""

    def method(self: V, other: Operand) -> V:
        site, result = site_of(self), getattr(operator, f"__{name}__")(self, other)
        if isinstance(source := source_of(site, self), Fixed):
            return result
        with site.statement() as cursor:
            datum = source_of(site, result).read(site)
            are_scalars = isinstance(self, Scalar) and isinstance(result, Scalar)
            if are_scalars and arithmetic.is_same_kind(datum.type, self.type):
                datum = arithmetic.convert(cursor, datum, self.type)
            source.write(site, datum)
        return self

    return method


def _on_scalars(symbol: str, reverse: bool = False) -> Callable[[Scalar, Number], Scalar]:
    def method(self: Scalar, other: Number) -> Scalar:
        if isinstance(other, Tensor):
            return NotImplemented
        operands = (other, self) if reverse else (self, other)
        return on_scalars(site_of(self), symbol, *operands)

    return method


class Scalar(Value):
    """An index, an integer, a float or a flag. Operators mean what they do in Python, and fold."""

    @property
    def constant(self) -> float | None:
        """Its value, if that is known at build time."""
        datum = self._source.datum if isinstance(self._source, Fixed) else None
        return datum.value if isinstance(datum, Constant) else None

    def astype(self, dtype: DTypeLike) -> Scalar:
        """Floats go to integers toward zero."""
        with self._site.statement() as cursor:
            datum = arithmetic.convert(cursor, self._source.read(self._site), scalar_type(dtype))
        return Scalar(self._site, Fixed(datum))

    __add__, __radd__ = _on_scalars("+"), _on_scalars("+", reverse=True)
    __sub__, __rsub__ = _on_scalars("-"), _on_scalars("-", reverse=True)
    __mul__, __rmul__ = _on_scalars("*"), _on_scalars("*", reverse=True)
    __truediv__, __rtruediv__ = _on_scalars("/"), _on_scalars("/", reverse=True)
    __floordiv__, __rfloordiv__ = _on_scalars("//"), _on_scalars("//", reverse=True)
    __mod__, __rmod__ = _on_scalars("%"), _on_scalars("%", reverse=True)
    __lshift__, __rlshift__ = _on_scalars("<<"), _on_scalars("<<", reverse=True)
    __rshift__, __rrshift__ = _on_scalars(">>"), _on_scalars(">>", reverse=True)
    __and__ = __rand__ = _on_scalars("&")
    __or__ = __ror__ = _on_scalars("|")
    __xor__ = __rxor__ = _on_scalars("^")
    __iadd__, __isub__ = _in_place("add"), _in_place("sub")
    __imul__, __itruediv__ = _in_place("mul"), _in_place("truediv")
    __ifloordiv__, __imod__ = _in_place("floordiv"), _in_place("mod")
    __ilshift__, __irshift__ = _in_place("lshift"), _in_place("rshift")
    __iand__, __ior__ = _in_place("and"), _in_place("or")
    __ixor__ = _in_place("xor")
    __lt__, __le__, __gt__, __ge__ = map(_on_scalars, ("lt", "le", "gt", "ge"))
    __eq__ = _on_scalars("eq")  # pyright: ignore[reportAssignmentType]
    __ne__ = _on_scalars("ne")  # pyright: ignore[reportAssignmentType]
    __hash__ = Value.__hash__

    def __neg__(self) -> Scalar:
        with self._site.statement() as cursor:
            datum = arithmetic.negate(cursor, self._source.read(self._site))
        return Scalar(self._site, Fixed(datum))

    def __abs__(self) -> Scalar:
        return on_scalars(self._site, "max", self, -self)

    def __invert__(self) -> Scalar:
        return self ^ (True if self.type == i1 else -1)

    def __bool__(self) -> bool:
        return super().__bool__() if self.constant is None else bool(self.constant)

    def __index__(self) -> int:
        if not isinstance(constant := self.constant, int):
            self._refuse_as("an integer", "use `for_` in place of `range`")
        return constant


Number: TypeAlias = "Scalar | SSAValue | float"
Size: TypeAlias = "Scalar | SSAValue | int | str"
"""An offset or a size. A string is the symbol of that name."""
Operand: TypeAlias = "Value | SSAValue | float"


class _Array(Value):
    @property
    def shape(self) -> tuple[int | Scalar, ...]:
        """For each axis its size: an integer, or for a `?` a scalar."""
        shaped = Shaped.of(self.type)
        if shaped.is_static:
            return shaped.shape
        with self._site.statement() as cursor:
            value = cursor.ssa(self._source.read(self._site))
            sizes = [cursor.size(value, axis) for axis in range(shaped.rank)]
        return tuple(x if isinstance(x, int) else Scalar(self._site, Fixed(x)) for x in sizes)

    @property
    def dtype(self) -> DType:
        return Shaped.of(self.type).dtype

    def __getitem__(self, offsets: Size | tuple[Size, ...]) -> Scalar:
        """One element. That of an integer type is read as an index."""
        return element(self._site, self, offsets if isinstance(offsets, tuple) else (offsets,))

    def __setitem__(self, offsets: object, value: object) -> NoReturn:
        raise self._site.locator.error("an item cannot be assigned; assign a `window`, or `store`")

    def __iter__(self) -> NoReturn:
        self._refuse_as("a sequence", "use `for_`")


class RawTensor(_Array):
    """Storage in global memory, which ops read and write in place: a memref."""


def _on_tensors(
    pair: str, single: str, **attributes: OptionValue
) -> Callable[[Tensor, Operand], Tensor]:
    """An operator that is one opcode with another tensor, and a second with a scalar."""

    def method(self: Tensor, other: Operand) -> Tensor:
        site = site_of(self)
        with site.statement():
            term = term_of(site, other)
        if isinstance(term, SSAValue) and is_shaped(term.type):
            own = {name: value for name, value in attributes.items() if name != "reverse"}
            return _apply(site, pair, (term, self) if own != attributes else (self, term), own)
        return _apply(site, single, (self, other), attributes)

    return method


def _apply(
    site: BuildSite, name: str, operands: Sequence[Operand], attributes: Mapping[str, OptionValue]
) -> Tensor:
    with site.statement(OPCODES[name].name):
        terms = [term_of(site, operand) for operand in operands]
        return Tensor(site, Fixed(site.opcode(OPCODES[name], terms, Request(attributes)).result))


class Tensor(_Array):
    """A whole tensor or a tile. Operands have equal ranks and types, and axes of 1 broadcast."""

    @property
    def space(self) -> Space | None:
        return Shaped.of(self.type).space

    __add__ = __radd__ = _on_tensors("add", "adds")
    __mul__ = __rmul__ = _on_tensors("mul", "muls")
    __sub__, __rsub__ = _on_tensors("sub", "subs"), _on_tensors("sub", "subs", reverse=True)
    __truediv__ = _on_tensors("div", "divs")
    __rtruediv__ = _on_tensors("div", "divs", reverse=True)
    __iadd__, __isub__ = _in_place("add"), _in_place("sub")
    __imul__, __itruediv__ = _in_place("mul"), _in_place("truediv")
    __imatmul__ = _in_place("matmul")
    __lt__ = _on_tensors("cmp", "cmps", predicate="lt")
    __le__ = _on_tensors("cmp", "cmps", predicate="le")
    __gt__ = _on_tensors("cmp", "cmps", predicate="gt")
    __ge__ = _on_tensors("cmp", "cmps", predicate="ge")
    __eq__ = _on_tensors("cmp", "cmps", predicate="eq")  # pyright: ignore[reportAssignmentType]
    __ne__ = _on_tensors("cmp", "cmps", predicate="ne")  # pyright: ignore[reportAssignmentType]
    __hash__ = Value.__hash__

    def __matmul__(self, other: Tensor | SSAValue) -> Tensor:
        """The product, in the type that it is summed in."""
        return _apply(self._site, "a_mul_b", (self, other), {})

    def __neg__(self) -> Tensor:
        return _apply(self._site, "neg", (self,), {})


def site_of(value: Value) -> BuildSite:
    return value._site  # pyright: ignore[reportPrivateUsage]


def source_of(site: BuildSite, value: Value) -> Source:
    if site_of(value) is not site:
        raise OpError("this value belongs to another builder")
    return value._source  # pyright: ignore[reportPrivateUsage]


def outlives(site: BuildSite, value: object, region: Scope) -> bool:
    """Whether a use of it may be accepted once that open region has ended."""
    source = source_of(site_of(value), value) if isinstance(value, Value) else None
    if not isinstance(source, Fixed):
        return True
    return site.cursor.sees(source.datum, outside=region)


def term_of(site: BuildSite, operand: object) -> Term:
    """What an operand holds now."""
    match operand:
        case Value():
            site.reads.append(operand)
            return source_of(site, operand).read(site)
        case SSAValue():
            return site.cursor.require_visible(_folded(operand))
        case bool():
            return operand
        case Integral():
            return int(operand)
        case Real():
            return float(operand)
        case slice():
            raise OpError("expected an offset, not slice; for a part use `window` or `view`")
        case NoValue():
            raise OpError("a value is needed here")
        case _:
            raise OpError(f"expected a value or a number, not {type(operand).__name__}")


def scalar_of(site: BuildSite, operand: object) -> Term:
    term = term_of(site, operand)
    if isinstance(term, SSAValue) and (is_shaped(term.type) or term.type == TOKEN):
        raise OpError(f"expected a scalar, not {term.type}")
    return term


def index_of(site: BuildSite, size: object) -> Index:
    if not isinstance(size, str):
        return site.index(scalar_of(site, size))
    if size not in site.body.symbols:
        raise OpError(f"no parameter has a size or a name '{size}'")
    return site.size(*site.body.symbols[size][0])


def wrap(site: BuildSite, datum: Datum) -> Value:
    datum = datum if isinstance(datum, Constant) else _folded(datum)
    return _class_for(datum)(site, Fixed(datum))


def variable_for(site: BuildSite, slot: Slot) -> Value:
    assert slot.type is not None
    return (Tensor if is_shaped(slot.type) else Scalar)(site, Variable(slot, slot.type))


def _class_for(datum: Datum) -> type[Value]:
    if isinstance(datum, Constant):
        return Scalar
    if is_shaped(datum.type):
        return Tensor if is_tensor(datum) else RawTensor
    return Token if datum.type == TOKEN else Scalar


def _folded(value: SSAValue) -> Datum:
    owner = value.owner
    if isinstance(owner, arith.ConstantOp) and isa(owner.value, IntegerAttr | FloatAttr):
        return Constant(convert_scalar(owner.value.value.data, value.type), value.type)
    return value


def on_scalars(site: BuildSite, symbol: str, a: Number, b: Number) -> Scalar:
    with site.statement() as cursor:
        apply = arithmetic.compare if symbol in arithmetic.PREDICATES else arithmetic.binary
        return Scalar(site, Fixed(apply(cursor, symbol, scalar_of(site, a), scalar_of(site, b))))


def element(
    site: BuildSite,
    array: object,
    offsets: Sequence[Size],
    after: Sequence[object] = (),
    name: str | None = None,
) -> Scalar:
    with site.statement(GetDataOp.name):
        source = array_of(site, array)
        dtype = Shaped.of(source).dtype
        type_ = dtype.mlir if dtype.is_float or dtype is DType.BOOL else INDEX
        indices = [[index_of(site, offset) for offset in offsets]]
        request = Request(offsets=indices, after=tokens_of(site, after), name=name)
        return Scalar(site, Fixed(site.tile_op(GetDataOp, [source], [type_], {}, request).result))


def array_of(site: BuildSite, operand: object, raw: bool = False) -> SSAValue:
    term = term_of(site, operand)
    if not isinstance(term, SSAValue) or not (is_memref(term) if raw else is_shaped(term.type)):
        raise OpError(f"expected a {'raw ' * raw}tensor, not {arithmetic.typed(term).type}")
    return term


def tokens_of(site: BuildSite, after: Sequence[object]) -> list[SSAValue]:
    terms = [term_of(site, token) for token in after if token is not NO_VALUE]
    tokens = [term for term in terms if isinstance(term, SSAValue) and term.type == TOKEN]
    if len(tokens) < len(terms):
        raise OpError("'after' takes tokens; ask an op for its own with token=True")
    return tokens


def passed(site: BuildSite, values: Sequence[object]) -> list[Term | None]:
    """What goes into a variable, or out of a region. None is no value."""
    terms = [None if value is NO_VALUE else term_of(site, value) for value in values]
    for term in terms:
        if isinstance(term, SSAValue) and (is_memref(term) or term.type == TOKEN):
            raise OpError(f"only tensors and scalars can be assigned or carried, not {term.type}")
    return terms
