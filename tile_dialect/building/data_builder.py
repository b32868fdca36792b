"""The part of the builder that makes tensors, scalars and variables, and assigns to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypeVar, Unpack, cast, overload

from xdsl.dialects import memref
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ..diagnostics import OpError
from ..hardware.units import Space
from ..ops.copy import CopyInOp, CopyOutOp
from ..ops.fused import FusedOp
from ..ops.generate import VecDupOp
from ..ops.kernel import YieldOp
from ..types.shaped import Shaped
from . import arithmetic
from .cursor import Constant, Slot
from .op_builder import Annotations, OpBuilder
from .sources import Fixed, Stored
from .spelling import (
    FORMAT,
    DTypeLike,
    element_type,
    format_named,
    identifier,
    scalar_type,
    space_named,
)
from .values import (
    NO_VALUE,
    NoValue,
    Number,
    Operand,
    RawTensor,
    Scalar,
    Size,
    Tensor,
    Token,
    Value,
    array_of,
    element,
    index_of,
    on_scalars,
    passed,
    scalar_of,
    source_of,
    variable_for,
)

V = TypeVar("V", Tensor, Scalar)


class DataBuilder(OpBuilder):
    # Tensors

    def raw_tensor(
        self,
        shape: Sequence[Size],
        dtype: DTypeLike,
        *,
        format: str | None = None,
        name: str | None = None,
    ) -> RawTensor:
        """New storage in global memory, not yet written."""
        with self._site.statement() as cursor:
            static, sizes = self._shape(shape)
            given = [size for size in sizes if not isinstance(size, int)]
            if not static or sum(size < 0 for size in static) != len(given):
                raise OpError("a raw tensor needs at least one axis, and a size for each")
            marks = {} if format is None else {FORMAT: StringAttr(format_named(format))}
            op = memref.AllocOp(given, (), Shaped(static, element_type(dtype)).memref())
            op.attributes.update(marks)
            return RawTensor(self._site, Fixed(cursor.insert(op, name).memref))

    def tensor(
        self,
        shape: Sequence[Size],
        dtype: DTypeLike,
        *,
        space: Space | str | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A fresh logical tensor: a variable that has no value yet."""
        with self._site.statement():
            static, sizes = self._shape(shape)
            shaped = Shaped(static, element_type(dtype), space_named(space))
            return cast(Tensor, self._declare(Slot(shaped.tensor(), sizes=sizes), name))

    def window(
        self,
        raw: RawTensor | SSAValue,
        offsets: Sequence[Size],
        shape: Sequence[Size],
        *,
        valid: Sequence[Size] = (),
        space: Space | str | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A logical tensor that lies in `raw`. Each use loads it, and `assign` stores it."""
        site = self._site
        with site.statement():
            storage, (static, sizes) = array_of(site, raw, raw=True), self._shape(shape)
            shaped = Shaped(static, Shaped.of(storage).dtype, space_named(space))
            stored = Stored(
                storage, self._indices(offsets), shaped, self._indices(valid) or sizes, name
            )
            stored.check()
            return Tensor(site, stored)

    def full(
        self,
        shape: Sequence[Size],
        value: Number,
        dtype: DTypeLike = "f32",
        *,
        valid: Sequence[Size] = (),
        space: Space | str | None = None,
        **annotations: Unpack[Annotations],
    ) -> Tensor:
        """A tensor with `value` in every element."""
        built = self.op(
            VecDupOp, value, shape=shape, dtype=dtype, space=space, valid=valid, **annotations
        )
        return built.result

    def load(
        self,
        raw: RawTensor | SSAValue,
        offsets: Sequence[Size] = (),
        shape: Sequence[Size] | None = None,
        *,
        valid: Sequence[Size] = (),
        space: Space | str | None = None,
        **annotations: Unpack[Annotations],
    ) -> Tensor:
        """What a window of `raw` holds now. It may have fewer axes: the first ones are dropped."""
        built = self.op(
            CopyInOp, raw, offsets=[offsets], shape=shape, space=space, valid=valid, **annotations
        )
        return built.result

    def store(
        self,
        value: Tensor | SSAValue,
        raw: RawTensor | SSAValue,
        offsets: Sequence[Size] = (),
        *,
        valid: Sequence[Size] = (),
        atomic_add: bool = False,
        token: bool = False,
        **annotations: Unpack[Annotations],
    ) -> Token | NoValue:
        """Writes the valid part of `value` into `raw`."""
        built = self.op(
            CopyOutOp,
            value,
            raw,
            offsets=[(), offsets],
            valid=valid,
            token=token,
            atomic_add=atomic_add or None,
            **annotations,
        )
        return built.token

    def fused(
        self,
        a: Tensor | SSAValue,
        b: Tensor | SSAValue,
        body: Callable[[Tensor, Tensor], Tensor],
        *,
        name: str | None = None,
    ) -> Tensor:
        """`tile.fused_op`: the elementwise ops that `body` builds on its two arguments, as one."""
        site = self._site
        with site.statement(FusedOp.name):
            inputs = [array_of(site, a), array_of(site, b)]
            block = Block(arg_types=[value.type for value in inputs])
            with site.building(InsertPoint.at_end(block), is_function=False) as inner:
                result = array_of(site, body(*(Tensor(site, Fixed(x)) for x in block.args)))
                inner.cursor.insert(YieldOp.get([result]))
            after, token = site.ordering((), token=False)
            op = FusedOp.get(inputs, [result.type, *token], after=after)
            op.add_region(Region(block))
            return Tensor(site, Fixed(site.insert(op, name).result))

    # Scalars

    def scalar(self, value: float, dtype: DTypeLike | None = None) -> Scalar:
        """A constant. By default a bool is an i1, an int an index and a float an f32."""
        with self._site.statement() as cursor:
            type_ = None if dtype is None else scalar_type(dtype)
            datum = arithmetic.typed(scalar_of(self._site, value), type_)
            return Scalar(self._site, Fixed(arithmetic.convert(cursor, datum, type_ or datum.type)))

    def symbol(self, name: str) -> Scalar:
        """The size of this name in the shapes of the parameters, or the parameter itself."""
        with self._site.statement():
            return Scalar(self._site, Fixed(arithmetic.typed(index_of(self._site, name))))

    def read(
        self,
        tensor: Tensor | RawTensor | SSAValue,
        offsets: Sequence[Size],
        **annotations: Unpack[Annotations],
    ) -> Scalar:
        """`tensor[offsets]`: one element. That of an integer type is read as an index."""
        marks = self.annotated(subgraph=annotations.get("subgraph"), label=annotations.get("label"))
        with self.located(annotations.get("location")), marks:
            after, name = annotations.get("after", ()), annotations.get("name")
            return element(self._site, tensor, offsets, after, name)

    def min(self, a: Number, b: Number, *more: Number) -> Scalar:
        """Of scalars. For tensors there is `minimum`."""
        least = partial(on_scalars, self._site, "min")
        return reduce(least, more, least(a, b))

    def max(self, a: Number, b: Number, *more: Number) -> Scalar:
        """Of scalars. For tensors there is `maximum`."""
        greatest = partial(on_scalars, self._site, "max")
        return reduce(greatest, more, greatest(a, b))

    def ceil_div(self, a: Number, b: Number) -> Scalar:
        return on_scalars(self._site, "ceil_div", a, b)

    def select(self, condition: Number, a: Number, b: Number) -> Scalar:
        """`a if condition else b`, of scalars."""
        with self._site.statement() as cursor:
            terms = [scalar_of(self._site, x) for x in (condition, a, b)]
            return Scalar(self._site, Fixed(arithmetic.select(cursor, *terms)))

    # Variables

    @overload
    def variable(self, initial: V, *, name: str | None = None) -> V: ...
    @overload
    def variable(self, initial: float, *, name: str | None = None) -> Scalar: ...
    @overload
    def variable(self, *, like: V, name: str | None = None) -> V: ...
    def variable(
        self,
        initial: Value | float | NoValue = NO_VALUE,
        *,
        like: Value | NoValue = NO_VALUE,
        name: str | None = None,
    ) -> Value:
        """A variable with an initial value, or with none and the type of `like`.

        Loops carry it and branches yield it as needed. A use reads the value that it has then.
        """
        with self._site.statement() as cursor:
            first, model = passed(self._site, (initial, like))
            if (term := first if model is None else model) is None:
                raise OpError("a variable needs an initial value, or one that it is like")
            datum = arithmetic.typed(term)
            slot = Slot(datum.type, like=None if isinstance(datum, Constant) else datum)
            variable = self._declare(slot, name)
            if first is not None:
                cursor.assign(slot, arithmetic.typed(first, slot.type))
            return variable

    def assign(
        self,
        target: Value | Sequence[Value],
        value: Operand | NoValue | Sequence[Operand | NoValue],
    ) -> None:
        """Gives variables or windows new values. Of several, all values are read first."""
        site = self._site
        targets = cast(Sequence[object], target if isinstance(target, Sequence) else [target])
        values: Sequence[object] = value if isinstance(value, Sequence) else [value]
        with site.statement():
            if len(targets) != len(values):
                raise OpError(f"expected {len(targets)} value(s), not {len(values)}")
            for receiver, term in zip(targets, passed(site, values)):
                if not isinstance(receiver, Value):
                    raise OpError(f"cannot assign to {type(receiver).__name__}")
                if term is not None:
                    source_of(site, receiver).write(site, term)

    def _declare(self, slot: Slot, name: str | None) -> Value:
        slot.name = identifier(name) if name else None
        return variable_for(self._site, self._site.cursor.declare(slot))
