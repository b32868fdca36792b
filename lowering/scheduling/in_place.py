"""Lets an elementwise instruction write its result over an operand that dies there.

    npu.vector exp ins(%t) outs(%e)    becomes    npu.vector exp ins(%t) outs(%t)

The hardware reads and writes piece by piece, so this is safe only where each element is written to
the very place that it was read from. An op that moves elements never runs in place.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import IntEnum

from xdsl.rewriter import Rewriter

from .. import npu
from ..analysis.lifetimes import Buffer, Lifetimes
from ..analysis.sites import Sites

Hosts = Mapping[Buffer, Buffer]
"""For each buffer that is given up, the one that takes its place."""


class Reach(IntEnum):
    """Which buffers may become one. Each level saves more memory, and lets less overlap."""

    TEMPORARIES = 0
    """Those that no copy touches."""
    ONE_COPY = 1
    """Also a loaded or stored buffer and a temporary."""
    LOAD_TO_STORE = 2
    """Also a loaded and a stored one."""
    ALL = 3
    """Also an operand that another pipe has read, which the instruction must then wait for."""


def find_hosts(
    buffers: Iterable[Buffer], lifetimes: Lifetimes, sites: Sites, reach: Reach
) -> dict[Buffer, Buffer]:
    hosts: dict[Buffer, Buffer] = {}
    copied: dict[Buffer, bool] = {}
    """Whether another pipe touches the host, or any buffer that it stands for."""
    for result in sorted(buffers, key=lambda buffer: buffer.first):
        crosses = copied[result] = result.crosses_pipes
        allowed = [
            host
            for operand in _dying_operands(result, lifetimes, sites)
            if (host := hosts.get(operand, operand)) in copied
            and _needed_reach(operand, copied[host] + crosses) <= reach
        ]
        if allowed:
            # In a loop, the later of two loads has held its slot for less long. Elsewhere it is
            # better left alone, as it can then be loaded again in place of being spilled.
            later = 1 if result.loops else -1
            host = hosts[result] = max(allowed, key=lambda b: (not copied[b], later * b.first))
            copied[host] |= crosses
    return hosts


def run_in_place(hosts: Hosts, sites: Sites) -> None:
    for buffer, host in hosts.items():
        for use in buffer.uses:
            sites.forget(use.op)
        buffer.op.result.replace_all_uses_with(host.op.result)
        Rewriter.erase_op(buffer.op)


def _needed_reach(operand: Buffer, copied_buffers: int) -> Reach:
    pipe = operand.uses[-1].pipe
    if any(use.pipe is not pipe and not use.writes for use in operand.uses):
        return Reach.ALL
    return Reach(copied_buffers)


def _dying_operands(result: Buffer, lifetimes: Lifetimes, sites: Sites) -> list[Buffer]:
    """Those that the first instruction to touch `result` could write it over."""
    site = sites.of(result.uses[0].op) if result.uses and result.uses[0].writes else None
    if site is None or not isinstance(site.op, npu.Instruction) or not site.op.opcode.elementwise:
        return []
    block = site.op.parent
    if [out.memref for out in site.outs] != [result.op.result] or not _is_local(result, block):
        return []
    window = site.outs[0][1:]
    unusable = [x.memref for x in site.ins if x[1:] != window] + [x.memref for x in site.scratch]
    operands = (lifetimes.buffers.get(x.memref) for x in site.ins if x.memref not in unusable)
    return [
        operand
        for operand in filter(None, operands)
        if operand.shaped == result.shaped
        and operand.uses[-1].op is site.op
        and _is_local(operand, block)
    ]


def _is_local(buffer: Buffer, block: object) -> bool:
    """A buffer from outside the block may be needed by the next iteration of a loop."""
    return buffer.op.parent is block and not buffer.op.is_slot
