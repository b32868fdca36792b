"""The health report of an outlined module."""

import json
from itertools import takewhile

import pytest

from support import EXAMPLES, SAMPLES, parse
from support.outlining import DIAMOND, TYPES, function, load, move, outline, program
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.diagnostics import CompileError
from tilec.transforms.authoring.pipeline import steps
from tilec.transforms.outlining.health import health_report


def test_the_report_of_a_diamond(tmp_path):
    outline(DIAMOND, report=str(tmp_path / "health.json"))
    assert [path.name for path in tmp_path.iterdir()] == ["health.json"]
    report = json.loads((tmp_path / "health.json").read_text())
    cycles = report.pop("cycles")
    assert report == {
        "subgraphs": 4,
        "subgraphs_by_core": {"AIC": 0, "AIV": 4, "AICPU": 0, "HUB": 0, "GMATOMIC": 0, "mixed": 0},
        "leaves": 2,
        "subgraphs_per_leaf": 2,
        "subgraphs_by_leaf": {"f_leaf0": [0, 1, 2], "f_leaf3": [3]},
        "peak_bytes": {"ub": {"value": 3 * 16 * 16 * 4, "subgraphs": [3]}},
        "depth": 3,
        "width": 2,
        "predecessors": {
            "least": {"value": 0, "subgraphs": [0]},
            "mean": 1,
            "most": {"value": 2, "subgraphs": [3]},
        },
        "successors": {
            "least": {"value": 0, "subgraphs": [3]},
            "mean": 1,
            "most": {"value": 2, "subgraphs": [0]},
        },
    }
    assert (cycles["least"]["subgraphs"], cycles["most"]["subgraphs"]) == ([0, 1, 2], [3])
    assert cycles["mean"] == (3 * cycles["least"]["value"] + cycles["most"]["value"]) / 4


def test_cycles_follow_the_trip_count_of_each_call():
    body = "".join(
        f"scf.for %i = %c0 to %c{end} step %c16 {{\n{load('t', 'x', '%i')}}} {{subgraph = {n}}}\n"
        for n, end in enumerate((16, 64))
    )
    report = health_report(outline(program(body)))
    least, most = (report["cycles"][key]["value"] for key in ("least", "most"))
    assert report["leaves"] == 1
    assert least > 0
    assert abs(most - 4 * least) <= 2


def test_peak_memory_by_space():
    report = health_report(outline((SAMPLES / "mixed_cores.mlir").read_text()))
    peaks = {space: peak["value"] for space, peak in report["peak_bytes"].items()}
    assert peaks == {"l1": 4096, "l0a": 2048, "l0b": 2048, "l0c": 4096, "ub": 8192}


def test_an_accumulator_that_a_loop_carries_counts_once():
    text = """func.func @f(%a: tensor<32x512xf16>, %b: tensor<512x32xf16>) -> tensor<32x32xf32> {
      %c = tile.a_mul_b %a, %b : (tensor<32x512xf16>, tensor<512x32xf16>) -> tensor<32x32xf32>
      func.return %c : tensor<32x32xf32>
    }"""
    module = parse(text)
    for step in steps(TileCompile(cube_tile=(32, 32, 64)), module):
        step.apply(new_context(), module)
        if step.name == "outline-subgraphs-to-func":
            break
    assert health_report(module)["peak_bytes"]["l0c"]["value"] == 32 * 32 * 4


def test_subgraphs_of_several_functions_are_told_apart():
    text = TYPES + "".join(function(move(0, "x", 0, "y", 0), name=name) for name in "fg")
    assert health_report(outline(text))["subgraphs_by_leaf"] == {"f_leaf0": ["f:0", "g:0"]}


def test_the_report_of_a_module_without_tasks():
    report = health_report(outline(program("")))
    assert (report["subgraphs"], report["depth"], report["cycles"]) == (0, 0, None)


def test_a_pass_that_fails_leaves_an_old_report_alone(tmp_path):
    report = tmp_path / "health.json"
    report.write_text("old")
    with pytest.raises(CompileError, match="no subgraph id"):
        outline(program(load("t", "x", 0)), report=str(report))
    assert report.read_text() == "old"


@pytest.mark.parametrize("name", ["missing/health.json", "."])
def test_a_report_that_cannot_be_written(tmp_path, name):
    with pytest.raises(CompileError, match="cannot write"):
        outline(DIAMOND, report=str(tmp_path / name))


def test_signals_and_waits_take_no_cycles():
    module = parse((EXAMPLES / "all_reduce.mlir").read_text())
    for step in takewhile(lambda x: x.name != "copy-in-to-view", TileCompile().passes(module)):
        step.apply(new_context(), module)
    cycles = health_report(module)["cycles"]
    assert cycles["least"] == {"value": 0, "subgraphs": [0, 1]}
    assert cycles["most"]["value"] > 0
