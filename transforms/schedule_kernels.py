"""`schedule-kernels`: gives each `tile.kernel` that has none a schedule.

    tile.kernel {schedule = #tile.schedule<loops [i0 = 1000 block 21 tile 7, i1 = 64 tile 64]>}

A schedule that is there already is checked, and kept. Kernels of equal structure are searched once.
It guarantees that `emit-tiles` can obey every schedule, within the memories of the chip.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ..tile_dialect.chips import Chip, chip_of
from ..tile_dialect.diagnostics import remark, wants_remarks
from ..tile_dialect.hardware.units import Space
from ..tile_dialect.ops.call import CallOp
from ..tile_dialect.ops.kernel import KernelOp
from ..tile_dialect.ops.opcode import Opcode
from ..tile_dialect.ops.view import ReinterpretOp, ViewOp
from ..tile_dialect.program import ONE_CORE, roots
from ..tile_dialect.types.shaped import is_tensor
from .tiling.body.steps import Body
from .tiling.cost.estimate import estimate
from .tiling.fusion.kernels import analysed, checked_plan, chosen_plan, group_of, tidied_kernels
from .tiling.graph.computation import Group, is_argument
from .tiling.graph.nodes import whole_node
from .tiling.indexing.grid import require_tile_sizes
from .tiling.search.choice import Chooser, proposals
from .tiling.search.matmul import describe, shares_of_cores
from .tiling.search.tuned_tiles import TunedTiles

_MOST_SIBLINGS = 4

_Kernels = Mapping[KernelOp, tuple[Group, Body]]


@dataclass(frozen=True)
class ScheduleKernels(ModulePass):
    """Chooses the loops, tiles and resident operands of each kernel."""

    name = "schedule-kernels"

    vec_tile: tuple[int, ...] = ()
    """The tile's sizes on the last axes of a vector kernel. By default they are chosen."""
    cube_tile: tuple[int, ...] = ()
    """M and N of a matmul's tile, and the K that one load brings. By default they are chosen."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.schedule(op)

    def schedule(self, op: ModuleOp) -> TunedTiles:
        """Applies the pass, and gives the kernels whose tiles it chose."""
        require_tile_sizes(self.vec_tile, self.cube_tile)
        chooser = Chooser(chip_of(op), self.vec_tile, self.cube_tile, TunedTiles(op))
        for function in roots(op):
            _schedule(function, chooser)
        return chooser.tuned


def _schedule(function: func.FuncOp, chooser: Chooser) -> None:
    chip, found = chooser.chip, tidied_kernels(function)
    groups = {x: group_of(x.ops, x.yielded, whole_node) for x in found if x.ops}
    kernels = {x: (own, analysed(own)) for x, own in groups.items() if not own.is_empty}
    is_all = not any(map(_is_other_work, function.body.block.ops))
    cores = _shared_cube_cores(kernels, chip)
    is_open = all(kernel.schedule is None for kernel in kernels)
    if is_all and is_open and not chooser.vec_tile and _is_faster_on_one_core(kernels, chip):
        function.attributes[ONE_CORE], cores = UnitAttr(), dict.fromkeys(kernels, 1)
    for kernel, (group, body) in kernels.items():
        is_given = kernel.schedule is not None
        if kernel.schedule is not None:
            plan = checked_plan(group, kernel.schedule, chip, kernel)
        else:
            is_alone = is_all and len(kernels) == 1 and not body.sizes
            plan = chosen_plan(group, body, chooser, cores.get(kernel), runs_alone=is_alone)
            kernel.schedule = plan.schedule
        if wants_remarks():
            cycles = "" if body.sizes else f", estimated at {estimate(plan, chip):,.0f} cycles"
            how, tasks = "given a schedule of" if is_given else "scheduled as", plan.tasks
            remark(kernel, f"{how} {tasks} task{'s' * (tasks > 1)}{cycles}: {plan.schedule}")


def _is_other_work(op: Operation) -> bool:
    if isinstance(op, ReinterpretOp | ViewOp) and is_tensor(op.result):
        return False
    return not isinstance(op, KernelOp) and (bool(op.regions) or isinstance(op, Opcode | CallOp))


def _is_faster_on_one_core(kernels: _Kernels, chip: Chip) -> bool:
    """One core may start sooner than many, and one task is picked up only once."""
    bodies = [body for _, body in kernels.values()]
    saved = chip.cycles(
        chip.launch_us - chip.single_core_launch_us + chip.task_pickup_us * (len(bodies) - 1)
    )
    elements = sum(prod(body.extents) for body in bodies)
    if not bodies or elements > saved * chip.paths[Space.UB, Space.GM].rate:
        return False
    for body in bodies:
        if body.matmuls or not (alone := proposals(body, chip, 1)):
            return False
        saved -= alone[0].cycles - proposals(body, chip)[0].cycles
    return saved > 0


def _shared_cube_cores(kernels: _Kernels, chip: Chip) -> dict[KernelOp, int]:
    """Matmuls that wait for the same tensor and for nothing else can run side by side."""
    siblings: dict[tuple[SSAValue, object], list[KernelOp]] = {}
    for kernel, (group, body) in kernels.items():
        if body.matmuls and not body.is_mixed and not body.sizes:
            for shared in group.inputs:
                if all(value is shared or is_argument(value) for value in group.inputs):
                    siblings.setdefault((shared, kernel.parent), []).append(kernel)
    cores: dict[KernelOp, int] = {}
    for own in siblings.values():
        if 1 < len(own) <= _MOST_SIBLINGS and cores.keys().isdisjoint(own):
            cores.update(zip(own, shares_of_cores([describe(kernels[x][1], chip) for x in own])))
    return cores
