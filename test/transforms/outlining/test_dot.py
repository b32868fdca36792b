"""The drawing of the task graph."""

import pytest

from support import SAMPLES, parse
from support.outlining import DIAMOND, outline, program
from tilec.tile_dialect.diagnostics import CompileError
from tilec.transforms.outlining.dot import task_graph_dot


def test_the_drawing_has_the_edges_and_one_colour_for_each_leaf():
    lines = [line.strip() for line in task_graph_dot(outline(DIAMOND)).splitlines()]
    edges = [f"t0_{a} -> t0_{b};" for a, b in [(0, 1), (0, 2), (1, 3), (2, 3)]]
    assert [line for line in lines if "->" in line] == edges
    colours = [line.partition("fillcolor=")[2] for line in lines if "fillcolor" in line]
    assert colours[0] == colours[1] == colours[2] != colours[3]


def test_a_call_in_a_loop_is_one_node():
    drawing = task_graph_dot(outline((SAMPLES / "rolled.mlir").read_text()))
    assert drawing.count("rolled_leaf0") == drawing.count("box3d") == 1


def test_names_are_escaped():
    body = r'%t = tile.copy_in %x[0, 0] {subgraph = 0, label = "a\"];\\N&b"} : (!gm) -> !ub'
    assert r'f_leaf0\na\"];\\N&amp;b", fillcolor' in task_graph_dot(outline(program(body)))


def test_there_is_nothing_to_draw_before_outlining():
    with pytest.raises(CompileError, match="there are no tasks to draw"):
        task_graph_dot(parse(DIAMOND))
