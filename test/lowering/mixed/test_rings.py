"""Tasks on 2201 whose cube and vector cores pass tiles through rings in global memory."""

import json
from collections import defaultdict

import numpy as np
import pytest

from support import parse, reference, show
from support.exporting import exported
from support.mixed import hazards_without, is_mixed
from support.rings import lagging, wide_blocks
from support.running import compiled, profiled, simulated
from tilec.lowering import npu
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.simulator.simulate import simulate
from tilec.simulator.state.hazard import HazardKind
from tilec.tile_dialect.chips import CHIP_2201
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.hardware.units import Core, Pipe
from tilec.tile_dialect.program import entry_function
from tilec.transforms.analysis.subgraphs import subgraphs_of
from tilec.transforms.check_aic_aiv_split import CheckAicAivSplit
from tilec.transforms.split_mixed_subgraphs import SplitMixedSubgraphs

KEYS = "arith.constant 128 : index"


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


def flags(module, *pipes):
    """Those between cores that are set on one of these pipes, by id."""
    found = defaultdict(list)
    for op in module.walk():
        if isinstance(op, npu.CrossFlagOp) and op.flag.source_pipe in pipes:
            found[op.flag.event].append(op)
    return found


def test_without_the_flag_that_says_ready_each_ring_has_a_race():
    text, inputs, _ = lagging(32, 256)
    module = compiled(text)
    ready = flags(module, Pipe.FIX, Pipe.MTE3)
    assert len(ready) == 3
    for ops in ready.values():
        assert HazardKind.RACE in hazards_without(module, ops, *inputs)


def test_without_the_flag_that_says_free_a_sender_overruns_its_ring_and_its_counter():
    text, inputs, _ = wide_blocks(32, 20)
    module = compiled(text)
    (free,) = flags(module, Pipe.MTE2).values()
    assert hazards_without(module, free, *inputs) == {HazardKind.RACE, HazardKind.COUNTER_OVERFLOW}


@pytest.mark.parametrize("rows", [32, 21, 9])
def test_several_products_are_narrowed_into_one_message_by_one_store_each(rows):
    text, inputs, expected = wide_blocks(rows, 5)
    module = compiled(text)
    np.testing.assert_array_equal(simulated(module, *inputs)[0], expected)
    assert "TSTORE" in exported(module, "pto-cpp")  # which takes l0c only whole


def test_rings_share_flags_once_there_are_more_than_four():
    text, inputs, expected = wide_blocks(32, 4, loops=6)
    module = compiled(text)
    np.testing.assert_array_equal(simulated(module, *inputs)[0], expected)
    assert len(flags(module, Pipe.FIX)) == 4


def test_cores_that_meet_in_another_tensor_take_turns():
    text, (a, b, y), expected = wide_blocks(32, 3)
    # The vector cores overwrite columns of b that the cube core has yet to load.
    store = "tile.copy_out %n{0}, %b[{1}, %next] : (!half, !b) -> ()\n"
    stores = "%next = arith.minsi %after, %last : index\n"
    stores += store.format(0, 0) + store.format(1, 16)
    module = compiled(text := text.replace("// stores", stores))
    due = reference(parse(text), a, b, y)
    assert not np.array_equal(due[-1], expected)
    for actual, wanted in zip(simulated(module, a, b, y), due, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("// fill", "%early = tile.neg %so_far0 : (!half) -> !half", "not complete"),
        ("ub_alloc valid [16, 64]", "vec_dup {scalar = 0.0}", "more than messages"),
        (
            "%n1 = tile.neg %full#1 : (!half)",
            "%n1 = tile.add %n0, %full#1 : (!half, !half)",
            "both",
        ),
        ("} {subgraph = 0}", "}", "no subgraph id"),
    ],
)
def test_a_subgraph_that_breaks_a_rule_is_refused_with_the_reason(old, new, reason):
    with pytest.raises(CompileError, match=f"through rings: .*{reason}"):
        compiled(wide_blocks(32, 2)[0].replace(old, new))


def test_without_ring_2201_still_lacks_the_copies():
    with pytest.raises(CompileError, match="2201"):
        compiled(wide_blocks(32, 2)[0].replace("ring, ", ""))


def test_rings_belong_to_the_cores_so_more_tasks_need_no_more_workspace():
    reports = []
    for blocks in (1, 50):
        text, inputs, _ = lagging(32 * blocks, 128)
        module = compiled(text)
        run = simulate(module, entry_function(module), inputs, CHIP_2201, values=False)
        assert (run.hazards, run.report.tasks) == ([], blocks)
        reports.append(run.report)
    # With a lag of 1, scores and weights have 4 slots, and the partial results 3.
    rings = 4 * 32 * 64 * 4 + 4 * 32 * 64 * 2 + 3 * 32 * 32 * 4
    assert [x.workspace_bytes for x in reports] == [24 * rings] * 2
    assert reports[1].cores_used == {"AIC": 24, "AIV": 48}


def test_a_lag_lets_the_cores_overlap_and_timing_alone_finds_the_same_cycles():
    cycles = []
    for lag in (0, 2):
        text, inputs, _ = lagging(32, 1024, lag=lag)
        module = compiled(text)
        cycles.append(profiled(module, *inputs)[1].cycles)
        timed = simulate(module, entry_function(module), inputs, CHIP_2201, values=False)
        assert timed.report.cycles == cycles[-1]
    assert cycles[1] < 0.8 * cycles[0]


def test_each_subgraph_has_one_kind_of_core():
    module = parse(lagging(32, 128)[0])
    SplitMixedSubgraphs().apply(new_context(), module)
    CheckAicAivSplit().apply(new_context(), module)
    kinds = [
        {op.core(op.signature) for op in subgraph.walk()} - {None}
        for subgraph in subgraphs_of(entry_function(module))
    ]
    assert sorted(kinds, key=min) == [{Core.AIC}, {Core.AIV}]


@pytest.fixture(scope="module")
def exportable():
    text = lagging(56, 128)[0].replace("tile.tanh", "tile.exp")
    return compiled(text.replace("tile.get_data %length[0] : (memref<1xi32>) -> index", KEYS))


def test_the_cpp_has_the_flags_of_2201_and_hivm_refuses(exportable):
    module = exportable
    cube, first, second = exported(module, "pto-cpp").split("#if defined(__DAV_")[1:]
    assert "intra_block" not in cube + first + second
    event, ops = flags(module, Pipe.FIX).popitem()
    sets = sum(isinstance(op, npu.SetCrossFlagOp) for op in ops)
    assert 2 * cube.count(f"ffts_cross_core_sync(PIPE_FIX, 0x{event}21);") == sets > 0
    assert f"wait_flag_dev({event});" in first
    assert f"wait_flag_dev({event});" in second
    with pytest.raises(CompileError, match="no rings between the cores of 2201"):
        exported(module, "hivm")


def test_the_manifest_names_rings_and_the_address_of_the_flags(exportable):
    (program,) = json.loads(exported(exportable, "pto-manifest"))["programs"]
    assert [x["name"] for x in program["buffers"]] == ["q", "k", "v", "length", "out"]
    assert sum(x["bytes"] for x in program["rings"]) == 32768 + 16384 + 12288
    for task in program["tasks"]:
        rings = [x["ring"] for x in task["arguments"] if isinstance(x, dict) and "ring" in x]
        assert sorted(rings) == [x["id"] for x in program["rings"]]
        assert (task["arguments"][-1], task["after"]) == ("ffts", [])
