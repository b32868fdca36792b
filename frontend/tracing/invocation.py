"""One call of a jitted function: its arguments become parameters, and its body runs once."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, cast
from warnings import catch_warnings

import numpy as np
from xdsl.ir import SSAValue

from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError, Position
from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.lazy import Array
from ..arrays.conversion import plain
from ..arrays.graph import Graph
from ..arrays.sizes import SIZE_BOUNDS, Dynamic
from ..arrays.tensor import FLOAT64, GraphArray, NumpyType, Refusal, stored_type
from ..driver.executable import has_values
from ..program.inputs import Absent
from .arguments import axes_of, tensor
from .captures import traceable_captures
from .float64 import Demotion, require_only_rounded
from .shapes_only import ShapeOnly, describes_array, for_timing, stands_for_weight
from .tape import Routine, Tape
from .trace import call, error, tracing, user_position
from .tracer import UNKNOWN, Traced, TracedArray, described, needed_by_numpy
from .trees import flatten


@dataclass(frozen=True)
class Options:
    chip: Chip
    dynamic: Mapping[str, int | Sequence[int]]
    demote_float64: bool | None


class _Computed(NamedTuple):
    """A result that the kernel gives."""

    dtype: NumpyType
    is_scalar: bool

    def finished(self, array: Array) -> Any:
        array = array.astype(self.dtype, copy=False)
        return array[0] if self.is_scalar else array


def name_of(function: object) -> str:
    return getattr(function, "__name__", "kernel")


class Invocation:
    """`module` is the graph of the call. One that `is_timed` reads no floats."""

    def __init__(
        self,
        function: Callable[..., Any],
        bound: inspect.BoundArguments,
        options: Options,
        warned: set[Position],
        *,
        is_timed: bool,
    ) -> None:
        code = getattr(inspect.unwrap(function), "__code__", None)
        self._position = (
            user_position() if code is None else Position(code.co_filename, code.co_firstlineno, 1)
        )
        self._name, self._options, self._is_timed = name_of(function), options, is_timed
        self._demotion = Demotion(options.demote_float64, warned)
        self._graph = graph = Graph(options.chip, on_float64=self._demotion)
        self._tape, self._routine = Tape(is_replayed=not is_timed), Routine()
        self._arrays: list[tuple[Any, TracedArray]] = []
        """The array or `ShapeOnly` for each of the first parameters, and its stand-in."""
        caller = user_position()
        with (
            tracing(graph, self._tape),
            call(self._name, self._position),
            graph.function(self._name, self._position),
        ):
            for name, argument in bound.arguments.items():
                try:
                    bound.arguments[name] = self._with_stand_ins(name, argument)
                except Refusal as refusal:
                    subject = f"argument '{name}'"
                    raise error(subject, str(refusal), *refusal.advice, position=caller) from None
            stand_ins = [x for _, x in self._arrays]
            self._return(
                self._tape.run(self._routine, lambda *_: self._run(function, bound), *stand_ins)
            )
        self.module = graph.finished()

    @property
    def inputs(self) -> list[Any]:
        """For the first parameters of `module`."""
        return [self._input(array, stored_type(x.dtype)) for array, x in self._arrays]

    def _input(self, array: Any, stored: DType) -> Array | Absent:
        if isinstance(array, ShapeOnly) or (self._is_timed and stored.is_float):
            return Absent(array.shape or (1,))
        array = np.atleast_1d(array)
        return array if array.dtype == stored.numpy and self._is_timed else stored.nearest(array)

    def returned(self, outputs: Sequence[Array]) -> Any:
        """What the function returns, given the outputs of its kernel."""
        rest = iter(outputs)
        leaves = [x.finished(next(rest)) if isinstance(x, _Computed) else x for x in self._results]
        has_python_floats = any(isinstance(x, float) for x in self._tape.values)
        if (self._demotion.position or has_python_floats) and not self._options.demote_float64:
            self._check(leaves)
        return self._nesting.filled(leaves)

    def _with_stand_ins(self, name: str, argument: object) -> object:
        if self._is_timed and describes_array(argument):  # it may be a named tuple
            return self._stand_in(name, argument)
        structure, leaves = flatten(argument)
        new = [self._stand_in(name, leaf) for leaf in leaves]
        return argument if all(map(operator.is_, new, leaves)) else structure.filled(new)

    def _stand_in(self, name: str, leaf: Any) -> object:
        """Only an array has one."""
        kind = cast(Any, type(leaf))
        if issubclass(kind, np.ma.MaskedArray | np.matrix):
            raise Refusal("masked arrays and np.matrix cannot be traced")
        if self._is_timed and describes_array(leaf):
            leaf = for_timing(leaf)
        elif not issubclass(kind, np.ndarray | np.generic):
            if hasattr(kind, "__array__"):
                advice = [".time() needs no values"] * (not has_values(leaf))
                raise Refusal(f"expected a NumPy array, not {kind.__name__}", *advice)
            if name in self._options.dynamic and leaf is not None:
                raise Refusal("only an array can have dynamic axes")
            return leaf
        dtype = leaf.dtype.newbyteorder("=")
        if dtype == FLOAT64 and not self._options.demote_float64:
            advice = "pass it as .astype(np.float32), or give tl.jit demote_float64=True"
            raise Refusal("the chip has no float64", advice)
        if dtype == np.uint64:
            raise Refusal("the chip has no arithmetic on uint64", "pass it as .astype(np.int64)")
        return self._parameter(name, leaf, self._options.dynamic.get(name, ()))

    def _weight(self, captured: object) -> TracedArray | None:
        """The stand-in of something that the function captures, if it needs one."""
        if self._is_timed and stands_for_weight(captured):
            with suppress(Refusal):  # the function may never use it
                return self._parameter("weight", for_timing(captured), ())
        return None

    def _parameter(self, name: str, array: Any, dynamic: object) -> TracedArray:
        graph, dtype = self._graph, array.dtype.newbyteorder("=")
        axes = axes_of(dynamic, len(array.shape))
        if any(array.shape[axis] > SIZE_BOUNDS.high for axis in axes):
            raise Refusal(f"a dynamic axis may have at most {SIZE_BOUNDS.high} elements")
        shape = tuple(-1 if n in axes else size for n, size in enumerate(array.shape))
        value = graph.parameter(name, shape or (1,), stored_type(dtype))
        layout = graph.sizes_of(value)
        x = GraphArray.of(value, layout, layout if shape else ()).typed(dtype)
        stand_in = TracedArray(graph, x, is_input=True, is_array=not isinstance(array, np.generic))
        self._arrays.append((array, stand_in))
        return stand_in

    def _run(self, function: Callable[..., Any], bound: inspect.BoundArguments) -> object:
        """Refuses the changes to arguments that the caller or the kernel would miss."""
        trees = {name: flatten(argument) for name, argument in bound.arguments.items()}
        contents = [] if self._is_timed else [array.tobytes() for array, _ in self._arrays]
        try:
            with traceable_captures([function, *bound.arguments.values()], self._weight):
                returned = function(*bound.args, **bound.kwargs)
        except ValueError as failure:
            # NumPy wraps the error when it stores a traced array in one element of a plain one.
            if isinstance(cause := failure.__cause__, CompileError):
                raise needed_by_numpy(cause.diagnostics[0].position) from None
            raise
        if any(array.tobytes() != old for (array, _), old in zip(self._arrays, contents)):
            raise Refusal("it changes an argument in place, under another name", "pass a copy")
        for name, (structure, leaves) in trees.items():
            now, new = flatten(bound.arguments[name])
            is_same = now == structure and all(map(operator.is_, new, leaves))
            if not is_same and any(isinstance(leaf, TracedArray) for leaf in leaves):
                raise Refusal(
                    f"it changes its argument '{name}', which holds arrays", "change a copy"
                )
        return returned

    def _return(self, returned: object) -> None:
        graph, outputs = self._graph, list[SSAValue]()
        self._nesting, self._results = flatten(described(graph, returned))
        for n, (x, given) in enumerate(zip(self._results, flatten(returned)[1], strict=True)):
            if isinstance(x, GraphArray | Dynamic | np.ndarray):
                # A reshape or a widening cast has made no op yet.
                with graph.made_for(given.origin if isinstance(given, Traced) else graph.origin):
                    outputs.append(plain(graph, y := tensor(graph, self._results[n])).value)
                self._results[n] = _Computed(y.dtype, not y.rank)
            elif isinstance(x, str) and UNKNOWN in x:
                raise Refusal(
                    "it returns the text of a value that is not known until the kernel runs"
                )
            elif not isinstance(x, int | float | str | None):
                raise Refusal(
                    f"it returns a {type(x).__name__}", "return arrays, in tuples, lists and dicts"
                )
        graph.return_(outputs)

    def _check(self, leaves: Sequence[object]) -> None:
        types = {x.dtype for x in self._tape.values if isinstance(x, TracedArray)}
        has_16_bits = not types.isdisjoint((DType.F16.numpy, DType.BF16.numpy))
        with np.errstate(all="ignore"), catch_warnings(action="ignore"):
            sizes = (np.abs(x.astype(np.float32)).max(initial=0) for x in self.inputs)
            scale = float(np.fmin(1, max(sizes, default=1)))

            @cache
            def replayed(*, in_f32: bool) -> list[object]:
                arrays = (array for array, _ in self._arrays)
                return flatten(self._routine.replayed({}, *arrays, in_f32=in_f32))[1]

            try:
                for n, (result, found) in enumerate(zip(self._results, leaves)):
                    if isinstance(result, _Computed):
                        due = replayed(in_f32=False)[n]
                        check = partial(require_only_rounded, due=due, scale=scale)
                        try:
                            check(np.asarray(found), is_coarse=has_16_bits)
                        except Refusal:
                            # It may be only the order of an f32 sum, and no fault of the demotion.
                            check(np.asarray(found), is_coarse=True)
                            check(np.asarray(replayed(in_f32=True)[n]), is_coarse=has_16_bits)
            except Refusal as refusal:
                position = self._demotion.position or self._position
                raise error(self._name, str(refusal), *refusal.advice, position=position) from None
