"""`outline-subgraphs-to-func`: one call for each subgraph, and one leaf for each distinct one.

Needs every op to have its subgraph id, no cycle between subgraphs, and only global memory and
tokens to cross from one to another. Afterwards the root holds no tile, each call declares the
windows that it touches, and a root without loops or branches carries its task graph. A call's
location has the origins of all the ops in its subgraph.

    %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
    tile.copy_out %a, %y[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
    %b = tile.copy_in %x[16, 0] {subgraph = 1} : (!gm) -> !ub
    tile.copy_out %b, %y[16, 0] {subgraph = 1} : (!ub, !gm) -> ()

    tile.call @f_leaf0(%x, %y, %c0) reads [%x[0, 0] size [16, 64]] writes [...] {subgraph = 0}
    tile.call @f_leaf0(%x, %y, %c16) reads [%x[16, 0] size [16, 64]] writes [...] {subgraph = 1}

    func.func private @f_leaf0(%x: !any, %y: !any, %row: index) {
      %a = tile.copy_in %x[%row, 0] : (!any) -> !ub
      tile.copy_out %a, %y[%row, 0] : (!ub, !any) -> ()
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..tile_dialect.diagnostics import CompileError, Diagnostic
from ..tile_dialect.program import Effects, calls_by_leaf, functions, roots
from .analysis.bounds import Bounds
from .analysis.footprints import Footprints
from .analysis.subgraphs import outermost_ops
from .outlining.boundary import Boundary
from .outlining.calls import CallSite, replace_with_calls
from .outlining.equivalence import equivalence_classes
from .outlining.health import write_health_report
from .outlining.leaves import build_leaf
from .outlining.ordering import gather, interleaved_blocks
from .outlining.ownership import settle_ownership
from .outlining.pattern import Pattern, Vocabulary
from .outlining.postconditions import outlined_faults
from .outlining.preconditions import crossing_faults, empty_faults, id_faults, site_faults
from .outlining.repeats import Repeat, find_repeats
from .outlining.topology import is_static, record_topology, task_graph
from .rings.pairs import join_pairs


@dataclass(frozen=True)
class OutlineSubgraphsToFunc(ModulePass):
    """Turns each subgraph into a call of a leaf, with one leaf for all that are isomorphic."""

    name = "outline-subgraphs-to-func"

    report: str | None = None
    """A file for the health report, as JSON."""
    use_max_freq_label: bool = False
    """Labels a call with its ops' most frequent label, and not with the first."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        join_pairs(op)
        effects = Effects(functions(op))
        pending = {root: found for root in roots(op) if (found := _prepare(root, effects))}
        sites = _add_leaves(op, {root: found.boundaries for root, found in pending.items()})
        table = functions(op)
        for function, (boundaries, repeats) in pending.items():
            own = [sites[boundary] for boundary in boundaries]
            replace_with_calls(function, own, repeats, self.use_max_freq_label)
            if is_static(function):
                record_topology(function, task_graph(function, Effects(table)))
            ids = [x.subgraph.id for x in (*boundaries, *(repeat.kernel for repeat in repeats))]
            _require(outlined_faults(function, ids, table))
        if self.report is not None:
            write_health_report(op, self.report)


def _require(faults: Iterable[Diagnostic]) -> None:
    if found := list(faults):
        raise CompileError(*found)


class _Prepared(NamedTuple):
    boundaries: list[Boundary]
    """In the order of their calls."""
    repeats: list[Repeat]
    """The other subgraphs."""


def _prepare(function: func.FuncOp, effects: Effects) -> _Prepared | None:
    """Checks and analyses the subgraphs of a function, if it has any."""
    _require(id_faults(function))
    subgraphs = settle_ownership(function)
    _require(empty_faults(function))
    if not subgraphs:
        return None
    _require(site_faults(function, subgraphs))
    _require(crossing_faults(function, subgraphs))
    own = (op for op, subgraph in outermost_ops(function) if subgraph is None)
    footprints = Footprints(function, effects, Bounds(), own)
    # Reordering needs the windows of every op.
    is_interleaved = function.body.block in interleaved_blocks(subgraphs)
    repeats = [] if is_interleaved else find_repeats(function, subgraphs, footprints)
    repeated = {repeat.kernel.subgraph for repeat in repeats}
    distinct = [subgraph for subgraph in subgraphs if subgraph not in repeated]
    footprints.add(op for subgraph in distinct for op in subgraph.walk())
    gather(distinct, footprints)
    by_last_op = {subgraph.ops[-1]: subgraph for subgraph in distinct}
    ordered = (by_last_op[op] for op, _ in outermost_ops(function) if op in by_last_op)
    return _Prepared([Boundary.of(subgraph, footprints) for subgraph in ordered], repeats)


def _add_leaves(
    module: ModuleOp, pending: Mapping[func.FuncOp, list[Boundary]]
) -> dict[Boundary, CallSite]:
    vocabulary = Vocabulary()
    root_of = {boundary: root for root, boundaries in pending.items() for boundary in boundaries}
    patterns = [Pattern.of(boundary, vocabulary) for boundary in root_of]
    taken = {op.sym_name.data for op in module.ops if isinstance(op, func.FuncOp)}
    sites: dict[Boundary, CallSite] = {}
    for program_id, equivalent in enumerate(
        equivalence_classes(patterns), len(calls_by_leaf(module))
    ):
        boundaries = [member.pattern.boundary for member in equivalent.members]
        name = f"{root_of[boundaries[0]].sym_name.data}_leaf{boundaries[0].subgraph.id}"
        while name in taken:
            name += "_"
        taken.add(name)
        leaf = build_leaf(name, program_id, equivalent)
        module.body.block.add_op(leaf.function)
        for boundary, arguments, ops in zip(boundaries, leaf.arguments, leaf.sources):
            sites[boundary] = CallSite(boundary, name, arguments, ops)
    return sites
