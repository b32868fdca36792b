"""A ring of slots in gm between a cube core of 2201 and its vector cores."""

from tilec.lowering import npu
from tilec.lowering.npu import Unit
from tilec.tile_dialect.hardware.units import Core, Pipe


class Handover:
    """One core's end of it. Each message goes through the same calls in order, with its number.

    The sender does `reserve`, its stores and `push`, and the receiver `pop`, its loads and `free`.
    The receiver reports `period` free slots at a time.
    """

    def __init__(self, kernel, sender, number, slots, period=1):
        self._kernel, self._slots, self._period = kernel, slots, period
        storing = Pipe.FIX if sender is Core.AIC else Pipe.MTE3
        self._ready = sender, storing, 2 * number
        self._free = Core.AIV if sender is Core.AIC else Core.AIC, Pipe.MTE2, 2 * number + 1
        self._is_sender = kernel.unit.core is sender
        for _ in range(0 if self._is_sender else slots // period):
            self._flag(npu.SetCrossFlagOp, *self._free)

    def slot(self, message):
        return self._kernel.remainder(message, self._slots)

    def reserve(self, message):
        with self._kernel.when("eq", self._kernel.remainder(message, self._period), 0):
            self._flag(npu.WaitCrossFlagOp, *self._free)

    def push(self):
        self._flag(npu.SetCrossFlagOp, *self._ready)

    def pop(self):
        self._flag(npu.WaitCrossFlagOp, *self._ready)

    def free(self, message):
        last = self._period - 1
        with self._kernel.when("eq", self._kernel.remainder(message, self._period), last):
            self._flag(npu.SetCrossFlagOp, *self._free)

    def close(self, is_cut_short=False):
        """Takes back the reports that are left: one fewer if the last period is not complete."""
        for _ in range(self._slots // self._period - is_cut_short if self._is_sender else 0):
            self._flag(npu.WaitCrossFlagOp, *self._free)

    def _flag(self, kind, source, pipe, event):
        own = self._kernel.unit
        for vector in (Unit.AIV0, Unit.AIV1) if own is Unit.AIC else (own,):
            ends = (Unit.AIC, vector) if source is Core.AIC else (vector, Unit.AIC)
            self._kernel.insert(kind.get(npu.CrossFlag(ends[0], pipe, ends[1], Pipe.S, event)))
