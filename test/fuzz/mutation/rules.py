"""The hardware's rules for synchronisation, checked by brute force on a graph of all that happens.

The simulator uses vector clocks and indexes of regions. This shares no code with it.
"""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, pairwise

from tilec.lowering import npu
from tilec.tile_dialect.hardware.units import Pipe

_SETS = npu.SetFlagOp | npu.SetCrossFlagOp
_WAITS = npu.WaitFlagOp | npu.WaitCrossFlagOp
_COUNTER_LIMIT = 15
_END, _DRAINED = 1, 2
"""After its start an event ends, and then all of its pipe up to it has ended."""


def broken_rule(tasks, arch):
    """The name of one, or None."""
    inside = (_inside(task.events, arch) for task in tasks)
    return next(filter(None, inside), None) or _between(tasks)


def _conflict(first, second):
    return any(a.conflicts(b) for a in first for b in second)


def _ancestors(before):
    """For each node a set of bits: the nodes that lead to it."""
    reach = {}
    for node in TopologicalSorter(before).static_order():
        reach[node] = 0
        for earlier in before.get(node, ()):
            reach[node] |= reach[earlier] | 1 << earlier
    return reach


def _holds_its_pipe(event, arch):
    """Whether the next op of its pipe starts only when this one has ended."""
    if isinstance(event.op, npu.SyncOp):
        return not isinstance(event.op, _SETS)
    if event.pipe is Pipe.M:
        *_, m, n = event.written_shape
        return -(-m // 16) * -(-n // 16) >= 10
    return event.pipe is Pipe.S or (event.pipe is Pipe.V and arch == 3510)


def _program_order(events, arch):
    """What must come before each node. An event has three, from 3 times its number on."""
    before, last, gates = {}, defaultdict(dict), {}
    for n, event in enumerate(events):
        start, end, drained, pipes = 3 * n, 3 * n + _END, 3 * n + _DRAINED, last[event.unit]
        before[start], before[end], before[drained] = [*gates.get(event.unit, ())], [start], [end]
        for m in pipes.values() if event.pipe is None else [pipes.get(event.pipe)]:
            if m is not None:
                before[start].append(3 * m + _END * _holds_its_pipe(events[m], arch))
                before[drained if isinstance(event.op, _WAITS) else end].append(3 * m + _DRAINED)
        if event.pipe is not None:
            pipes[event.pipe] = n
        # Nothing is issued while the scalar unit waits.
        if event.pipe is None or (event.pipe is Pipe.S and isinstance(event.op, _WAITS)):
            gates[event.unit] = [end]
    return before


def _overlaps_itself(event):
    """Whether it writes bytes that it also reads, other than each element in its place."""
    pairs = combinations(event.touches, 2)
    return any(a.conflicts(b) and (a.low, a.high) != (b.low, b.high) for a, b in pairs)


def _flag_of(event):
    flag = event.op.flag
    is_cross = isinstance(event.op, npu.CrossFlagOp)
    return (flag.source, flag.target, flag.event) if is_cross else (event.unit, flag)


def _inside(events, arch):
    before, sets, waits = _program_order(events, arch), defaultdict(list), defaultdict(list)
    for n, event in enumerate(events):
        if isinstance(event.op, _SETS | _WAITS):
            (sets if isinstance(event.op, _SETS) else waits)[_flag_of(event)].append(n)
    for flag in {*sets, *waits}:
        if len(sets[flag]) != len(waits[flag]):
            return "sets and waits do not pair up"
        is_one_bit = isinstance(events[sets[flag][0]].op, npu.FlagOp)
        in_a_row = (range(*pair) for pair in pairwise(sets[flag]))
        if is_one_bit and not all(any(n in gap for n in waits[flag]) for gap in in_a_row):
            return "a flag is set twice"
        for set_, wait in zip(sets[flag], waits[flag]):
            before[3 * wait + _END].append(3 * set_ + _END)
    try:
        reach = _ancestors(before)
    except CycleError:
        return "deadlock"
    for flag, own in sets.items():
        if isinstance(events[own[0]].op, npu.CrossFlagOp):
            late = zip(waits[flag], own[_COUNTER_LIMIT:])
            if not all(reach[3 * set_ + _END] >> 3 * wait + _END & 1 for wait, set_ in late):
                return "a counter may overflow"
    for m, n in combinations((n for n, event in enumerate(events) if event.touches), 2):
        is_ordered = (reach[3 * n] >> 3 * m + _END | reach[3 * m] >> 3 * n + _END) & 1
        if not is_ordered and _conflict(events[m].touches, events[n].touches):
            return "race"
    return "operands overlap" if any(map(_overlaps_itself, events)) else None


def _between(tasks):
    reach = []
    for n, task in enumerate(tasks):
        reach.append(0)
        for m in reversed(range(n)):
            if reach[n] >> m & 1:
                continue
            other = tasks[m]
            if other.stops_root or _conflict(other.declared, task.declared):
                reach[n] |= reach[m] | 1 << m
            elif _conflict(other.in_gm, task.in_gm):
                return "race between tasks"
    return None
