"""What a task does, as a list of steps on pipes. The hazard checks and the timing both read it.

A step is made once for an op and its run-time windows, and leaves out where in global memory it
goes. Tasks that differ only there have equal lists, which are checked once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Operation

from ...lowering.npu import Flag
from ...tile_dialect.chips import Path
from ...tile_dialect.hardware.units import Pipe
from ...tile_dialect.ops.options import read_options
from ...tile_dialect.ops.transfer import BYPASS_L2
from .memory import Mode, Storage, StorageWindow, View
from .regions import Region


class Access(NamedTuple):
    storage: Storage
    region: Region
    mode: Mode


@dataclass(eq=False, slots=True)
class Work:
    """An instruction, or a read by the scalar unit."""

    op: Operation
    name: str
    pipe: Pipe
    cycles: float
    """How long it holds the pipe; for a global copy, at the least."""
    accesses: tuple[Access, ...]
    """On chip, the reads first."""
    in_order: bool
    """Whether it has finished when the next instruction of its pipe starts."""
    scratch: tuple[Access, ...] = ()
    buffers: tuple[View, ...] = ()
    """The buffer of each access, and then of each scratch."""
    global_mode: Mode | None = None
    """How it touches its window of global memory, if it has one."""
    path: Path | None = None
    """The way that a global copy takes."""
    arithmetic: float = 0.0
    """The cycles of it that no choice of tiles avoids."""
    execute: Callable[[StorageWindow | None, float | None], None] | None = None
    """Computes its values, given its global window and its run-time scalar."""

    @property
    def bypasses_l2(self) -> bool:
        return read_options((BYPASS_L2,), self.op.attributes)[BYPASS_L2.name]


@dataclass(eq=False, slots=True)
class SetFlag:
    op: Operation
    pipe: Pipe
    flag: Flag
    previous: Operation | None = None
    """The last set of the same flag, if no wait for it was issued between the two."""


@dataclass(eq=False, slots=True)
class WaitFlag:
    op: Operation
    pipe: Pipe
    flag: Flag
    unit_flag: bool = False


class CrossFlag(NamedTuple):
    """A counter between two cores of a mixed task: 0 is the cube core, 1 and 2 the vector cores."""

    source: int
    target: int
    id: int


@dataclass(eq=False, slots=True)
class SetCrossFlag:
    op: Operation
    pipe: Pipe
    flag: CrossFlag


@dataclass(eq=False, slots=True)
class WaitCrossFlag:
    op: Operation
    pipe: Pipe
    flag: CrossFlag


@dataclass(eq=False, slots=True)
class Barrier:
    op: Operation
    pipe: Pipe | None
    """None for all pipes."""


Step = Work | SetFlag | WaitFlag | SetCrossFlag | WaitCrossFlag | Barrier

Trace = tuple[Step, ...]
"""The steps of a task, in an order in which every wait follows its set."""


class GlobalAccess(NamedTuple):
    storage: Storage
    region: Region
    mode: Mode
    work: Work


class Segment:
    """Steps that one core issues in a row. Only the first may wait for another core."""

    __slots__ = ("awaited", "raised", "steps")

    def __init__(self, steps: Trace) -> None:
        self.steps = steps
        self.awaited = next((x.flag for x in steps[:1] if type(x) is WaitCrossFlag), None)
        self.raised = [step.flag for step in steps if type(step) is SetCrossFlag]


Occurrence = tuple[Segment, tuple[GlobalAccess, ...]]
"""A segment, and where its steps go in global memory this time."""
