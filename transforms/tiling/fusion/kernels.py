"""Between `tile.kernel` ops and the groups of nodes that they hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....tile_dialect.chips import Chip
from ....tile_dialect.diagnostics import CompileError
from ....tile_dialect.ops.kernel import KernelOp
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.types.schedule import Schedule
from ....tile_dialect.xdsl_compat.walking import ops_of_kind
from ..body.building import body_of
from ..body.steps import Body, Unfusable
from ..graph.computation import Group
from ..graph.nodes import Node, decomposed
from ..schedule.footprint import Buffering, overflowing
from ..schedule.plan import Plan, ScheduleError, plan_of
from ..search.choice import Chooser, DoesNotFit

_WHAT_FUSES = (
    "a kernel holds elementwise ops, reductions, scans, layout ops and matmuls on whole tensors, "
    "and at its end at most one store"
)


def outline(groups: Sequence[Group]) -> None:
    """Puts a copy of each group's ops into a kernel, which takes the place of its end."""
    replaced: list[tuple[SSAValue, SSAValue]] = []
    for group in groups:
        copies: dict[SSAValue, SSAValue] = {}
        ops = [node.op for node in (*group.nodes, *filter(None, [group.store]))]
        clones = [op.clone(copies) for op in ops]
        for op, clone in zip(ops, clones):
            clone.location = op.location
        stored = group.outputs[:-1] if group.store else group.outputs
        results = list(dict.fromkeys((*stored, *group.end.op.results)))
        kernel = KernelOp.get(clones, [copies[value] for value in results])
        Rewriter.insert_op(kernel, InsertPoint.before(group.end.op))
        replaced += zip(results, kernel.results)
    for old, new in replaced:
        new.name_hint = old.name_hint
        old.replace_all_uses_with(new)


def tidied_kernels(function: Operation) -> list[KernelOp]:
    """Makes those that were written by hand like our own, with the same values.

    It decomposes ops, erases the dead ones, and takes what a kernel only passes on from its source.
    """
    kernels = ops_of_kind(function, KernelOp)
    for kernel in kernels:
        for op in kernel.ops:
            decomposed(op)
        for result, value in zip(kernel.results, kernel.yielded):
            is_own = isinstance(value, OpResult) and value.op.parent_op() is kernel
            result.replace_all_uses_with(
                kernel.results[kernel.yielded.index(value)] if is_own else value
            )
        for op in reversed(kernel.ops):
            if op.results and not any(x.uses for x in op.results) and Node.of(op).indexing:
                Rewriter.erase_op(op)
    return kernels


def inline(kernel: KernelOp) -> None:
    yielded = kernel.yielded
    for op in kernel.ops:
        op.detach()
        Rewriter.insert_op(op, InsertPoint.before(kernel))
    Rewriter.replace_op(kernel, [], yielded)


def group_of(
    ops: Sequence[Opcode], yielded: Sequence[SSAValue], node_of: Callable[[Opcode], Node | None]
) -> Group:
    """Raises `CompileError` for an op that no kernel can hold."""
    nodes: list[Node] = []
    for op in ops:
        node = node_of(op)
        is_store = node is not None and node.is_store and op is ops[-1] and bool(nodes)
        if node is None or (node.indexing is None and not is_store):
            message = f"{op.name} cannot be fused here; move it out of the kernel"
            raise CompileError.at(op, message, _WHAT_FUSES)
        nodes.append(node)
    store = nodes.pop() if nodes[-1].is_store else None
    outputs = [value for node in nodes for value in node.results if value in yielded]
    if store is not None:
        if any(value in node.results for node in nodes for value in store.inputs[1:]):
            raise CompileError.at(store.op, "a kernel cannot store into a tensor that it makes")
        if store.inputs[0] not in nodes[-1].results or store.inputs[0] in outputs:
            raise CompileError.at(
                store.op, "a kernel stores only its last op's result, and only once"
            )
        outputs.append(store.inputs[0])
    return Group(nodes, outputs or nodes[-1].results, store)


def analysed(group: Group) -> Body:
    try:
        body = body_of(group.computation)
    except Unfusable as error:
        culprit = group.nodes[error.op].op
        message = f"{culprit.name} cannot be in one kernel with the rest: {error.reason}"
        raise CompileError.at(culprit, message) from None
    if body.is_mixed and body.sizes:
        raise CompileError.at(group.end.op, "a kernel with a '?' cannot mix cube and vector work")
    return body


def checked_plan(group: Group, schedule: Schedule, chip: Chip, at: Operation) -> Plan:
    """Raises `CompileError` with the reason if the schedule cannot be obeyed."""
    try:
        plan = plan_of(analysed(group), schedule)
    except ScheduleError as error:
        raise CompileError.at(at, f"this schedule cannot be obeyed: {error}") from None
    if plan.stepped and chip.joins_cores:
        reason = f"{chip} has no rings through which to send a product in steps"
        raise CompileError.at(at, f"this schedule cannot be obeyed: {reason}")
    if overflowing(plan, chip) and overflowing(plan, chip, Buffering.DOUBLE_IN_PLACE):
        raise _no_room(DoesNotFit(plan, "give the schedule smaller tiles"), group, chip)
    return plan


def chosen_plan(
    group: Group,
    body: Body,
    chooser: Chooser,
    cores: int | None = None,
    *,
    runs_alone: bool = False,
) -> Plan:
    try:
        return chooser.plan(body, cores, runs_alone=runs_alone)
    except DoesNotFit as error:
        raise _no_room(error, group, chooser.chip) from None
    except ScheduleError as error:
        raise CompileError.at(group.end.op, f"this kernel has no schedule: {error}") from None


def _no_room(error: DoesNotFit, group: Group, chip: Chip) -> CompileError:
    return error.error(chip, [node.op for node in group.nodes], group.names)
