"""The task graph of an outlined or lowered module, for Graphviz."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp, StringAttr

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.ops.options import LABEL
from ...tile_dialect.program import Effects, calls_by_leaf, functions, roots
from .topology import Task, task_graph

_GOLDEN_RATIO = 0.618034
"""Steps of this much around the colour wheel keep any number of hues well apart."""


def task_graph_dot(module: ModuleOp) -> str:
    """One node for each call, in the colour of its leaf. A call under a loop or branch is 3D."""
    hues = {leaf: n * _GOLDEN_RATIO % 1 for n, leaf in enumerate(calls_by_leaf(module))}
    if not hues:
        raise CompileError.at(
            module, "there are no tasks to draw", "run outline-subgraphs-to-func or tile-compile"
        )
    effects = Effects(functions(module))
    lines = ["digraph tasks {", "  node [shape=box, style=filled];"]
    for number, root in enumerate(roots(module)):
        if not (graph := task_graph(root, effects)):
            continue
        lines += [f"  subgraph cluster_{number} {{", f"    label={_quoted(root.sym_name.data)};"]
        for position, task in enumerate(graph):
            style = f'label={_caption(task)}, fillcolor="{hues[task.call.callee]:.3f} 0.35 1"'
            shape = "" if task.call.parent_op() is root else ", shape=box3d"
            lines.append(f"    t{number}_{position} [{style}{shape}];")
        for position, task in enumerate(graph):
            lines += [f"    t{number}_{position} -> t{number}_{to};" for to in task.successors]
        lines.append("  }")
    return "\n".join([*lines, "}", ""])


def _caption(task: Task) -> str:
    label = task.call.attributes.get(LABEL.name)
    heading = f"subgraph {task.subgraph}" + (f" ({task.core})" if task.core else "")
    rows = [heading, task.call.callee, *([label.data] if isinstance(label, StringAttr) else [])]
    return _quoted("\n".join(rows))


def _quoted(text: str) -> str:
    for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("&", "&amp;"), ("\n", "\\n")):
        text = text.replace(special, escaped)
    return '"' + "".join(char if char.isprintable() else " " for char in text) + '"'
