"""Which of its two vector cores a mixed subgraph's tiles lie on.

A copy from the cube core says where its tile arrives, and what is computed from a tile stays there.
The other tiles in ub are not pinned: each vector core that needs one makes its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...tile_dialect.hardware.units import Core
from ...tile_dialect.ops.control import NopOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.sync import SUB_BLOCK, sub_blocks_of
from ...tile_dialect.types.shaped import Shaped, is_shaped
from ..analysis.carries import carries


class Flow(NamedTuple):
    """One op makes the `targets` from the `sources`, on one vector core."""

    op: Operation
    sources: Sequence[SSAValue]
    targets: Sequence[SSAValue]
    sub_block: int | None = None
    """That core, if the op says so."""


class TwoCoresError(Exception):
    """An op needs tiles of both vector cores, and no path joins the two."""

    def __init__(self, op: Operation) -> None:
        self.op = op


def core_holding(value: SSAValue) -> Core | None:
    space = Shaped.of(value).space if is_shaped(value.type) else None
    return None if space is None else space.core


def on_vector_core(values: Iterable[SSAValue]) -> list[SSAValue]:
    return [value for value in values if core_holding(value) is Core.AIV]


def is_mixed(ops: Iterable[Operation]) -> bool:
    """Whether these ops make tiles on both kinds of core."""
    return {core_holding(value) for op in ops for value in op.results} >= set(Core)


def flows_of(ops: Iterable[Operation]) -> Iterator[Flow]:
    """Those of `tile` ops, and of the loops and branches among them."""
    for op in ops:
        for carry in carries(op):
            yield Flow(op, on_vector_core(carry.values), on_vector_core(carry.targets))
        if isinstance(op, Opcode) and not isinstance(op, NopOp):
            sources, targets = on_vector_core(op.inputs), on_vector_core(op.results)
            if op.inputs and core_holding(op.inputs[0]) is Core.AIC:
                for target, sub_block in zip(targets, sub_blocks_of(op.signature)):
                    yield Flow(op, sources, [target], sub_block)
            else:
                yield Flow(op, sources, targets, op.signature.options.get(SUB_BLOCK.name))


def pinned_cores(flows: Sequence[Flow]) -> dict[SSAValue, int]:
    """The sub-block of each value that is pinned to a core. Raises `TwoCoresError`."""
    touching: dict[SSAValue, list[Flow]] = defaultdict(list)
    for flow in flows:
        for value in (*flow.sources, *flow.targets):
            touching[value].append(flow)
    pinned: dict[SSAValue, int] = {}
    pending = [(flow, flow.sub_block) for flow in flows if flow.sub_block is not None]
    while pending:
        flow, sub_block = pending.pop()
        known = (pinned.get(value) for value in (*flow.sources, *flow.targets))
        if {flow.sub_block, *known} - {None, sub_block}:
            raise TwoCoresError(flow.op)
        for value in flow.targets:
            if value not in pinned:
                pinned[value] = sub_block
                pending += ((other, sub_block) for other in touching[value])
    return pinned


class Shares(NamedTuple):
    """The sub-blocks that run each op, and that hold each value. Empty where none needs it."""

    ops: defaultdict[Operation, set[int]]
    values: defaultdict[SSAValue, set[int]]


def share_out(flows: Sequence[Flow]) -> Shares:
    """`flows` are in program order. Raises `TwoCoresError`."""
    pinned, shares = pinned_cores(flows), Shares(defaultdict(set), defaultdict(set))
    makers: dict[SSAValue, list[Flow]] = defaultdict(list)
    for flow in flows:
        for value in flow.targets:
            makers[value].append(flow)

    def run_on(start: Flow, sub_block: int) -> None:
        pending = [start]
        while pending:
            flow = pending.pop()
            shares.ops[flow.op].add(sub_block)
            for value in (*flow.sources, *flow.targets):
                if sub_block not in shares.values[value]:
                    shares.values[value].add(sub_block)
                    pending += () if value in pinned else makers[value]

    turns, stores = cycle((0, 1)), list[Flow]()
    for flow in flows:
        values = (*flow.sources, *flow.targets)
        sub_block = next((pinned[x] for x in values if x in pinned), flow.sub_block)
        if sub_block is not None:
            run_on(flow, sub_block)
        elif flow.sources and not flow.targets:
            if Core.AIC in map(core_holding, (*flow.op.operands, *flow.op.results)):
                # The two take turns at what goes to l1, and so share its making.
                run_on(flow, next(turns))
            else:
                stores.append(flow)
    for flow in stores:
        run_on(flow, int(any(shares.values[value] == {1} for value in flow.sources)))
    return shares
