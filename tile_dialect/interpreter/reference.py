"""The reference interpreter: runs a function at any `tile` level, in program order, on NumPy.

A memref is an array that is written in place, a tensor is a `Tile` that never changes, and a
scalar is a Python number.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

from xdsl.dialects import cf, func, memref, scf, tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import (
    Interpreter,
    InterpreterFunctions,
    PythonValues,
    ReturnedValues,
    impl,
    impl_callable,
    impl_terminator,
    register_impls,
)
from xdsl.ir import Operation

from ..diagnostics import CompileError, OpError, format_shape
from ..host.blas import single_threaded
from ..host.lazy import Array, np
from ..host.limits import too_deep
from ..ops.call import BlockCallOp, CallOp
from ..ops.control import GetDataOp, NopOp
from ..ops.distributed import DistributedOp, GroupSizeOp, RankOp
from ..ops.fused import FusedOp
from ..ops.kernel import KernelOp
from ..ops.opcode import OPCODES, Opcode, Placement, Signature
from ..ops.view import ReinterpretOp
from ..program import callee_of, functions
from ..types.indices import IndexMath, Indices, Window
from ..types.recast import Memory, Recast, on_arrays, reinterpreted
from ..types.scalars import SCALAR_OPS, scalar_function
from ..types.shaped import Shape, Shaped, is_tensor
from .budget import Budget
from .op_steps import temporary_bytes

OpSemantics = Callable[[Interpreter, Any, PythonValues], PythonValues]

_MATH = IndexMath()


class Tile(NamedTuple):
    data: Array
    valid: Shape


class Executor(Interpreter.Listener):
    """A listener that carries out each opcode in its place, at every level."""

    def execute(
        self,
        opcode: type[Opcode],
        sig: Signature,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
    ) -> None:
        raise NotImplementedError


def executing(
    interpreter: Interpreter, opcode: type[Opcode]
) -> Callable[[Signature, Sequence[Array], Sequence[Array]], None]:
    """The opcode's `execute`, or what an `Executor` puts in its place."""
    for listener in interpreter.listeners:
        if isinstance(listener, Executor):
            return partial(listener.execute, opcode)
    return opcode.execute


def interpret(
    module: ModuleOp,
    function: func.FuncOp,
    arguments: Sequence[Any],
    extensions: Iterable[InterpreterFunctions] = (),
    listeners: Iterable[Interpreter.Listener] = (),
) -> list[Any]:
    """The results of `function`, as arrays and numbers. Memref arguments are written in place.

    `extensions` give the semantics of other dialects' ops. Raises `CompileError` at the op that
    does something undefined.
    """
    interpreter = new_interpreter(module, Budget([arguments]), extensions, listeners)
    with single_threaded():
        return results_from(call_entry(interpreter, function, arguments))


def new_interpreter(
    module: ModuleOp,
    budget: Budget,
    extensions: Iterable[InterpreterFunctions],
    listeners: Iterable[Interpreter.Listener],
) -> Interpreter:
    interpreter = Interpreter(module, listeners=tuple(listeners))
    interpreter.set_data(_TileFunctions, "budget", budget)
    for own in (_Regions(), _TileFunctions(), *extensions):
        interpreter.register_implementations(own, override=True)
    return interpreter


def budget_of(interpreter: Interpreter) -> Budget:
    return interpreter.get_data(_TileFunctions, "budget", Budget)


def call_entry(
    interpreter: Interpreter, function: func.FuncOp, arguments: Sequence[Any]
) -> PythonValues:
    values = tuple(
        Tile(value, value.shape) if is_tensor(parameter) else value
        for parameter, value in zip(function.args, arguments, strict=True)
    )
    try:
        return _call(interpreter, function, values)
    except RecursionError:
        raise too_deep(function) from None


def _call(interpreter: Interpreter, function: func.FuncOp, args: PythonValues) -> PythonValues:
    budget_of(interpreter).enter(function)
    return interpreter.call_op(function, args)


def results_from(values: Iterable[Any]) -> list[Any]:
    return [np.asarray(x) if isinstance(x, Recast) else x for x in map(array_of, values)]


def interpreter_functions(table: dict[type[Operation], OpSemantics]) -> type[InterpreterFunctions]:
    """Interpreter functions from a table, so that one function can serve a whole family."""

    def method(semantics: OpSemantics) -> Any:
        def run(_: object, interpreter: Interpreter, op: Operation, args: PythonValues) -> Any:
            try:
                return semantics(interpreter, op, args)
            except OpError as error:
                raise CompileError.at(op, f"{op.name}: {error}") from None

        return run

    methods = {kind.name: impl(kind)(method(semantics)) for kind, semantics in table.items()}
    return register_impls(type("Functions", (InterpreterFunctions,), methods))


def resolve(interpreter: Interpreter, indices: Indices) -> Shape:
    return tuple(
        index if isinstance(index, int) else interpreter.get_values((index,))[0]
        for index in indices
    )


