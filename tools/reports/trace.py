"""A run in Chrome's JSON trace format, which Perfetto opens.

A core is a process, and its tasks and each of its pipes are threads. One more process has the
launch, the critical path and the traffic to global memory.
"""

from __future__ import annotations

import json
from collections.abc import Iterator

from xdsl.ir import Operation

from ...simulator.analysis.links import Executed, released
from ...simulator.analysis.task_groups import leaf_of
from ...simulator.state.steps import Work
from ...simulator.timing.timeline import CoreId, TaskSpan
from ...tile_dialect.hardware.units import CORE_PIPES, Pipe
from .digest import Digest, cause_name, transfer_of

_Event = dict[str, object]
_Track = tuple[int, int]

_TRACKS_PER_PROCESS = 10
_RUN, _CRITICAL_PATH = (1, _TRACKS_PER_PROCESS), (1, _TRACKS_PER_PROCESS + 1)


def trace(digest: Digest) -> str:
    encode = json.JSONEncoder(separators=(",", ":")).encode
    about = {"title": digest.title, "times": "simulated", "omitted": digest.omissions}
    events = ",\n".join(map(encode, _Tracer(digest).events()))
    return f'{{"displayTimeUnit":"ns","otherData":{encode(about)},"traceEvents":[\n{events}\n]}}\n'


class _Tracer:
    def __init__(self, digest: Digest) -> None:
        self._digest = digest
        cores = sorted({part.core for task in digest.tasks for part in task.cores})
        self._processes = {core: number for number, core in enumerate(cores, 2)}
        self._threads: dict[tuple[CoreId, Pipe | None], _Track] = {}

    def events(self) -> Iterator[_Event]:
        slices = [event for task in self._digest.tasks for event in self._task(task)]
        yield from _named("process", _RUN, self._digest.title)
        yield from _named("thread", _RUN, "run")
        yield from _named("thread", _CRITICAL_PATH, "critical path")
        for core in self._processes:
            name = self._digest.core_name(core, padded=True)
            yield from _named("process", self._track(core), name)
        for (_, pipe), track in sorted(self._threads.items(), key=lambda item: item[1]):
            yield from _named("thread", track, pipe or "tasks")
        yield from self._run()
        yield from self._waits()
        yield from slices

    def _run(self) -> Iterator[_Event]:
        digest, launch = self._digest, self._digest.launch
        yield self._slice(_RUN, "run", "launch", -launch, 0)
        end, omitted = digest.run.report.cycles - launch, " ".join(digest.omissions)
        yield self._slice(_RUN, "run", digest.run.compiled.name, 0, end, omitted=omitted)
        for x in digest.segments:
            if self._nanoseconds(x.start) == self._nanoseconds(x.end):
                continue
            name = cause_name(x) + (f": {x.step.name}" if isinstance(x.step, Work) else "")
            source = str(digest.origin(x)[1] or "")
            core = x.core and digest.core_name(x.core, padded=True)
            yield self._slice(
                _CRITICAL_PATH, "critical path", name, x.start, x.end, core=core, source=source
            )
        traffic, scale = digest.traffic, digest.chip.mhz / 1000
        last = None
        for number, rates in enumerate([*zip(traffic.read, traffic.written), (0.0, 0.0)]):
            values = {key: round(x * scale, 1) for key, x in zip(("read", "written"), rates)}
            if values != last:
                time, last = self._nanoseconds(number * traffic.interval) / 1000, values
                head = {"ph": "C", "name": "gm GB/s", "pid": _RUN[0], "tid": _RUN[1]}
                yield {**head, "ts": time, "args": values}

    def _waits(self) -> Iterator[_Event]:
        tracks: dict[int, _Track] = {}
        for task, name, start, signals in self._digest.waits:
            if (rank := task.node.rank) not in tracks:
                process = 2 + len(self._processes) + rank
                track = tracks[rank] = process, process * _TRACKS_PER_PROCESS
                yield from _named(
                    "process", track, self._digest.in_rank(rank, "AICPU", padded=True)
                )
                yield from _named("thread", track, "waits")
            about: dict[str, object] = {"source": self._source(task)}
            if signals:
                sender, op, _ = signals[-1]
                about["last_signal_rank"] = sender.node.rank
                about["last_signal_source"] = self._source(sender, op)
            yield self._slice(tracks[rank], "wait", name, start, task.end, **about)

    def _task(self, task: TaskSpan) -> Iterator[_Event]:
        digest = self._digest
        row = digest.run.report.ops[digest.attribution.row(task.node)]
        about = {
            "task": task.node.number,
            "op": row.op,
            "scope": row.scope,
            "source": self._source(task),
            "cycles_waited_for_a_core": round(task.picked - task.ready),
            "on_critical_path": task in digest.critical,
        }
        for part in task.cores:
            track, end = self._track(part.core), released(task, part.core)
            yield self._slice(track, "pickup", "pickup", task.picked, task.start)
            yield self._slice(track, "task", leaf_of(task), task.start, end, **about)
            if task not in digest.instructions:
                for pipe, busy in digest.stalls.busy[part].items():
                    if busy:
                        track, name = self._track(part.core, pipe), "folded"
                        share = round(busy / (end - task.start), 3)
                        yield self._slice(track, name, name, task.start, end, busy_share=share)
        yield from (self._instruction(task, x) for x in digest.instructions.get(task, ()))

    def _instruction(self, task: TaskSpan, executed: Executed) -> _Event:
        core, work, span, stalled, producer = executed
        return self._slice(
            self._track(core, work.pipe),
            "instruction",
            work.name,
            span.start,
            span.end,
            source=self._source(task, work.op),
            cycles=round(span.end - span.start),
            gm=transfer_of(executed),
            stalled_cycles=round(stalled),
            stalled_on=producer and producer.span.step.pipe,
        )

    def _source(self, task: TaskSpan, op: Operation | None = None) -> str:
        return str(self._digest.attribution.position(task.node.op, op) or "")

    def _track(self, core: CoreId, pipe: Pipe | None = None) -> _Track:
        if (core, pipe) not in self._threads:
            # A pipe that the core lacks is a hazard, and is shown all the same.
            process, order = self._processes[core], [None, *CORE_PIPES[core.kind], *Pipe]
            thread = list(dict.fromkeys(order)).index(pipe)
            self._threads[core, pipe] = process, process * _TRACKS_PER_PROCESS + thread
        return self._threads[core, pipe]

    def _slice(
        self, track: _Track, category: str, name: str, start: float, end: float, **args: object
    ) -> _Event:
        # Both ends are rounded, so that slices which touch do not come to overlap.
        first, last = self._nanoseconds(start), self._nanoseconds(end)
        head = {"ph": "X", "cat": category, "name": name, "pid": track[0], "tid": track[1]}
        given = {key: value for key, value in args.items() if value not in (None, "")}
        return {**head, "ts": first / 1000, "dur": (last - first) / 1000, "args": given}

    def _nanoseconds(self, time: float) -> int:
        return round(round(self._digest.launch + time, 3) * 1000 / self._digest.chip.mhz)


def _named(what: str, track: _Track, name: str) -> Iterator[_Event]:
    head = {"ph": "M", "pid": track[0], "tid": track[1], "ts": 0}
    yield {**head, "name": f"{what}_name", "args": {"name": name}}
    yield {**head, "name": f"{what}_sort_index", "args": {"sort_index": track[1]}}
