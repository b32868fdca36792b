"""The data that the page's scripts draw. `assets/model.js` unpacks it, and nothing else reads it.

Times are cycles from the start of the launch. Long lists hold rows, which refer to cores, leaves,
kinds of instruction and places by number, and to tasks by the number of their node.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from math import inf

from xdsl.ir import Operation

from ...simulator.analysis.critical_path import Segment
from ...simulator.analysis.lifetimes import Buffer, lifetimes
from ...simulator.analysis.links import Executed, released
from ...simulator.analysis.op_totals import op_totals
from ...simulator.analysis.roofline import active_cycles, gm_bytes, roofline
from ...simulator.analysis.signal_waits import SentSignal, SignalWait
from ...simulator.analysis.stalls import Reason
from ...simulator.analysis.task_groups import depths, leaf_of, task_groups
from ...simulator.state.memory import READ
from ...simulator.state.steps import Step, Work
from ...simulator.timing.timeline import TaskSpan
from ...tile_dialect.diagnostics import Diagnostic, format_bytes, format_shape
from ...tile_dialect.hardware.units import CORE_PIPES, Pipe
from ...tile_dialect.types.shaped import Shaped
from ..findings import findings
from .digest import Digest, cause_name, transfer_of
from .listing import Listing

MAX_GROUPS = 200
MAX_EDGES = 200_000
_TABLE_ROWS = 12

_Row = list[object]


def page_data(digest: Digest, sources: Mapping[str, str]) -> dict[str, object]:
    return _PageData(digest, Listing(sources)).whole()


class _PageData:
    def __init__(self, digest: Digest, listing: Listing) -> None:
        self._digest, self._listing = digest, listing
        self._place_of = cache(listing.place)
        cores = sorted({part.core for task in digest.tasks for part in task.cores})
        self._cores = {core: number for number, core in enumerate(cores)}
        self._leaves = {name: number for number, name in enumerate(digest.leaves)}
        self._kinds: dict[tuple[object, ...], int] = {}
        self._kind_of: dict[object, int] = {}
        self._omissions = list(digest.omissions)

    def whole(self) -> dict[str, object]:
        digest, chip, traffic = self._digest, self._digest.chip, self._digest.traffic
        data: dict[str, object] = {
            "name": digest.run.compiled.name,
            "report": asdict(digest.run.report),
            "is_recorded": digest.run.timeline is not None,
            "findings": list(findings(digest.run)),
            "ops": self._ops(),
            "op_totals": [[x.row.scope, x.members] for x in op_totals(digest.run.report.ops)],
            "faults": self._faults(),
            "ranks": digest.ranks,
            "chip": {
                "mhz": chip.mhz,
                "cores": dict(chip.cores),
                "pipes": CORE_PIPES,
                "hbm": chip.hbm_rate,
                "l2": chip.l2_rate,
                "memories": {space: memory.size for space, memory in chip.memories.items()},
            },
            "on_chip": self._on_chip(),
            "cores": [[digest.core_name(core), core.kind, core.rank] for core in self._cores],
            "tasks": list(map(self._task, digest.tasks)),
            "waits": list(map(self._wait, digest.waits)),
            "leaves": [self._leaf(name, tasks) for name, tasks in digest.leaves.items()],
            "path": self._path(),
            "stalls": self._stalls(),
            "traffic": [traffic.interval, *([round(x, 1) for x in row] for row in traffic[1:])],
            "graph": self._graph(),
        }
        # These grow while the rest is made.
        last = {"kinds": list(self._kinds), "omissions": self._omissions}
        return {**data, **last, "files": self._listing.files()}

    def _place(self, call: Operation | None, op: Operation | None = None) -> int:
        return self._place_of(self._digest.attribution.position(call, op))

    def _ops(self) -> list[_Row]:
        """For each of the report's: its tasks, its leaves, and its places, the principal first."""
        return [
            [
                sum(node.core is not None for node in group.nodes),
                sorted(group.leaves),
                [self._place_of(origin.position) for origin in group.origins],
            ]
            for group in self._digest.run.op_groups
        ]

    def _time(self, time: float) -> float:
        return _short(self._digest.launch + time)

    def _on_chip(self) -> list[_Row]:
        peaks, memories = self._digest.run.report.peak_bytes, self._digest.chip.memories
        return [
            [space, peak / memory.size, f"{format_bytes(peak)} of {format_bytes(memory.size)}"]
            for space, memory in memories.items()
            if (peak := peaks.get(space))
        ]

    def _faults(self) -> list[_Row]:
        run = self._digest.run
        faults: list[tuple[str, Diagnostic]] = [(x.kind, x.diagnostic) for x in run.hazards]
        faults += [("mismatch", x) for x in (run.comparison.mismatches if run.comparison else ())]
        return [
            [kind, [[x.message, self._listing.place(x.position)] for x in (fault, *fault.notes)]]
            for kind, fault in faults
        ]

    # Tasks and leaves

    def _task(self, task: TaskSpan) -> _Row:
        digest = self._digest
        parts = [
            [
                self._cores[part.core],
                self._time(released(task, part.core)),
                {
                    pipe: round(cycles)
                    for pipe, cycles in digest.stalls.busy[part].items()
                    if cycles
                },
            ]
            for part in task.cores
        ]
        executed, cut = digest.instructions.get(task), digest.cut_at.get(task)
        return [
            task.node.number,
            self._leaves[leaf_of(task)],
            digest.attribution.row(task.node),
            self._place(task.node.op),
            *map(self._time, (task.ready, task.picked, task.start, task.end)),
            parts,
            int(task in digest.critical),
            None if executed is None else self._instructions(task, executed),
            None if cut is None else self._time(cut),
        ]

    def _wait(self, wait: SignalWait) -> _Row:
        task, rank = wait.task, wait.task.node.rank
        times = map(self._time, (wait.start, task.start, task.end))
        return [
            rank,
            self._digest.in_rank(rank, "AICPU"),
            wait.name,
            self._place(task.node.op),
            *times,
            self._signal(wait.signals[-1]) if wait.signals else None,
        ]

    def _signal(self, signal: SentSignal) -> _Row:
        sender, op, flight = signal
        times = map(self._time, (flight.start, flight.end))
        return [sender.node.rank, sender.node.number, self._place(sender.node.op, op), *times]

    def _instructions(self, task: TaskSpan, executed: Sequence[Executed]) -> list[float]:
        """Six numbers each: kind, part, start in the task, length, stall, and producer."""
        parts = {part.core: number for number, part in enumerate(task.cores)}
        numbers = {id(x.span): number for number, x in enumerate(executed)}
        flat: list[float] = []
        for x in executed:
            span = x.span
            times = map(_short, (span.start - task.start, span.end - span.start, x.stalled))
            producer = numbers.get(id(x.producer.span), -1) if x.producer else -1
            flat += self._kind(task, x), parts[x.core], *times, producer
        return flat

    def _kind(self, task: TaskSpan, executed: Executed) -> int:
        call, work, span = task.node.op, executed.work, executed.span
        size = span.access and span.access.region.size
        key = call, work, span.access and span.access.storage, size
        if key not in self._kind_of:
            about = transfer_of(executed), round(span.visible - span.end), _written(work), size
            row = work.name, work.pipe, self._place(call, work.op), *about
            self._kind_of[key] = self._kinds.setdefault(row, len(self._kinds))
        return self._kind_of[key]

    def _leaf(self, name: str, tasks: Sequence[TaskSpan]) -> dict[str, object]:
        sample = self._digest.samples[name]
        buffers: dict[Buffer, int] = {}
        lives = [
            [
                buffers.setdefault(life.buffer, len(buffers)),
                self._cores[life.core],
                self._kind(sample, life.writer),
                *map(self._time, (life.start, life.written, life.end)),
                None if life.first_read == inf else self._time(life.first_read),
            ]
            for life in lifetimes(self._digest.instructions.get(sample, ()))
        ]
        return {
            "name": name,
            "place": self._place(sample.node.op),
            "count": len(tasks),
            "mean": _short(sum(task.end - task.start for task in tasks) / len(tasks)),
            "active": _short(active_cycles(tasks)),
            "bytes": gm_bytes(tasks),
            "points": list(map(asdict, roofline(tasks, self._digest.chip))),
            "sample": sample.node.number,
            "buffers": [[*_described(x), x.space, x.address, x.size] for x in buffers],
            "lifetimes": lives,
        }

    # Causes

    def _path(self) -> dict[str, object]:
        digest = self._digest
        causes: dict[str, float] = defaultdict(float, launch=digest.launch)
        sites: dict[tuple[str, str, int], float] = defaultdict(float)
        for segment in digest.path:
            site = self._site(segment)
            causes[site[0]] += segment.end - segment.start
            sites[site] += segment.end - segment.start
        places: dict[int, float] = defaultdict(float)
        for (_, _, place), cycles in sites.items():
            places[place] += cycles
        numbers = {site: number for number, site in enumerate(sites)}
        segments = [
            [
                numbers[self._site(x)],
                self._time(x.start),
                self._time(x.end),
                x.task.node.number,
                self._cores.get(x.core, -1) if x.core else -1,
            ]
            for x in digest.segments
        ]
        return {
            "causes": [[cause, _short(cycles)] for cause, cycles in causes.items()],
            "sites": [[*site, _short(cycles)] for site, cycles in sites.items()],
            "places": {place: _short(cycles) for place, cycles in places.items()},
            "segments": segments,
        }

    def _site(self, segment: Segment) -> tuple[str, str, int]:
        name, position = self._digest.origin(segment)
        return cause_name(segment), name, self._place_of(position)

    def _stalls(self) -> dict[str, object]:
        stalls = self._digest.stalls
        waits: dict[tuple[object, ...], float] = defaultdict(float)
        for (core, held, reason, call), cycles in stalls.waits.items():
            place = self._place(call, held.op)
            waits[core, held.pipe, _step_name(held), _reason_name(reason), place] += cycles
        longest = sorted(waits.items(), key=lambda item: -item[1])[:_TABLE_ROWS]
        return {
            "pipes": [
                [core, pipe, {_reason_name(x): _short(cycles) for x, cycles in states.items()}]
                for (core, pipe), states in stalls.pipes.items()
            ],
            "waits": [[*key, _short(cycles)] for key, cycles in longest],
        }

    # The task graph

    def _graph(self) -> dict[str, object]:
        timeline = self._digest.timeline
        depth = depths(timeline)
        keys = {task: (leaf_of(task), depth[task.node.number]) for task in timeline if task.cores}
        by_depth = len(set(keys.values())) <= MAX_GROUPS
        groups = task_groups(timeline, keys.__getitem__ if by_depth else leaf_of)
        if not by_depth:
            self._omissions.append("The task graph has one box for each leaf, at all its depths.")
        if len(groups) > MAX_GROUPS:
            note = f"The task graph shows the first {MAX_GROUPS} of {len(groups):,} leaves."
            self._omissions.append(note)
        after = [[x.number for x in task.node.after] for task in timeline]
        if len(after) + sum(map(len, after)) > MAX_EDGES:
            after = []
            self._omissions.append("The task graph has no edges between single tasks.")
        drawn = set(self._digest.tasks)
        rows = [
            [
                self._leaves[leaf_of(group.tasks[0])],
                group.column,
                [number for number in group.after if number < MAX_GROUPS],
                len(group.tasks),
                [task.node.number for task in group.tasks if task in drawn],
            ]
            for group in groups[:MAX_GROUPS]
        ]
        joins = [task.node.number for task in timeline if after and not task.cores]
        return {"groups": rows, "after": after, "joins": joins}


def _short(cycles: float) -> float:
    """To a tenth, and with no `.0` in JSON."""
    rounded = round(cycles, 1)
    return int(rounded) if rounded == int(rounded) else rounded


def _written(work: Work) -> str:
    """What an instruction writes on chip."""
    writes = (access for access in work.accesses if access.mode != READ)
    return ", ".join(f"{format_bytes(x.region.size)} of {x.storage.name}" for x in writes)


def _described(buffer: Buffer) -> tuple[str, str]:
    shaped, hint = Shaped.of(buffer.op.result), buffer.op.result.name_hint
    return f"%{hint}" if hint else "", f"{format_shape(shaped.shape)}x{shaped.dtype}"


def _step_name(step: Step) -> str:
    return step.name if isinstance(step, Work) else "wait_flag"


def _reason_name(reason: Reason) -> str:
    return f"waits for {reason}" if isinstance(reason, Pipe) else reason.value