def window_of(array: Array, offsets: Shape, sizes: Shape) -> Array:
    """A view of a window. Raises `OpError` if it reaches outside; an empty one never does."""
    if min(sizes) < 0:
        raise OpError(f"a valid size is negative: {list(sizes)}")
    if 0 in sizes:
        return np.empty(sizes, array.dtype)
    if any(at < 0 or at + size > end for at, size, end in zip(offsets, sizes, array.shape)):
        raise OpError(
            f"the {format_shape(sizes)} elements at {list(offsets)} are out of bounds "
            f"for {format_shape(array.shape)}"
        )
    return array[tuple(slice(at, at + size) for at, size in zip(offsets, sizes))]


def _window(array: Array, window: Window) -> Array:
    return window_of(array, cast(Shape, window.offsets), cast(Shape, window.sizes))


def array_of(value: Any) -> Any:
    return value.data if isinstance(value, Tile) else value


def with_token(op: Operation, results: Sequence[Any]) -> PythonValues:
    """The values of all of an op's results, given those before its token."""
    return (*results, *[None] * (len(op.results) - len(results)))


def decoded(interpreter: Interpreter, op: Operation, make: Callable[[], Any]) -> Any:
    """What `make` gives for this op, made once however often the op runs."""
    cache: dict[Operation, Any] = interpreter.get_data(_TileFunctions, "decoded", dict)
    if op not in cache:
        cache[op] = make()
    return cache[op]


def _run_opcode(interpreter: Interpreter, op: Opcode, args: PythonValues) -> PythonValues:
    sig, parts = decoded(interpreter, op, lambda: (op.signature, op.parts))
    is_dynamic = any(x.space is None and not x.is_static for x in sig.inputs)
    inputs = args[: len(sig.inputs)]
    if len(parts.inputs) > len(inputs):
        sig = sig.with_scalar(args[len(inputs)])
    sig, arrays = op.addressed(sig, [array_of(value) for value in inputs])
    placement = Placement(
        tuple(
            x.valid if isinstance(x, Tile) and x.data is array else array.shape
            for x, array in zip(inputs, arrays)
        ),
        tuple(resolve(interpreter, offsets) for offsets in parts.offsets),
        resolve(interpreter, parts.valid),
    )
    if is_dynamic:
        for a, b in op.equal_sizes(sig, placement):
            if a != b:
                raise OpError(f"the sizes of its operands' '?' axes differ: {a} and {b}")
    footprint = op.footprint(sig, placement, _MATH)
    written = op.written_input
    reads = list(map(_window, (x for n, x in enumerate(arrays) if n != written), footprint.reads))
    if op.is_alias:
        return with_token(op, [_alias(op, sig, reads[0], cast(Shape, footprint.write.sizes))])
    if written is not None:
        outputs = [
            budget_of(interpreter).copy(op, arrays[written]) if sig.results else arrays[written]
        ]
    else:
        sizes = (cast(Shape, footprint.write_of(n).sizes) for n in range(len(sig.results)))
        outputs = [_unwritten(interpreter, op, *pair) for pair in zip(sig.results, sizes)]
    writes = [_window(output, footprint.write_of(n)) for n, output in enumerate(outputs)]
    temporaries = temporary_bytes(op, sig, (*reads, *writes))
    budget_of(interpreter).require_room(op, temporaries, "the temporaries of this op")
    on_arrays(executing(interpreter, type(op)), sig, reads, writes)
    valid = [cast(Shape, footprint.valid_of(n)) for n in range(len(sig.results))]
    return with_token(op, list(map(Tile, outputs, valid)))


def _unwritten(interpreter: Interpreter, op: Opcode, result: Shaped, written: Shape) -> Array:
    shape = tuple(size if size >= 0 else known for size, known in zip(result.shape, written))
    if min(shape) < 0:
        raise OpError("cannot be run with a '?' on this axis, or with a negative size")
    return budget_of(interpreter).unwritten(op, result.dtype, shape)


def _alias(op: Opcode, sig: Signature, source: Array, shape: Shape) -> Memory:
    if isinstance(op, ReinterpretOp):
        return reinterpreted(source, sig.inputs[0].dtype, sig.results[0].dtype, shape)
    return source[(0,) * (source.ndim - len(shape))]


def _run_get_data(interpreter: Interpreter, op: GetDataOp, args: PythonValues) -> PythonValues:
    offsets = resolve(interpreter, op.parts.offsets[0])
    element = np.asarray(window_of(array_of(args[0]), offsets, (1,) * len(offsets))).reshape(())
    is_float = Shaped.of(op.operands[0]).dtype.is_float
    return with_token(op, [float(element) if is_float else int(element)])


def _callee(interpreter: Interpreter, op: CallOp | func.CallOp) -> func.FuncOp:
    table = interpreter.get_data(_TileFunctions, "functions", lambda: functions(interpreter.module))
    if (name := callee_of(op)) not in table:
        raise OpError(f"the function '{name}' has no body")
    return table[name]


def _run_call(interpreter: Interpreter, op: func.CallOp, args: PythonValues) -> PythonValues:
    return _call(interpreter, _callee(interpreter, op), args)


