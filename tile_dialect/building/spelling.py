"""The ways in which a caller may name an element type, a space, a format or a value."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, TypeAlias

from xdsl.dialects.builtin import IndexType, IntegerType, Signedness
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from ..diagnostics import OpError, suggestion
from ..dtypes import DType
from ..hardware.units import Space
from ..host.lazy import np
from ..registry import opcodes

if TYPE_CHECKING:
    import numpy

DTypeLike: TypeAlias = "DType | str | Attribute | numpy.dtype[Any] | type[Any]"
"""A `DType`, its MLIR name or type, or its NumPy name or type. A scalar may be an "index" too."""

FORMAT = "tile.format"
"""On a parameter or an allocation: how the device stores it. It changes no value or offset."""

_DTYPES = {str(dtype): dtype for dtype in DType}


def element_type(given: DTypeLike) -> DType:
    if isinstance(given, DType):
        return given
    if (name := str(given)) in _DTYPES:
        return _DTYPES[name]
    if isinstance(given, type):
        name = np.dtype(given).name
    for dtype in DType:
        if dtype.numpy.name == name:
            return dtype
    raise OpError(f"there is no element type '{name}'; the types are {', '.join(_DTYPES)}")


def scalar_type(given: DTypeLike) -> Attribute:
    if str(given) == "index":
        return IndexType()
    type_ = element_type(given).mlir
    if isa(type_, IntegerType) and type_.signedness.data is Signedness.UNSIGNED:
        raise OpError(f"a scalar cannot be {type_}; use index")
    return type_


def space_named(given: Space | str | None) -> Space | None:
    if given is not None and given not in tuple(Space):
        raise OpError(f"there is no space '{given}'; the spaces are {', '.join(Space)}")
    return None if given is None else Space(given)


def format_named(given: str) -> str:
    demanded = (name.upper() for info in opcodes() for names in info.formats for name in names)
    known = ("ND", "NZ", *demanded)
    if given.upper() not in known:
        raise OpError(f"there is no format '{given}'{suggestion(given.upper(), known)}")
    return given.upper()


def identifier(name: str) -> str:
    """`name` with whatever MLIR would not read replaced."""
    return re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
