"""Seeded random graphs, through each pass and then through the simulator."""

import numpy as np
import pytest
from xdsl.dialects.builtin import IntegerAttr
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

from support import parse, reference, show
from support.random_tile_graphs import RandomGraph
from support.running import compiled, simulated
from support.tile_graphs import (
    GRAPH_PASSES,
    applied,
    assert_same,
    check_each_pass,
    check_with_another_hash_seed,
)
from tilec.lowering.context import new_context


def random_graph(seed):
    return RandomGraph(seed, steps=14, arch=(2201, 3510)[seed % 2])


@pytest.mark.parametrize("seed", range(5))
def test_each_pass_keeps_the_values(seed):
    graph = random_graph(seed)
    check_each_pass(graph.text, graph.inputs, graph.expected)


@pytest.mark.parametrize("seed", range(8, 22))
def test_the_compiled_graph_has_the_values_and_no_hazard(seed):
    graph = random_graph(seed)
    assert_same(simulated(compiled(graph.text), *graph.inputs), graph.expected)


@pytest.mark.parametrize("seed", range(28, 34))
def test_the_clean_ups_of_xdsl_keep_the_values_at_every_stage(seed):
    graph = random_graph(seed)
    module = parse(graph.text)
    for name in GRAPH_PASSES[:3]:
        applied(module, name)
        for clean_up in (CommonSubexpressionElimination, CanonicalizePass, DeadCodeElimination):
            clean_up().apply(new_context(), module)
            assert_same(reference(module, *graph.inputs), graph.expected)


def test_the_output_does_not_depend_on_the_hash_seed():
    check_with_another_hash_seed(RandomGraph(0, steps=60).text, *GRAPH_PASSES)


def with_some_ids(seed):
    """The ids that partitioning chose, each left on about half of its ops."""
    graph, random = random_graph(seed), np.random.default_rng(seed)
    module = applied(parse(graph.text), *GRAPH_PASSES[:2])
    for op in module.walk():
        if random.random() < 0.5:
            op.attributes.pop("subgraph", None)
    return graph, module


def with_an_id_for_each_op(seed):
    """Everything crosses, but for the sum in an accumulation."""
    graph = random_graph(seed)
    module = applied(parse(graph.text), GRAPH_PASSES[0])
    for number, op in enumerate(module.walk()):
        if op.name.startswith("tile."):
            op.attributes["subgraph"] = IntegerAttr(number, 64)
        if op.name == "tile.a_mulacc_b":
            op.operands[2].owner.attributes["subgraph"] = op.attributes["subgraph"]
    return graph, module


@pytest.mark.parametrize("seed", range(34, 40))
@pytest.mark.parametrize("make", [with_some_ids, with_an_id_for_each_op])
def test_graphs_with_given_ids(make, seed):
    graph, module = make(seed)
    assert_same(simulated(compiled(show(module)), *graph.inputs), graph.expected)
