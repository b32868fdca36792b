"""The health report: how an outlined module divides into tasks, and how well they share leaves."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

from xdsl.dialects.builtin import ModuleOp

from ...tile_dialect.chips import chip_of
from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.host.file_claims import claim_output
from ...tile_dialect.host.output_files import OutputFile, write_files
from ...tile_dialect.program import Effects, functions, roots
from ..analysis.subgraphs import CoreKind
from .estimates import Estimator
from .topology import Task, task_graph

Name = int | str
"""A subgraph's id; `function:id` where the module has several roots."""


def write_health_report(module: ModuleOp, file: str) -> None:
    """Writes all of the report or none of it."""
    text = json.dumps(health_report(module), indent=2) + "\n"
    try:
        claim_output(file, "the health report", may_repeat=True)
        write_files([OutputFile.of_text(file, text)])
    except CompileError as error:
        raise CompileError.at(module, error.diagnostics[0].message) from None


def health_report(module: ModuleOp) -> dict[str, object]:
    table = functions(module)
    effects = Effects(table)
    graphs = {root.sym_name.data: task_graph(root, effects) for root in roots(module)}
    graphs = {root: graph for root, graph in graphs.items() if graph}
    named = [
        (task.subgraph if len(graphs) == 1 else f"{root}:{task.subgraph}", task)
        for root, graph in graphs.items()
        for task in graph
    ]
    estimator = Estimator(table, effects, chip_of(module))
    estimates = [(name, estimator.of(task.call)) for name, task in named]
    cores = Counter(task.core or cost.core.value for (_, task), (_, cost) in zip(named, estimates))
    leaves: dict[str, list[Name]] = {}
    for name, task in named:
        leaves.setdefault(task.call.callee, []).append(name)
    spaces = sorted({space for _, cost in estimates for space in cost.peak_bytes})
    levels = [_level_sizes(graph) for graph in graphs.values()]
    return {
        "subgraphs": len(named),
        "subgraphs_by_core": {kind.value: cores[kind.value] for kind in CoreKind},
        "leaves": len(leaves),
        "subgraphs_per_leaf": round(len(named) / len(leaves), 3) if leaves else None,
        "subgraphs_by_leaf": leaves,
        "cycles": _spread([(name, round(cost.cycles)) for name, cost in estimates]),
        "peak_bytes": {
            space.value: _most([(name, cost.peak_bytes.get(space, 0)) for name, cost in estimates])
            for space in spaces
        },
        "depth": max(map(len, levels), default=0),
        "width": max((size for sizes in levels for size in sizes.values()), default=0),
        "predecessors": _spread([(name, len(task.predecessors)) for name, task in named]),
        "successors": _spread([(name, len(task.successors)) for name, task in named]),
    }


def _level_sizes(graph: Sequence[Task]) -> Mapping[int, int]:
    """How many tasks have each length of longest path before them."""
    levels: list[int] = []
    for task in graph:
        levels.append(max((levels[number] + 1 for number in task.predecessors), default=0))
    return Counter(levels)


def _spread(figures: Sequence[tuple[Name, int]]) -> dict[str, object] | None:
    if not figures:
        return None
    values = [value for _, value in figures]
    least = _reached_by(min(values), figures)
    return {"least": least, "mean": round(fmean(values), 3), "most": _most(figures)}


def _most(figures: Sequence[tuple[Name, int]]) -> dict[str, object]:
    return _reached_by(max(value for _, value in figures), figures)


def _reached_by(value: int, figures: Sequence[tuple[Name, int]]) -> dict[str, object]:
    return {"value": value, "subgraphs": [name for name, own in figures if own == value]}
