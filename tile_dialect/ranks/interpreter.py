"""The reference interpreter for a group of ranks.

A rank's ops run in program order, but for those that follow a wait which is not met yet: by a
token, by a value, or by using the same elements of a memref. Those are put off until it is. The
root stops only where it needs a scalar from one of them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from xdsl.dialects import func, memref, tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import Interpreter, InterpreterFunctions, PythonValues
from xdsl.ir import Operation
from xdsl.traits import IsTerminator

from ..diagnostics import CompileError, OpError
from ..host.blas import single_threaded
from ..interpreter.budget import Budget
from ..interpreter.reference import (
    OpSemantics,
    call_entry,
    decoded,
    interpreter_functions,
    new_interpreter,
    resolve,
    results_from,
    with_token,
)
from ..ops import moe, shmem
from ..ops.base import TOKEN
from ..ops.call import BlockCallOp, CallOp
from ..ops.control import GetDataOp, NopOp
from ..ops.distributed import DistributedOp, GroupSizeOp, RankOp
from ..ops.opcode import OPCODES, Opcode
from ..program import Effects, functions, subgraph_of
from ..types.shaped import is_memref, is_tensor
from .lockstep import Job, Lockstep, Wait
from .memory_order import MemoryOrder
from .semantics import Use, act, waits
from .windows import shared_arguments

_DISTRIBUTED = [kind for kind in OPCODES.values() if issubclass(kind, DistributedOp)]
_QUERIES = (GetDataOp, RankOp, GroupSizeOp, memref.DimOp, tensor.DimOp)
_SUBMITTED = (*OPCODES.values(), CallOp, BlockCallOp, *_QUERIES)


def interpret_ranks(
    module: ModuleOp,
    function: func.FuncOp,
    arguments: Sequence[Sequence[Any]],
    extensions: Sequence[InterpreterFunctions] = (),
    listeners: Sequence[Interpreter.Listener] = (),
) -> list[list[Any]]:
    """As `interpret`, with arguments and results for each rank. Also raises `DeadlockError`."""
    budget = Budget(arguments)
    lockstep, table = Lockstep(len(arguments), budget), functions(module)
    shared = {
        number: lockstep.windows.share(function, number, [own[number] for own in arguments])
        for number in shared_arguments(function, table)
    }
    worker, effects = _Worker(module, lockstep, extensions, listeners), Effects(table)
    results: list[PythonValues] = [() for _ in arguments]

    def run_root(rank: int) -> None:
        own = [shared[n].on(rank) if n in shared else x for n, x in enumerate(arguments[rank])]
        submit = _Rank(rank, lockstep, worker, effects).submit
        submitting = interpreter_functions(dict.fromkeys(_SUBMITTED, submit))()
        root = new_interpreter(module, budget, [submitting], map(_OnTerminators, listeners))
        results[rank] = call_entry(root, function, own)

    with single_threaded():
        lockstep.run([partial(run_root, rank) for rank in range(len(arguments))])
    for number, written in effects.of_function(function):
        for rank, own in enumerate(arguments if written and number in shared else ()):
            own[number][...] = shared[number].on(rank)
    return [results_from(map(_settled, own)) for own in results]


@dataclass(frozen=True)
class _OnTerminators(Interpreter.Listener):
    """The roots show a listener their control flow, and the worker shows it the rest."""

    listener: Interpreter.Listener

    def will_interpret_op(self, op: Operation, args: PythonValues) -> None:
        if op.has_trait(IsTerminator):
            self.listener.will_interpret_op(op, args)


@dataclass(eq=False, slots=True)
class _Promise:
    """A result of an op that has been put off."""

    job: Job
    results: list[Any]
    number: int


def _settled(value: Any) -> Any:
    return value.results[value.number] if isinstance(value, _Promise) else value


class _Worker:
    """Carries out one op at a time, for any rank."""

    def __init__(
        self,
        module: ModuleOp,
        lockstep: Lockstep,
        extensions: Sequence[InterpreterFunctions],
        listeners: Sequence[Interpreter.Listener],
    ) -> None:
        self._windows = lockstep.windows
        self._rank = 0
        self._waits: list[Iterator[Wait]] = []
        table: dict[type[Operation], OpSemantics] = {
            **dict.fromkeys(_DISTRIBUTED, self._run_distributed),
            shmem.BindTensorOp: self._bind,
            RankOp: lambda interpreter, op, args: (self._rank,),
            GroupSizeOp: lambda interpreter, op, args: (self._windows.size,),
        }
        own = [*extensions, interpreter_functions(table)()]
        self._interpreter = new_interpreter(module, self._windows.budget, own, listeners)

    def steps(
        self, rank: int, op: Operation, args: PythonValues, results: list[Any]
    ) -> Iterator[Wait]:
        """An op waits before it acts. The waits inside a task come when it has run."""
        args = tuple(map(_settled, args))
        try:
            if isinstance(op, moe.MoeOp):
                self._enter(rank, op, args)
                use = self._use(op, args)
                self._interpreter.pop_scope()
                yield from waits(use)
            self._enter(rank, op, args)
            results += self._interpreter.run_op(op, args)
            self._interpreter.pop_scope()
            pending, self._waits = self._waits, []
            for inner in pending:
                yield from inner
        except OpError as error:
            raise CompileError.at(op, f"{op.name}: {error}") from None

    def _enter(self, rank: int, op: Operation, args: PythonValues) -> None:
        self._rank = rank
        self._interpreter.push_scope()
        self._interpreter.set_values(dict(zip(op.operands, args)).items())

    def _use(self, op: DistributedOp, args: PythonValues) -> Use:
        interpreter = self._interpreter
        sig, parts = decoded(interpreter, op, lambda: (op.signature, op.parts))
        count = len(sig.inputs)
        if len(parts.inputs) > count:
            sig = sig.with_scalar(args[count])
        offsets = [resolve(interpreter, given) for given in parts.offsets[:count]]
        valid = resolve(interpreter, parts.valid)
        return Use(op, sig, args[:count], offsets, valid, self._rank, self._windows)

    def _run_distributed(self, _: Interpreter, op: DistributedOp, args: PythonValues) -> Any:
        use = self._use(op, args)
        if isinstance(op, shmem.ShmemWaitUntilOp):
            self._waits.append(waits(use))
        return with_token(op, act(use))

    def _bind(self, _: Interpreter, op: shmem.BindTensorOp, args: PythonValues) -> PythonValues:
        return with_token(op, [self._windows.bind(op, self._rank).on(self._rank)])


class _Rank:
    def __init__(self, rank: int, lockstep: Lockstep, worker: _Worker, effects: Effects) -> None:
        self._rank, self._lockstep, self._worker = rank, lockstep, worker
        self._order = MemoryOrder(lockstep.windows, effects, self._join)
        self._subgraphs: dict[int | None, list[Job]] = defaultdict(list)

    def submit(self, interpreter: Interpreter, op: Operation, args: PythonValues) -> PythonValues:
        after = [x.job for x in args if isinstance(x, _Promise)]
        for value, given in zip(op.operands, args):
            if is_memref(value) and isinstance(given, _Promise):
                self._lockstep.finish(given.job)
        args = tuple(_settled(x) if is_memref(value) else x for value, x in zip(op.operands, args))
        uses = self._order.uses(interpreter, op, args)
        after += self._order.predecessors(uses)
        members = self._subgraphs[subgraph := subgraph_of(op)]
        if isinstance(op, NopOp):
            # Its task's token will stand for its own.
            members[:] = self._join(members)
            after += members
        results: list[Any] = []
        steps = self._worker.steps(self._rank, op, args, results)
        job = self._lockstep.submit(self._rank, steps, after)
        if not all(is_tensor(x) or x.type == TOKEN or _is_filled(op) for x in op.results):
            self._lockstep.finish(job)
        if job.is_done:
            return tuple(results)
        self._order.put_off(job, uses)
        if subgraph is not None:
            members.append(job)
        return tuple(_Promise(job, results, n) for n in range(len(op.results)))

    def _join(self, jobs: Iterable[Job]) -> list[Job]:
        """At most one job, which follows all of these."""
        unfinished = [job for job in jobs if not job.is_done]
        if len(unfinished) < 2:
            return unfinished
        return [self._lockstep.submit(self._rank, iter(()), unfinished)]


def _is_filled(op: Operation) -> bool:
    """Whether a memref that it gives is new, and has values that it computes."""
    return isinstance(op, Opcode) and not op.is_alias and not isinstance(op, shmem.BindTensorOp)
