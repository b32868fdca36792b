"""What the user's function gets in place of arrays, and of integers known only at run time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import numpy as np

from ...tile_dialect.diagnostics import CompileError, Diagnostic, Note, Position
from ...tile_dialect.host.lazy import Array
from ..arrays import assignment, indexing
from ..arrays.conversion import as_size, as_tensor
from ..arrays.graph import Graph
from ..arrays.indexing import Slice, Subscript
from ..arrays.layout import broadcast_to
from ..arrays.sizes import Dynamic, Size
from ..arrays.tensor import BOOL, GraphArray, NumpyType, Refusal
from ..arrays.ufuncs import PREDICATES
from . import on_numpy
from .arguments import integer, operand
from .dispatch import FUNCTIONS, call_function, call_operator, call_ufunc
from .shape_functions import COPIES, VIEWS
from .tape import Recorded
from .trace import call, error, noted, tape, user_position
from .trees import flatten, map_leaves

_Method = Callable[..., Any]

UNKNOWN = "<traced"
"""How the text of a traced value starts."""

_CONTROL_FLOW = "use np.where, tl.cond, tl.fori_loop or tl.while_loop"
_MAKE_TRACED = "make the plain array a traced one, with tl.asarray, np.zeros_like or like=x"
_CONVERT = "to convert a traced array, use its .astype"

_GIVE_ARRAYS = {*VIEWS, *COPIES, "where", "tensordot"} - {"take", "flip"}
"""Where a result has no axes, the other functions give a scalar."""
_KEEP_SCALARS = {"reshape", "transpose", "squeeze", "astype"}


def _operator(symbol: str, ufunc: np.ufunc, order: int = 1) -> _Method:
    def method(*inputs: object) -> Any:
        with call(f"operator {symbol}") as graph:
            integers = all(isinstance(x, TracedInteger | int) for x in inputs)
            given = [
                x.size_in(graph) if integers and isinstance(x, TracedInteger) else x for x in inputs
            ]
            result = call_operator(graph, ufunc, described(graph, given[::order]))
            flags = all(
                x.is_bool if isinstance(x, TracedInteger) else type(x) is bool for x in inputs
            )
            is_bool = ufunc.__name__ in PREDICATES or (flags and symbol in "&|^")
            if is_bool and isinstance(result, Dynamic | int):
                y = bool(result) if isinstance(result, int) else TracedInteger(graph, result, True)
            else:
                y = traced(graph, result)
            return tape().record(y, on_numpy.operate, ufunc, *inputs[::order])

    return method


def _operators(symbol: str, ufunc: np.ufunc) -> tuple[_Method, _Method, _Method]:
    """The plain, the reflected and the in-place form."""
    plain = _operator(symbol, ufunc)

    def in_place(self: Traced, other: object) -> Any:
        result = plain(self, other)
        if not isinstance(self, TracedArray) or self.is_scalar:
            return result
        with call(f"operator {symbol}=") as graph:
            self.receive(graph, result)
        return self

    return plain, _operator(symbol, ufunc, -1), in_place


def needed_by_numpy(position: Position | None) -> CompileError:
    """It names no call, since NumPy does not say for which one it wants the values."""
    message = "NumPy needs values here that are not known until the kernel runs"
    indexing = f"to index or assign with a traced array, {_MAKE_TRACED}"
    return CompileError(Diagnostic(message, position, (Note(indexing), Note(_CONVERT))))


def _unknown(name: str, *advice: str, is_probed: bool = False) -> _Method:
    """NumPy tries a method that `is_probed`, and has another way if it fails."""

    def method(*args: object, **kwargs: object) -> NoReturn:
        message = "the value of x is not known until the kernel runs"
        failure = error(name, message, *advice)
        raise failure if is_probed else noted(failure)

    return method


class Traced(Recorded):
    """Takes every NumPy call that it is an argument of.

    Its `__class__` is the one that it stands for, which `isinstance` and `np.isscalar` go by.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._region, self.origin = graph.region, graph.origin

    def require_visible(self, graph: Graph) -> None:
        if not graph.is_open(self._region):
            raise Refusal(
                "this value was made in a loop, a branch or a function that has ended",
                "return it from there",
            )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        with call(f"np.{name}" if hasattr(np, ufunc.__name__) else name) as graph:
            out, *_ = kwargs.pop("out", (None,))
            result = call_ufunc(graph, ufunc, method, *described(graph, (inputs, kwargs)))
            y = tape().record(traced(graph, result), getattr(ufunc, method), *inputs, **kwargs)
            if out is None:
                return y
            if not isinstance(out, TracedArray):
                message = "a plain array cannot be changed by a traced one"
                advice = _MAKE_TRACED, "or write a = a + x for a += x"
                raise noted(error(f"in-place {name}", message, *advice))
            out.receive(graph, y)
            return out

    def __array_function__(
        self, function: _Method, types: object, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return _call(f"np.{name}", name, args, kwargs)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise noted(needed_by_numpy(user_position()))

    __bool__ = _unknown("bool(x)", _CONTROL_FLOW)
    __float__, __int__ = (
        _unknown("float(x)", "use NumPy's functions, not math's", _CONVERT),
        _unknown("int(x)", _CONVERT),
    )
    __index__ = _unknown(
        "x as a Python integer",
        "for range(x) use tl.fori_loop",
        "for np.arange(x) or np.zeros(x) pass like=array",
        "to slice a plain array, pass it through tl.asarray",
        is_probed=True,
    )
    item, tolist = _unknown("x.item()"), _unknown("x.tolist()")
    __contains__, __round__ = _unknown("value in x"), _unknown("round(x)", "use np.round")
    __divmod__ = __rdivmod__ = _operator("divmod", np.divmod)

    __add__, __radd__, __iadd__ = _operators("+", np.add)
    __sub__, __rsub__, __isub__ = _operators("-", np.subtract)
    __mul__, __rmul__, __imul__ = _operators("*", np.multiply)
    __matmul__, __rmatmul__, __imatmul__ = _operators("@", np.matmul)
    __truediv__, __rtruediv__, __itruediv__ = _operators("/", np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("//", np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators("%", np.remainder)
    __pow__, __rpow__, __ipow__ = _operators("**", np.power)
    __lshift__, __rlshift__, __ilshift__ = _operators("<<", np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(">>", np.right_shift)
    __and__, __rand__, __iand__ = _operators("&", np.bitwise_and)
    __or__, __ror__, __ior__ = _operators("|", np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators("^", np.bitwise_xor)
    __lt__, __le__ = _operator("<", np.less), _operator("<=", np.less_equal)
    __gt__, __ge__ = _operator(">", np.greater), _operator(">=", np.greater_equal)
    __eq__, __ne__ = _operator("==", np.equal), _operator("!=", np.not_equal)
    __neg__, __pos__ = _operator("-", np.negative), _operator("+", np.positive)
    __abs__, __invert__ = _operator("abs", np.absolute), _operator("~", np.invert)


class TracedInteger(Traced):
    """Stands for a Python `int` or `bool` that follows from dynamic sizes or loop indices."""

    def __init__(self, graph: Graph, size: Dynamic, is_bool: bool = False) -> None:
        super().__init__(graph)
        self._size, self.is_bool = size, is_bool

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return bool if self.is_bool else int

    def size_in(self, graph: Graph) -> Size:
        self.require_visible(graph)
        return self._size

    def __repr__(self) -> str:
        return f"{UNKNOWN} {self.__class__.__name__}>"


@dataclass(frozen=True)
class _View:
    """How an array that shares memory in NumPy follows from its base."""

    base: TracedArray
    keys: Sequence[Subscript] | None
    """None unless it was made by subscripts. Only then is it known where its elements lie."""


class TracedArray(Traced):
    """Stands for an array. A change in place gives it a new descriptor."""

    def __new__(cls, graph: Graph, tensor: GraphArray, *args: Any, **kwargs: Any) -> TracedArray:
        return object.__new__(cls if kwargs.get("is_array") or tensor.rank else _TracedScalar)

    def __init__(
        self,
        graph: Graph,
        tensor: GraphArray,
        view: _View | None = None,
        *,
        is_input: bool = False,
        is_array: bool = False,
        source: Array | None = None,
    ) -> None:
        """`is_array` says that it is one even without axes. `source` is its plain array."""
        super().__init__(graph)
        self.is_scalar = type(self) is _TracedScalar
        """A NumPy scalar never changes, has no views, and as an index counts as an integer."""
        self._tensor, self._view = tensor, view
        self._is_input = is_input or source is not None
        self._source = None if source is None else (source, source.tobytes())
        self._root: TracedArray = self if view is None else view.base._root
        self._version: int = 0 if view is None else self._root._version
        """How often its root had changed when its descriptor was made."""

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return float if self._tensor.weak else self.dtype.type if self.is_scalar else np.ndarray

    def tensor_in(self, graph: Graph) -> GraphArray:
        self.require_visible(graph)
        if (source := self._root._source) is not None and source[0].tobytes() != source[1]:
            raise Refusal(
                "this is a view of a plain array that has since been changed in place",
                "copy the view, or make it after the change",
            )
        if self._view is None or self._version == self._root._version:
            return self._tensor
        if self._view.keys is None:
            raise Refusal(
                "this may be a view of an array that has since been changed in place",
                "copy the view, or make it after the change",
            )
        return indexing.subscript(graph, self._view.base.tensor_in(graph), self._view.keys)

    def receive(self, graph: Graph, given: TracedArray) -> None:
        """Takes the result of a ufunc, as its `out`."""
        own, result = self.tensor_in(graph), given.tensor_in(graph)
        tape().record(self, on_numpy.receive, self, given)
        if not np.can_cast(result.dtype, own.dtype, "same_kind"):
            raise Refusal(f"a result of {result.dtype.name} cannot go into {own.dtype.name}")
        self._become(graph, broadcast_to(graph, as_tensor(graph, result, own.dtype), own.shape))

    def _become(self, graph: Graph, tensor: GraphArray) -> None:
        view, advice = self._view, "change a .copy() of it"
        if self._is_input:
            raise Refusal("an argument or a captured array cannot be changed in place", advice)
        if view is None:
            if self._region is not graph.region:
                raise Refusal(
                    "an array from outside a loop or branch cannot be changed in it", "carry it"
                )
            self._version += 1
        elif view.keys is None:
            raise Refusal("a reshaped or transposed view cannot be changed in place", advice)
        else:
            view.base._become(
                graph, assignment.assign(graph, view.base.tensor_in(graph), view.keys, tensor)
            )
            return
        self._tensor = tensor

    @property
    def shape(self) -> tuple[int | TracedInteger, ...]:
        return _call("x.shape", "shape", [self], {})

    @property
    def size(self) -> int | TracedInteger:
        return _call("x.size", "size", [self], {})

    @property
    def ndim(self) -> int:
        return self._tensor.rank

    @property
    def dtype(self) -> NumpyType:
        return self._tensor.dtype

    @property
    def T(self) -> TracedArray:
        return _call("x.T", "transpose", [self], {})

    @property
    def mT(self) -> TracedArray:
        return _call("x.mT", "matrix_transpose", [self], {})

    def reshape(self, *shape: object, **kwargs: object) -> TracedArray:
        return _call("x.reshape", "reshape", [self, shape[0] if len(shape) == 1 else shape], kwargs)

    def transpose(self, *axes: object) -> TracedArray:
        return _call(
            "x.transpose", "transpose", [self, axes[0] if len(axes) == 1 else axes or None], {}
        )

    def flatten(self, order: str = "C") -> TracedArray:
        return self.ravel(order).copy()

    def sort(self, *args: object, **kwargs: object) -> None:
        self[...] = _call("x.sort", "sort", [self, *args], kwargs)

    def fill(self, value: object) -> None:
        self[...] = value

    def __getattr__(self, name: str) -> _Method:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute '{name}'")
        if name not in FUNCTIONS:
            raise noted(error(f"x.{name}", "this attribute cannot be traced"))

        def method(*args: object, **kwargs: object) -> Any:
            return _call(f"x.{name}", name, [self, *args], kwargs)

        return method

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise noted(error(f"x.{name} = value", "an attribute cannot be set while tracing"))
        super().__setattr__(name, value)

    def __copy__(self) -> TracedArray:
        return self.copy()

    def __deepcopy__(self, memo: object) -> TracedArray:
        return self.copy()

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array without axes has no length")
        if not isinstance(length := self._tensor.shape[0], int):
            advice = "use x.shape[0], and tl.fori_loop"
            raise noted(error("len(x)", "the first axis is dynamic", advice))
        return length

    def __iter__(self) -> Iterator[TracedArray]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: object) -> TracedArray:
        with call("x[...]") as graph:
            keys = _subscripts(graph, key)
            y = indexing.subscript(graph, self.tensor_in(graph), keys)
            is_array = y.rank > 0 or any(entry is ... for entry in keys)
            is_view = is_array and indexing.is_basic(keys) and not self.is_scalar
            is_view &= not any(isinstance(entry, np.ndarray) for entry in _entries(key))
            part = TracedArray(graph, y, _View(self, keys) if is_view else None, is_array=is_array)
            return tape().record(part, on_numpy.subscript, self, key)

    def __setitem__(self, key: object, value: object) -> None:
        with call("x[...] = value") as graph:
            keys, new = _subscripts(graph, key), operand(graph, described(graph, value))
            self._become(graph, assignment.assign(graph, self.tensor_in(graph), keys, new))
            tape().record(None, operator.setitem, self, key, value)

    def __repr__(self) -> str:
        return f"{UNKNOWN} {self.dtype.name} of shape {self._tensor.shape}>"


class _TracedScalar(TracedArray):
    """Is no container, whether that is asked of `collections.abc` or with `hasattr`."""

    __len__ = __iter__ = __contains__ = cast(Any, None)

    def __getattribute__(self, name: str) -> Any:
        if name in ("__len__", "__iter__", "__contains__"):
            raise AttributeError(name)
        return super().__getattribute__(name)


def _subscripts(graph: Graph, key: Any) -> list[Subscript]:
    def subscript(entry: Any) -> Subscript:
        if entry is None or entry is ...:
            return entry
        if not isinstance(entry, slice):
            return operand(graph, described(graph, entry))
        given = cast("slice[Any, Any, Any]", entry)
        *ends, step = described(graph, (given.start, given.stop, given.step))
        start, stop = (None if end is None else as_size(graph, end) for end in ends)
        return Slice(start, stop, 1 if step is None else integer(step))

    return list(map(subscript, _entries(key)))


def _entries(key: object) -> Sequence[object]:
    return cast(Any, key) if isinstance(key, tuple) else [key]


def _call(label: str, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    with call(label) as graph:
        result = call_function(graph, name, *described(graph, (args, kwargs)))
        only_reorders = name == "einsum" and len(args) == 2
        may_share = name in VIEWS or only_reorders or kwargs.get("copy") is False
        bases = [x for x in flatten((args, kwargs))[1] if isinstance(x, TracedArray)]
        may_share |= name == "diff" and any(result is x.tensor_in(graph) for x in bases)
        of_scalar = bool(bases) and bases[0].is_scalar
        keeps_scalars = name in _KEEP_SCALARS or label == "x.copy"
        is_array = name in _GIVE_ARRAYS and not (of_scalar and keeps_scalars)
        if may_share and name == "broadcast_arrays":
            pairs = zip(cast(Sequence[GraphArray], result), args)
            y = tuple(traced(graph, x, _base_of(graph, x, given)) for x, given in pairs)
        elif name == "asarray" and not bases:
            y = traced(
                graph, result, _base_of(graph, cast(GraphArray, result), args[0]), is_array=True
            )
        else:
            base = bases[0] if may_share and bases and not of_scalar else None
            y = traced(graph, result, base, is_array=is_array)
        return tape().record(y, on_numpy.function(name), *args, **kwargs)


def _base_of(graph: Graph, view: GraphArray, given: Any) -> TracedArray | None:
    """What `view` shares its memory with, if NumPy has made it from `given` without a copy."""
    if isinstance(given, TracedArray):
        return given
    is_shared = issubclass(type(given), np.ndarray) and given.dtype == view.dtype
    return TracedArray(graph, view, source=given) if is_shared else None


def described(graph: Graph, tree: object) -> Any:
    """`tree` with a descriptor for each traced value, and an array for each NumPy scalar."""

    def describe(x: Any) -> object:
        if isinstance(x, TracedArray):
            return x.tensor_in(graph)
        if isinstance(x, TracedInteger):
            return as_tensor(graph, x.size_in(graph), BOOL) if x.is_bool else x.size_in(graph)
        if isinstance(x, np.ma.MaskedArray | np.matrix):
            raise Refusal("masked arrays and np.matrix cannot be traced")
        return np.asarray(cast(Any, x)) if isinstance(x, np.generic) else x

    return map_leaves(describe, tree)


def traced(
    graph: Graph, tree: object, base: TracedArray | None = None, *, is_array: bool = False
) -> Any:
    """The reverse of `described`. With a `base`, the arrays may be views of it."""

    def stand_in(x: object) -> object:
        if isinstance(x, GraphArray):
            view = None if base is None else _View(base, None)
            return TracedArray(graph, x, view, is_array=is_array)
        return TracedInteger(graph, x) if isinstance(x, Dynamic) else x

    return map_leaves(stand_in, tree)
