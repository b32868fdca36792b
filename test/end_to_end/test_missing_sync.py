"""Deleting a flag or a barrier from compiled code is reported, unless it was not needed."""

import re

import pytest
from xdsl.dialects import func
from xdsl.interpreter import Interpreter

from support import EXAMPLES, parse, show
from support.running import compiled
from tilec.lowering import npu
from tilec.lowering.npu_interpreter import NpuFunctions
from tilec.tile_dialect.hardware import Pipe
from tilec.tile_dialect.interpreter import interpret
from tilec.tile_dialect.ops.call import CallOp
from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.shaped import Shaped
from tilec.tools.tile_run import main


def mutants(text):
    """The text without one flag of one leaf (all its sets and waits), or without one barrier."""
    lines = text.splitlines()
    victims, leaf = {}, 0
    for number, line in enumerate(lines):
        leaf += "func.func" in line
        if flag := re.search(r"npu\.(?:set|wait)_flag (<.*>)", line):
            victims.setdefault((leaf, flag[1]), set()).add(number)
        elif "npu.barrier" in line:
            victims[number] = {number}
    for numbers in victims.values():
        yield "\n".join(line for number, line in enumerate(lines) if number not in numbers)


class Traces(Interpreter.Listener):
    """The distinct sequences of npu ops that tasks execute."""

    def __init__(self):
        self.all = set()

    def will_interpret_op(self, op, args):
        if isinstance(op, CallOp):
            self.current = []
        elif isinstance(op, npu.Instruction | npu.SyncOp):
            self.current.append(op)
        elif isinstance(op, func.ReturnOp):
            self.all.add(tuple(self.current))


def on_chip_bytes(operands):
    for operand in operands:
        if isinstance(buffer := operand.memref.owner, npu.BufferOp):
            shaped = Shaped.of(operand.memref)
            yield shaped.space, buffer.address, buffer.address + shaped.storage_bytes


def conflict(a, b):
    def overlap(xs, ys):
        pairs = [(x, y) for x in on_chip_bytes(xs) for y in on_chip_bytes(ys)]
        return any(x[0] == y[0] and x[1] < y[2] and y[1] < x[2] for x, y in pairs)

    reads = [op.parts.ins for op in (a, b)]
    writes = [[*op.parts.outs, *op.parts.scratch] for op in (a, b)]
    return overlap(writes[0], [*reads[1], *writes[1]]) or overlap(reads[0], writes[1])


def unordered_conflicts(trace):
    """By brute force: every pair of conflicting instructions with no path from end to start."""
    edges, on_pipe, raised = {}, {}, {}
    for n, op in enumerate(trace):
        is_set = isinstance(op, npu.SetFlagOp)
        pipe = op.flag[0 if is_set else 1] if isinstance(op, npu.FlagOp) else op.pipe
        edges["start", n], edges["end", n] = [("end", n)], []
        for m in on_pipe.setdefault(pipe, []):
            if not isinstance(trace[m], npu.SetFlagOp):  # a set holds nothing back
                edges["end" if isinstance(trace[m], npu.SyncOp) else "start", m].append(
                    ("start", n)
                )
            if is_set or isinstance(op, npu.BarrierOp):
                edges["end", m].append(("start", n))
        on_pipe[pipe].append(n)
        if is_set:
            raised[op.flag] = n
        elif isinstance(op, npu.WaitFlagOp):
            edges["end", raised.pop(op.flag)].append(("start", n))
    instructions = [(n, op) for n, op in enumerate(trace) if isinstance(op, npu.Instruction)]
    for n, a in instructions:
        reached, pending = set(), [("end", n)]
        while pending:
            fresh = set(edges[pending.pop()]) - reached
            reached |= fresh
            pending += fresh
        for m, b in instructions:
            # The matmuls of these examples are all large enough to be ordered by their pipe.
            both_cube = a.pipe is Pipe.M and b.pipe is Pipe.M
            if m > n and ("start", m) not in reached and not both_cube and conflict(a, b):
                yield a, b


def races(text):
    module, traces = parse(text), Traces()
    function = entry_function(module)
    inputs = [Shaped.of(x).dtype.poisoned(Shaped.of(x).shape) for x in function.args]
    interpret(module, function, inputs, [NpuFunctions()], [traces])
    return any(next(unordered_conflicts(trace), None) for trace in traces.all)


@pytest.mark.parametrize("name", ["softmax", "linear_relu"])
def test_deleted_sync_is_reported_or_was_not_needed(name, tmp_path, capsys):
    text = show(compiled((EXAMPLES / f"{name}.mlir").read_text()))
    assert not races(text)
    path, codes = tmp_path / "mutant.mlir", []
    for mutant in mutants(text):
        path.write_text(mutant)
        codes.append(main([str(path), "--timing-only"]))
        assert codes[-1] == (3 if races(mutant) else 0)
        if codes[-1]:
            assert len(set(re.findall(r"mutant\.mlir:(\d+):", capsys.readouterr().err))) >= 2
    assert len(codes) >= 15
    assert codes.count(3) >= 0.9 * len(codes)
