"""`jit`: traces a function at each call, compiles each graph once, and simulates it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...tile_dialect.diagnostics import Position, suggestion
from ..driver.executable import Executable, Profile, compile
from ..program.target import Arch, resolve_chip
from .invocation import Invocation, Options, name_of
from .kernels import Kernels
from .trace import error, is_tracing
from .trees import flatten

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Jitted(Generic[_P, _R]):
    """A NumPy function that runs as a kernel. `__wrapped__` is the function itself."""

    __wrapped__: Callable[_P, _R]

    def __init__(
        self,
        function: Callable[_P, _R],
        options: Options,
        compiler: Callable[[ModuleOp], Executable],
    ) -> None:
        update_wrapper(self, function, updated=())
        self._options, self._signature = options, inspect.signature(function)
        self._kernels = Kernels(compiler)
        self._warned = set[Position]()
        for name in options.dynamic:
            if name not in (known := self._signature.parameters):
                fault = f"{name_of(function)} has no parameter '{name}'{suggestion(name, known)}"
                raise error("tl.jit", fault)

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if is_tracing():
            return self.__wrapped__(*args, **kwargs)
        invocation = self._traced(args, kwargs)
        executable, constants = self._kernels.of(invocation.module)
        return invocation.returned(flatten(executable(*invocation.inputs, *constants))[1])

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def lower(self, *args: _P.args, **kwargs: _P.kwargs) -> ModuleOp:
        """The tensor graph for these arguments. It holds the values of the captured arrays."""
        return self._traced(args, kwargs).module

    def profile(self, *args: _P.args, **kwargs: _P.kwargs) -> Profile:
        """Simulates a call for its figures."""
        invocation = self._traced(args, kwargs)
        executable, constants = self._kernels.of(invocation.module)
        return executable.profile(*invocation.inputs, *constants)

    def time(self, *args: Any, **kwargs: Any) -> Profile:
        """The figures of a call that computes no values. It reads only integers and bools.

        Anything with a `shape` and a `dtype` may stand for an array.
        """
        invocation = self._traced(args, kwargs, is_timed=True)
        executable, constants = self._kernels.of(invocation.module)
        return executable.time(*invocation.inputs, *constants)

    def _traced(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], *, is_timed: bool = False
    ) -> Invocation:
        bound = self._signature.bind(*args, **kwargs)
        # The defaults of NumPy's own functions stand for arguments that are left out.
        if type(self.__wrapped__).__module__ != np.__name__:
            bound.apply_defaults()
        return Invocation(self.__wrapped__, bound, self._options, self._warned, is_timed=is_timed)


class _Method(Jitted[..., Any]):
    """A jitted method with its object. Python's own would not pass that to `lower` or `time`."""

    def __init__(self, function: Jitted[..., Any], instance: object) -> None:
        update_wrapper(self, MethodType(function.__wrapped__, instance), updated=())
        self._function, self._instance = function, instance
        self._kernels = function._kernels

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Method) and self.__wrapped__ == other.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def _traced(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], *, is_timed: bool = False
    ) -> Invocation:
        return self._function._traced((self._instance, *args), kwargs, is_timed=is_timed)


@overload
def jit(
    function: Callable[_P, _R],
    /,
    *,
    arch: Arch = ...,
    dynamic: Mapping[str, int | Sequence[int]] | None = ...,
    demote_float64: bool | None = ...,
    vec_tile: Sequence[int] = ...,
    cube_tile: Sequence[int] = ...,
    excess_precision: bool = ...,
) -> Jitted[_P, _R]: ...


@overload
def jit(
    *,
    arch: Arch = ...,
    dynamic: Mapping[str, int | Sequence[int]] | None = ...,
    demote_float64: bool | None = ...,
    vec_tile: Sequence[int] = ...,
    cube_tile: Sequence[int] = ...,
    excess_precision: bool = ...,
) -> Callable[[Callable[_P, _R]], Jitted[_P, _R]]: ...


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    arch: Arch = 2201,
    dynamic: Mapping[str, int | Sequence[int]] | None = None,
    demote_float64: bool | None = None,
    vec_tile: Sequence[int] = (),
    cube_tile: Sequence[int] = (),
    excess_precision: bool = False,
) -> Any:
    """Makes a NumPy function run as a kernel on the simulator.

    `dynamic` names, for each parameter, the axes whose size may change without compiling again.
    `demote_float64` says whether to compute in f32 what NumPy computes in float64. By default that
    is done with a warning, a call is refused if it changes more than the rounding of the results,
    and so are float64 arguments.
    The other options are those of `tile-run`.
    """
    options = Options(resolve_chip(arch), dict(dynamic or {}), demote_float64)
    compiler = partial(
        compile, vec_tile=vec_tile, cube_tile=cube_tile, excess_precision=excess_precision
    )
    jitted: Any = partial(Jitted, options=options, compiler=compiler)
    return jitted if function is None else jitted(function)
