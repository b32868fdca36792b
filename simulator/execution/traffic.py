"""What a run reads and writes in global memory, taken in program order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from math import prod

from ..state.hazard import HazardKind, HazardLog
from ..state.memory import READ, WRITE, Storage, View
from ..state.region_index import Coverage
from ..state.regions import Region, union_size
from ..state.steps import GlobalAccess
from .replay import Replay


class Traffic:
    def __init__(self, log: HazardLog) -> None:
        self._log = log
        self.read_bytes = 0
        self.written_bytes = 0
        self._written: dict[Storage, Coverage] = defaultdict(Coverage)
        self._inputs: dict[Storage, set[Region]] = defaultdict(set)

    def record(self, accesses: Iterable[GlobalAccess]) -> None:
        for access in accesses:
            storage, region, mode, _ = access
            if mode != WRITE and not storage.is_argument:
                self.check_written(access)
            if mode == READ:
                self.read_bytes += region.size
                written = self._written.get(storage)
                if storage.is_argument and not (written and written.touches(region)):
                    self._inputs[storage].add(region)
            else:
                self.written_bytes += region.size
                self._written[storage].add(region)

    def record_replay(self, replay: Replay) -> None:
        """Box by box, unless it matters which of a box's copies reads unwritten bytes."""
        is_clean = all(self._is_uniform(x) for x in replay.outline if x.mode != WRITE)
        totals = self.read_bytes + replay.read_bytes, self.written_bytes + replay.written_bytes
        self.record(replay.outline if is_clean else replay.distinct)
        self.read_bytes, self.written_bytes = totals

    def _is_uniform(self, read: GlobalAccess) -> bool:
        """Whether all of it has been written, or, in an argument, none of it."""
        written = self._written.get(read.storage)
        if written is None or (read.storage.is_argument and not written.touches(read.region)):
            return read.storage.is_argument
        return written.first_unwritten(read.region) is None

    def check_written(self, read: GlobalAccess) -> None:
        """Reports a read of allocated bytes that nothing has written."""
        storage, region, _, work = read
        address = None if storage.is_argument else self._written[storage].first_unwritten(region)
        if address is not None:
            message = (
                f"{work.name} reads byte {address} of {storage.name} in gm, which is unwritten"
            )
            self._log.add(HazardKind.UNWRITTEN_READ, [work.op], message)

    def unwritten_elements(self, view: View) -> int:
        """How many of a memref's elements nothing has written."""
        if (region := view.region) is None:
            return 0
        written = self._written[view.storage].regions if view.storage in self._written else ()
        missing = union_size([*written, region]) - (union_size(written) if written else 0)
        return prod(view.shape) * missing // region.size

    def input_bytes(self) -> int:
        """The distinct bytes of arguments that were read before anything wrote them."""
        return sum(map(union_size, self._inputs.values()))

    def output_bytes(self, returned: Collection[Storage]) -> int:
        """The distinct bytes written that the caller can see."""
        return sum(
            union_size(written.regions)
            for storage, written in self._written.items()
            if storage.is_argument or storage in returned
        )
