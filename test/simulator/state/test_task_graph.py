"""The edges between tasks, against a comparison of all pairs of windows."""

import random

import pytest

from tilec.simulator.state.memory import READ, WRITE, View
from tilec.simulator.state.regions import Region
from tilec.simulator.state.steps import Access
from tilec.simulator.state.task_graph import TaskGraph
from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.hardware.units import Space
from tilec.tile_dialect.types.shaped import Shaped


def tensor(*shape):
    return View.of_tensor("%t", Shaped(shape, DType.I8, Space.GM), None, is_argument=True)


def access(view, mode, *place):
    return Access(view.storage, view.window(place).region, mode)


@pytest.mark.parametrize("seed", range(20))
def test_paths_are_exactly_those_of_conflicting_windows(seed):
    rng = random.Random(seed)
    graph, view = TaskGraph(), tensor(16)
    spans = [(at := rng.randrange(16), rng.randint(1, min(6, 16 - at))) for _ in range(8)]
    tasks, expected = [], {}
    for _ in range(60):
        modes = rng.choices([READ, WRITE, "add", "maximum"], [6, 1, 2, 1], k=rng.randint(1, 2))
        windows = [(mode, *rng.choice(spans)) for mode in modes]
        node = graph.add([access(view, *window) for window in windows], [])
        expected[node] = set()
        for earlier, theirs in tasks:
            if any(
                (mode != done or mode == WRITE) and at < start + length and start < at + size
                for mode, at, size in windows
                for done, start, length in theirs
            ):
                expected[node] |= {earlier, *expected[earlier]}
        tasks.append((node, windows))
    ancestors = {}
    for node in graph.nodes:
        ancestors[node] = set(node.after).union(*(ancestors[x] for x in node.after))
    assert {node: ancestors[node] & expected.keys() for node in expected} == expected


def test_work_and_edges_grow_with_the_tasks(monkeypatch):
    comparisons = []
    overlaps = Region.overlaps
    monkeypatch.setattr(Region, "overlaps", lambda a, b: comparisons.append(a) or overlaps(a, b))
    graph, view = TaskGraph(), tensor(400, 400)
    stacked = view.reinterpreted((4, 100, 400), DType.I8)
    corners = [(row, column) for row in range(0, 400, 10) for column in range(0, 400, 10)]
    for row, column in corners:
        graph.add([access(view, WRITE, row, column, 10, 10)], [])
    for _ in corners:
        graph.add([access(view, READ, 0, 0, 400, 400)], [])
    for row, column in corners:
        graph.add([access(stacked, WRITE, *divmod(row, 100), column, 1, 10, 10)], [])
    tasks = 3 * len(corners)
    assert sum(len(node.after) for node in graph.nodes) <= 3 * tasks
    assert len(comparisons) <= 10 * tasks
