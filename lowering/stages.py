"""The lowering stages that a module has been through. None runs twice."""

from __future__ import annotations

from enum import StrEnum

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr
from xdsl.utils.hints import isa

from ..tile_dialect.diagnostics import CompileError

STAGES = "npu.stages"


class Stage(StrEnum):
    """In the order in which they run."""

    CONVERTED = "converted"
    SCHEDULED = "scheduled"
    PLANNED = "planned"
    SYNCHRONISED = "synchronised"


def stages_of(module: ModuleOp) -> list[Stage]:
    if (recorded := module.attributes.get(STAGES)) is None:
        return []
    names = [stage.value for stage in Stage]
    if not isa(recorded, ArrayAttr[StringAttr]) or any(s.data not in names for s in recorded.data):
        raise CompileError.at(module, f"{STAGES} must be a list of names from {names}")
    return [Stage(name.data) for name in recorded.data]


def is_past(module: ModuleOp, stage: Stage) -> bool:
    """Whether this stage or a later one has run, so that it is too late for this one."""
    order = list(Stage)
    return any(order.index(done) >= order.index(stage) for done in stages_of(module))


def record_stage(module: ModuleOp, stage: Stage) -> None:
    names = (StringAttr(done.value) for done in (*stages_of(module), stage))
    module.attributes[STAGES] = ArrayAttr(names)
