"""Tasks on 2201 whose cube and vector cores pass tiles through rings in global memory."""

import numpy as np
import pytest

from support import parse, reference, show
from support.mixed import is_mixed
from support.rings import lagging
from support.running import compiled, simulated
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("rows", "keys", "options"),
    [
        (32, 128, {"lag": 0}),
        (64, 512, {"lag": 1}),
        (41, 450, {"lag": 2}),
        (23, 30, {"lag": 2}),
        (32, 400, {"lag": 1, "skip": 2}),
    ],
)
def test_a_pipeline_is_one_task_for_each_block_of_rows(rows, keys, options):
    text, inputs, expected = lagging(rows, keys, **options)
    module = compiled(text)
    assert is_mixed(module)
    close(simulated(module, *inputs)[0], expected)


def test_the_dump_after_each_pass_parses_runs_and_compiles_to_a_pipeline():
    text, inputs, expected = lagging(23, 100)
    module, last = parse(text), None
    for step in TileCompile().passes(module):
        step.apply(new_context(), module)
        if (dump := show(module)) != last:
            close(reference(parse(dump), *inputs)[0], expected)
            assert is_mixed(compiled(dump)), step.name
        last = dump
