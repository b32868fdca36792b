"""`jit`: traces a function once for each signature, compiles it, and simulates each call."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, update_wrapper
from types import MethodType
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, cast, overload

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...tile_dialect.chips import CHIPS
from ...tile_dialect.diagnostics import Position, suggestion
from ...tile_dialect.lazy import Array
from ..arrays.conversion import plain
from ..arrays.graph import Graph
from ..arrays.sizes import SIZE_BOUNDS, Dynamic
from ..arrays.tensor import FLOAT64, NumpyType, Refusal, Tensor, stored_type
from ..executable import Executable, Profile, compile
from ..target import require_arch
from .arguments import axes_of, tensor
from .captures import with_traceable_captures
from .trace import call, error, is_tracing, tracing, user_position
from .tracer import TracedArray, UnknownValueError, described, needed_by_numpy
from .trees import Structure, flatten

_P = ParamSpec("_P")
_R = TypeVar("_R")


@dataclass(frozen=True)
class _Options:
    arch: int
    dynamic: Mapping[str, int | Sequence[int]]
    demote_float64: bool | None
    vec_tile: Sequence[int]
    cube_tile: Sequence[int]


class _ArrayType(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """With -1 for a dynamic axis."""
    dtype: NumpyType
    is_array: bool
    """False for a NumPy scalar."""


class _Computed(NamedTuple):
    """A result that the kernel gives."""

    dtype: NumpyType
    is_scalar: bool

    def finished(self, array: Array) -> Any:
        array = array.astype(self.dtype, copy=False)
        return array[0] if self.is_scalar else array


@dataclass(frozen=True)
class _Program:
    """The function at one signature."""

    module: ModuleOp
    structure: Structure
    results: list[object]
    """The leaves of what it returns: each `_Computed`, or a Python value that never changes."""
    options: _Options

    @cached_property
    def executable(self) -> Executable:
        return compile(
            self.module, vec_tile=self.options.vec_tile, cube_tile=self.options.cube_tile
        )

    def __call__(self, inputs: Sequence[Array]) -> Any:
        given = self.executable(*inputs)
        outputs = iter(flatten(given)[1])
        return self.structure.filled(
            leaf.finished(next(outputs)) if isinstance(leaf, _Computed) else leaf
            for leaf in self.results
        )


class Jitted(Generic[_P, _R]):
    """A NumPy function that runs as a kernel. `__wrapped__` is the function itself."""

    __wrapped__: Callable[_P, _R]

    def __init__(self, function: Callable[_P, _R], options: _Options) -> None:
        update_wrapper(self, function, updated=())
        self._options, self._signature = options, inspect.signature(function)
        self._name: str = getattr(function, "__name__", "kernel")
        self._programs: dict[Hashable, _Program] = {}
        for name in options.dynamic:
            if name not in (known := self._signature.parameters):
                raise error(
                    "tl.jit", f"{self._name} has no parameter '{name}'{suggestion(name, known)}"
                )

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if is_tracing():
            return self.__wrapped__(*args, **kwargs)
        program, inputs = self._select(args, kwargs)
        return program(inputs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def lower(self, *args: _P.args, **kwargs: _P.kwargs) -> ModuleOp:
        """The tensor graph for these arguments. It holds the values of the captured arrays."""
        return self._select(args, kwargs)[0].module.clone()

    def profile(self, *args: _P.args, **kwargs: _P.kwargs) -> Profile:
        """Simulates a call for its figures."""
        program, inputs = self._select(args, kwargs)
        return program.executable.profile(*inputs)

    def _select(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[_Program, list[Array]]:
        bound = self._signature.bind(*args, **kwargs)
        # The defaults of NumPy's own functions stand for arguments that are left out.
        if type(self.__wrapped__).__module__ != np.__name__:
            bound.apply_defaults()
        structure, _ = flatten(dict(bound.arguments))
        leaves, inputs = list[object](), list[Array]()
        for name, argument in bound.arguments.items():
            for leaf in flatten(argument)[1]:
                try:
                    leaves.append(self._type_of(name, leaf))
                except Refusal as refusal:
                    raise error(f"argument '{name}'", str(refusal), *refusal.advice) from None
                if isinstance(kind := leaves[-1], _ArrayType):
                    inputs.append(np.atleast_1d(stored_type(kind.dtype).nearest(np.asarray(leaf))))
        # Python's numbers compare equal across types and signs of zero, and NaN to nothing.
        key = structure, *((type(x), repr(x) if isinstance(x, float) else x) for x in leaves)
        if key not in self._programs:
            self._programs[key] = self._trace(bound, structure, leaves)
        return self._programs[key], inputs

    def _type_of(self, name: str, leaf: Any) -> object:
        """What the trace depends on: the type of an array, and anything else itself."""
        if isinstance(leaf, np.ma.MaskedArray | np.matrix):
            raise Refusal("masked arrays and np.matrix cannot be traced")
        if not isinstance(leaf, np.ndarray | np.generic):
            if not isinstance(leaf, Hashable) or hasattr(leaf.__class__, "__array__"):
                raise Refusal(
                    f"expected a NumPy array or a hashable value, not {type(leaf).__name__}"
                )
            if name in self._options.dynamic and leaf is not None:
                raise Refusal("only an array can have dynamic axes")
            return leaf
        array = cast(Array, leaf)
        dtype = array.dtype.newbyteorder("=")
        stored_type(dtype)  # refuses a type that the chip lacks
        if dtype == FLOAT64 and not self._options.demote_float64:
            advice = "pass it as .astype(np.float32), or give tl.jit demote_float64=True"
            raise Refusal("the chip has no float64", advice)
        if dtype == np.uint64:
            raise Refusal("the chip has no arithmetic on uint64", "pass it as .astype(np.int64)")
        axes = axes_of(self._options.dynamic.get(name, ()), array.ndim)
        if any(array.shape[axis] > SIZE_BOUNDS.high for axis in axes):
            raise Refusal(f"a dynamic axis may have at most {SIZE_BOUNDS.high} elements")
        shape = tuple(-1 if n in axes else size for n, size in enumerate(array.shape))
        return _ArrayType(name, shape, dtype, isinstance(leaf, np.ndarray))

    def _trace(
        self, bound: inspect.BoundArguments, structure: Structure, leaves: Sequence[object]
    ) -> _Program:
        demotion = _Demotion(self._options.demote_float64)
        # The function itself goes first, since a copy keeps its side effects to itself.
        with suppress(UnknownValueError):
            return self._trace_once(self.__wrapped__, demotion, bound, structure, leaves)
        copy = with_traceable_captures(self.__wrapped__)
        return self._trace_once(copy, demotion, bound, structure, leaves)

    def _trace_once(
        self,
        function: Callable[..., Any],
        demotion: _Demotion,
        bound: inspect.BoundArguments,
        structure: Structure,
        leaves: Sequence[object],
    ) -> _Program:
        code = getattr(inspect.unwrap(self.__wrapped__), "__code__", None)
        position = (
            user_position() if code is None else Position(code.co_filename, code.co_firstlineno, 1)
        )
        graph = Graph(CHIPS[self._options.arch], on_float64=demotion)
        with tracing(graph), call(self._name, position), graph.function(self._name):
            bound.arguments.update(structure.filled(_stand_in(graph, leaf) for leaf in leaves))
            returned = _called(function, bound)
            nesting, results = flatten(described(graph, returned))
            computed = {
                n: tensor(graph, results[n])
                for n, x in enumerate(results)
                if isinstance(x, Tensor | Dynamic | np.ndarray)
            }
            for n, x in enumerate(results):
                if n in computed:
                    results[n] = _Computed(computed[n].dtype, not computed[n].rank)
                elif not isinstance(x, int | float | str | None):
                    raise Refusal(
                        f"it returns a {type(x).__name__}",
                        "return arrays, in tuples, lists and dicts",
                    )
            graph.return_([plain(graph, x).value for x in computed.values()])
        return _Program(graph.finished(), nesting, results, self._options)


class _Method(Jitted[..., Any]):
    """A jitted method with its object. Python's own would not pass that to `lower` or `profile`."""

    def __init__(self, function: Jitted[..., Any], instance: object) -> None:
        update_wrapper(self, MethodType(function.__wrapped__, instance), updated=())
        self._function, self._instance = function, instance

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Method) and self.__wrapped__ == other.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def _select(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[_Program, list[Array]]:
        return self._function._select((self._instance, *args), kwargs)


@dataclass
class _Demotion:
    """What one trace does about arithmetic in float64."""

    allowed: bool | None

    def __call__(self) -> None:
        message = "NumPy computes this in float64, which the chip does not have"
        advice = (
            "it comes from a float64 array, a NumPy scalar such as np.sqrt(d), or integers that "
            "are divided or meet a float: use .astype(np.float32), or float() for a scalar"
        )
        if self.allowed is None:
            at = user_position()
            warning = f"{message}, so it is computed in f32; {advice}"
            warnings.warn_explicit(warning, RuntimeWarning, at.file, at.line)
            self.allowed = True
        elif not self.allowed:
            raise Refusal(message, advice)


def _called(function: Callable[..., Any], bound: inspect.BoundArguments) -> object:
    try:
        return function(*bound.args, **bound.kwargs)
    except ValueError as failure:
        # NumPy wraps the error when it stores a traced array in one element of a plain one.
        if isinstance(cause := failure.__cause__, UnknownValueError):
            raise needed_by_numpy(cause.diagnostics[0].position) from None
        raise


def _stand_in(graph: Graph, leaf: object) -> object:
    if not isinstance(leaf, _ArrayType):
        return leaf
    value = graph.parameter(leaf.name, leaf.shape or (1,), stored_type(leaf.dtype))
    layout = graph.sizes_of(value)
    x = Tensor.of(value, layout, layout if leaf.shape else ()).typed(leaf.dtype)
    return TracedArray(graph, x, is_input=True, is_array=leaf.is_array)


@overload
def jit(
    function: Callable[_P, _R],
    /,
    *,
    arch: int = ...,
    dynamic: Mapping[str, int | Sequence[int]] | None = ...,
    demote_float64: bool | None = ...,
    vec_tile: Sequence[int] = ...,
    cube_tile: Sequence[int] = ...,
) -> Jitted[_P, _R]: ...


@overload
def jit(
    *,
    arch: int = ...,
    dynamic: Mapping[str, int | Sequence[int]] | None = ...,
    demote_float64: bool | None = ...,
    vec_tile: Sequence[int] = ...,
    cube_tile: Sequence[int] = ...,
) -> Callable[[Callable[_P, _R]], Jitted[_P, _R]]: ...


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    arch: int = 2201,
    dynamic: Mapping[str, int | Sequence[int]] | None = None,
    demote_float64: bool | None = None,
    vec_tile: Sequence[int] = (),
    cube_tile: Sequence[int] = (),
) -> Any:
    """Makes a NumPy function run as a kernel on the simulator.

    `dynamic` names, for each parameter, the axes whose size may change without compiling again.
    `demote_float64` says whether to compute in f32 what NumPy computes in float64. By default that
    is done with a warning, and float64 arguments are refused.
    The other options are those of `tile-run`.
    """
    require_arch(arch)
    options = _Options(arch, dict(dynamic or {}), demote_float64, vec_tile, cube_tile)
    return partial(Jitted, options=options) if function is None else Jitted(function, options)
