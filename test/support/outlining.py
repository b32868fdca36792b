"""Small tile graphs for the tests of outlining, and ways to look at the result."""

import numpy as np
from xdsl.interpreter import Interpreter

from support import parse, reference, show
from tilec.lowering.context import new_context
from tilec.tile_dialect.interpreter.reference import interpret
from tilec.tile_dialect.ops.call import CallOp
from tilec.tile_dialect.program import entry_function, own_subgraph
from tilec.transforms.outline_subgraphs_to_func import OutlineSubgraphsToFunc

TYPES = """
!gm = memref<64x16xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>
!ints = memref<8xi32>
!int_tile = tensor<8xi32, #tile.space<ub>>
"""
CONSTANTS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 2, 4, 16, 32, 64))


def function(body, arguments="%x: !gm, %y: !gm", name="f"):
    return f"func.func @{name}({arguments}) {{\n{CONSTANTS}{body}\nfunc.return\n}}\n"


def program(*args, **kwargs):
    return TYPES + function(*args, **kwargs)


def attributes(subgraph, more=""):
    listed = [f"subgraph = {subgraph}"] * (subgraph is not None) + [more] * bool(more)
    return "{" + ", ".join(listed) + "}"


def load(result, source, row, subgraph=None, valid="", type_="!gm"):
    return (
        f"%{result} = tile.copy_in %{source}[{row}, 0] {valid} {attributes(subgraph)}"
        f" : ({type_}) -> !ub\n"
    )


def store(value, target, row, subgraph=None, valid="", type_="!gm"):
    return (
        f"tile.copy_out %{value}, %{target}[{row}, 0] {valid} {attributes(subgraph)}"
        f" : (!ub, {type_}) -> ()\n"
    )


def compute(result, opcode, operands, subgraph=None, more=""):
    names, types = ", ".join(f"%{n}" for n in operands), ", ".join("!ub" for _ in operands)
    return f"%{result} = tile.{opcode} {names} {attributes(subgraph, more)} : ({types}) -> !ub\n"


def move(subgraph, source, from_row, target, to_row, opcode="neg"):
    """A whole subgraph: 16 rows of `target` become `opcode` of 16 rows of `source`."""
    loaded, result = f"in{subgraph}", f"out{subgraph}"
    return (
        load(loaded, source, from_row, subgraph)
        + compute(result, opcode, [loaded], subgraph)
        + store(result, target, to_row, subgraph)
    )


def outline(text, **options):
    """The outlined module, printed and parsed again so that it is known to verify."""
    module = parse(text)
    OutlineSubgraphsToFunc(**options).apply(new_context(), module)
    return parse(show(module))


def calls(module):
    return [op for op in module.walk() if isinstance(op, CallOp)]


def callees(module):
    return {own_subgraph(call): call.callee for call in calls(module)}


def successors(module):
    return {
        own_subgraph(call): list(call.attributes["successors"].get_values())
        for call in calls(module)
    }


def matrices(count=2, shape=(64, 16)):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for _ in range(count)]


def assert_computes(module, inputs, *expected):
    outputs = reference(module, *inputs)
    assert len(outputs) == len(expected)
    for output, due in zip(outputs, expected):
        np.testing.assert_allclose(output, due, rtol=1e-6)


class _WindowLog(Interpreter.Listener):
    def __init__(self):
        self.tasks = []

    def will_interpret_op(self, op, args):
        if isinstance(op, CallOp):
            values = dict(zip(op.operands, args))
            self.tasks.append([_slices(window, args, values) for window in op.windows])


def _slices(window, args, values):
    shape = args[window.argument].shape
    starts = [values.get(at, at) for at in window.offsets] or [0] * len(shape)
    sizes = [values.get(size, size) for size in window.sizes] or shape
    spans = [(max(at, 0), min(at + n, end)) for at, n, end in zip(starts, sizes, shape)]
    return "writes" if window.writes else "reads", *spans


def declared_windows(module, *inputs):
    """For each task that runs: ("reads" or "writes", (start, end), ...), cut to the tensor."""
    log = _WindowLog()
    arguments = [x.copy() if hasattr(x, "copy") else x for x in inputs]
    interpret(module, entry_function(module), arguments, listeners=[log])
    return log.tasks


DIAMOND = program(
    move(0, "y", 48, "y", 0)
    + move(1, "y", 0, "y", 16)
    + move(2, "y", 0, "y", 32)
    + load("a", "y", 16, 3)
    + load("b", "y", 32, 3)
    + "%c = tile.add %a, %b {subgraph = 3} : (!ub, !ub) -> !ub\n"
    + store("c", "y", 48, 3)
)
