"""When and where everything ran. Times are simulated cycles from the end of the launch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ...tile_dialect.hardware.units import Core, Pipe
from ..state.steps import GlobalAccess, Step
from ..state.task_graph import Node


class CoreId(NamedTuple):
    rank: int
    kind: Core
    number: int


class StepSpan(NamedTuple):
    """One step on its pipe. A wait or a barrier lasts for as long as it holds the pipe."""

    step: Step
    issued: float
    start: float
    end: float
    visible: float
    """When its result can be used, or its flag is up."""
    access: GlobalAccess | None = None
    """What a global copy moves."""


@dataclass(eq=False, slots=True)
class CoreSpan:
    """What one core does for a task."""

    core: CoreId
    previous: TaskSpan | None = field(repr=False)
    """The task that had the core before."""
    steps: list[StepSpan] = field(default_factory=list[StepSpan])
    """In order for each pipe. The n-th wait on a flag takes its n-th set."""
    busy: dict[Pipe, float] = field(default_factory=dict[Pipe, float])


@dataclass(eq=False, slots=True)
class TaskSpan:
    """One node of the task graph."""

    node: Node
    ready: float
    """When the last of the nodes that it follows ended."""
    freed_by: TaskSpan | None = field(repr=False)
    """That node."""
    picked: float
    """When it got its cores."""
    start: float
    """When they had picked it up."""
    end: float
    cores: list[CoreSpan] = field(default_factory=list[CoreSpan])
    """Empty for a meeting point or a wait; a cube core and two vector cores for a mixed task."""


Timeline = list[TaskSpan]
"""By node number."""