def _run_task(interpreter: Interpreter, op: CallOp, args: PythonValues) -> PythonValues:
    leaf = _callee(interpreter, op)
    _call(interpreter, leaf, args[: len(leaf.args)])
    return with_token(op, [])


def _run_region(
    interpreter: Interpreter, op: FusedOp | KernelOp, args: PythonValues
) -> PythonValues:
    block = op.regions[0].block
    *body, last = block.ops
    interpreter.set_values(zip(block.args, args))
    for inner in body:
        results = interpreter.run_op(inner, interpreter.get_values(inner.operands))
        interpreter.set_values(zip(inner.results, results))
    return with_token(op, interpreter.get_values(last.operands))


def _run_scalar(interpreter: Interpreter, op: Operation, args: PythonValues) -> PythonValues:
    return (decoded(interpreter, op, lambda: scalar_function(op))(*args),)


def _run_if(interpreter: Interpreter, op: scf.IfOp, args: PythonValues) -> PythonValues:
    return interpreter.run_ssacfg_region(op.true_region if args[0] else op.false_region, ())


def _run_for(interpreter: Interpreter, op: scf.ForOp, args: PythonValues) -> PythonValues:
    start, end, step, *rest = args
    if step <= 0:
        raise OpError(f"the step must be positive, not {step}")
    carried = tuple(rest)
    for index in budget_of(interpreter).iterations(op, start, end, step):
        carried = interpreter.run_ssacfg_region(op.body, (index, *carried))
    return carried


def _run_while(interpreter: Interpreter, op: scf.WhileOp, args: PythonValues) -> PythonValues:
    for _ in budget_of(interpreter).open_iterations(op):
        tested = interpreter.run_ssacfg_region(op.before_region, args)
        goes_on, args = tested[0], tested[1:]
        if not goes_on:
            break
        args = interpreter.run_ssacfg_region(op.after_region, args)
    return args


def _run_alloc(interpreter: Interpreter, op: memref.AllocOp, args: PythonValues) -> PythonValues:
    shaped, given = Shaped.of(op.memref), iter(args)
    shape = tuple(size if size >= 0 else next(given) for size in shaped.shape)
    if min(shape, default=0) < 0:
        raise OpError(f"a size is negative: {list(shape)}")
    return (budget_of(interpreter).unwritten(op, shaped.dtype, shape),)


def _run_dim(interpreter: Interpreter, op: Operation, args: PythonValues) -> PythonValues:
    array, axis = array_of(args[0]), args[1]
    if not 0 <= axis < array.ndim:
        raise OpError(f"there is no axis {axis}")
    return (array.shape[axis],)


def _run_assert(interpreter: Interpreter, op: cf.AssertOp, args: PythonValues) -> PythonValues:
    if not args[0]:
        raise CompileError.at(op, op.msg.data)
    return ()


def _refuse(interpreter: Interpreter, op: Operation, args: PythonValues) -> PythonValues:
    raise OpError("runs only in a group of ranks")


def do_nothing(interpreter: Interpreter, op: Operation, args: PythonValues) -> PythonValues:
    return with_token(op, [])


_Exit = tuple[ReturnedValues, PythonValues]


@register_impls
class _Regions(InterpreterFunctions):
    """Ways into and out of a region. Importing `xdsl.interpreters` would double our start-up."""

    @impl_callable(func.FuncOp)
    def enter(self, interpreter: Interpreter, op: func.FuncOp, args: PythonValues) -> PythonValues:
        return interpreter.run_ssacfg_region(op.body, args)

    @impl_terminator(func.ReturnOp)
    def return_(self, interpreter: Interpreter, op: Operation, args: PythonValues) -> _Exit:
        return ReturnedValues(args), ()

    @impl_terminator(scf.YieldOp)
    def yield_(self, interpreter: Interpreter, op: Operation, args: PythonValues) -> _Exit:
        return ReturnedValues(args), ()

    @impl_terminator(scf.ConditionOp)
    def condition(self, interpreter: Interpreter, op: Operation, args: PythonValues) -> _Exit:
        return ReturnedValues(args), ()


_TileFunctions = interpreter_functions(
    {
        **dict.fromkeys(OPCODES.values(), _run_opcode),
        **dict.fromkeys(SCALAR_OPS, _run_scalar),
        **{opcode: do_nothing for opcode in OPCODES.values() if issubclass(opcode, NopOp)},
        **{opcode: _refuse for opcode in OPCODES.values() if issubclass(opcode, DistributedOp)},
        **dict.fromkeys((RankOp, GroupSizeOp), _refuse),
        FusedOp: _run_region,
        KernelOp: _run_region,
        GetDataOp: _run_get_data,
        CallOp: _run_task,
        BlockCallOp: _run_task,
        func.CallOp: _run_call,
        scf.IfOp: _run_if,
        scf.ForOp: _run_for,
        scf.WhileOp: _run_while,
        memref.AllocOp: _run_alloc,
        memref.DeallocOp: do_nothing,
        memref.DimOp: _run_dim,
        tensor.DimOp: _run_dim,
        cf.AssertOp: _run_assert,
        memref.CastOp: lambda interpreter, op, args: args,
    }
)
