"""The figures of one run. All times are simulated."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..tile_dialect.diagnostics import Position


@dataclass(frozen=True)
class PipeUse:
    """The cycles for which a pipe was busy, over the cores of one kind that ran a task."""

    mean_cycles: float
    max_cycles: float


@dataclass(frozen=True)
class OpRow:
    """One operation of the user's program, with those that were fused into it."""

    scope: str
    """The path of its module, such as `model.layers.3.mlp`, or empty."""
    op: str
    position: Position | None
    cycles: int
    """Its share of the run. Tasks that run at the same time share it."""
    bound_cycles: int
    """The least that its work would take with the chip to itself."""
    gm_bytes: int
    """Read and written."""
    fused: tuple[str, ...]


@dataclass(frozen=True)
class Report:
    arch: int
    chip: dict[str, str | float]
    """The part as `base`, and the settings that a TOML file has changed in it."""
    cycles: int
    """From the launch to the end of the last task."""
    time_us: float
    bound_cycles: int
    """What no schedule of this computation can beat."""
    launch_cycles: int
    tasks: int
    leaves: int
    """The distinct leaves that ran."""
    gm_read_bytes: int
    gm_write_bytes: int
    workspace_bytes: int
    """Global memory that the program allocates and does not return."""
    peak_bytes: dict[str, int]
    """By on-chip space: where the highest buffer ends."""
    cores_used: dict[str, int]
    """By kind of core."""
    pipes: dict[str, dict[str, PipeUse]]
    """By kind of core, then by pipe. A kind that ran no task is left out."""
    ranks: int
    """Tasks and bytes are summed over them, and `cores_used` is the most of any."""
    messages: int
    """The copies and signals that go from one rank to another."""
    link_bytes: int
    stand_ins: tuple[str, ...]
    """The data that steered a run without values, and that it had to make up."""
    ops: tuple[OpRow, ...] = field(repr=False)
    """In program order. Their cycles add up to the run's, less the launch."""
