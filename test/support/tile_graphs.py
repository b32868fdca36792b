"""Runs the passes on tile graphs, and checks what each of them promises."""

import os
import subprocess
import sys

import numpy as np

from tilec.lowering.context import new_context
from tilec.lowering.passes import PASSES
from tilec.tile_dialect.chips import chip_of
from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.verifier import verify_runnable
from tilec.transforms.analysis.subgraphs import subgraphs_of

from . import parse, reference, show
from .running import compiled, simulated

GRAPH_PASSES = (
    "assign-memory-spaces",
    "partition-subgraphs",
    "adapt-subgraph-boundaries",
    "generate-moves",
    "simplify-tiles",
)


def applied(module, *names):
    for name in names:
        PASSES[name]()().apply(new_context(), module)
    return module


def subgraph_ops(module):
    """The names of the outermost ops of each subgraph, without their dialect, by id."""
    return {
        subgraph.id: [op.name.split(".")[1] for op in subgraph.ops]
        for subgraph in subgraphs_of(entry_function(module))
    }


def assert_same(outputs, expected, tolerance=0.0):
    assert len(outputs) == len(expected)
    for output, value in zip(outputs, expected):
        np.testing.assert_allclose(output, value, rtol=tolerance, atol=tolerance, equal_nan=False)


def check_each_pass(text, inputs, expected, passes=GRAPH_PASSES, tolerance=0.0):
    """Each pass gives a module that parses, verifies, has the values, and is left alone by it."""
    module = parse(text)
    assert_same(reference(module, *inputs), expected, tolerance)
    for name in passes:
        printed = show(applied(module, name))
        module = parse(printed)
        assert_same(reference(module, *inputs), expected, tolerance)
        assert show(applied(module, name)) == printed, f"{name} changes its own output"
    return module


def check_end_to_end(text, inputs, expected, tolerance=0.0):
    """As `check_each_pass`, and then on the simulator. Gives the graph that was outlined."""
    module = check_each_pass(text, inputs, expected, tolerance=tolerance)
    verify_runnable(module, chip_of(module))
    assert_same(simulated(compiled(text), *inputs), expected, tolerance)
    return module


def check_with_another_hash_seed(text, *passes):
    """A process in which strings hash differently prints the same module after the passes."""
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    tile_opt = [sys.executable, "-c", "from tilec.tools.opt.tile_opt import main; main()"]
    printed = subprocess.check_output(
        [*tile_opt, "-p", ",".join(passes)],
        input=text,
        env=os.environ | {"PYTHONHASHSEED": seed},
        text=True,
    )
    assert printed.strip() == show(applied(parse(text), *passes)).strip()
