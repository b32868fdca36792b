"""Compiles programs with schedules that a test gives, as a plug-in would."""

from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.ops.kernel import KernelOp
from tilec.tile_dialect.types.schedule import Schedule
from tilec.tile_dialect.verifier import verify
from tilec.transforms.authoring.pipeline import steps

from . import parse


def kernels_of(module):
    return [op for op in module.walk() if isinstance(op, KernelOp)]


def compiled_until(module, name):
    """Applies `tile-compile` up to and with that pass. Gives the passes that are left."""
    left = steps(TileCompile(), module)
    for step in left:
        step.apply(new_context(), module)
        if step.name == name:
            break
    return left


def chosen_schedules(text):
    compiled_until(module := parse(text), "schedule-kernels")
    return [kernel.schedule for kernel in kernels_of(module)]


def compiled_with(text, *schedules):
    """One for each kernel that `fuse-kernels` leaves."""
    left = compiled_until(module := parse(text), "fuse-kernels")
    for kernel, schedule in zip(kernels_of(module), schedules, strict=True):
        kernel.schedule = Schedule.parse(schedule)
    for step in left:
        step.apply(new_context(), module)
    verify(module)
    return module


def as_one_kernel(text):
    """The program with all that its function does in one kernel, whether or not that pays."""
    compiled_until(module := parse(text), "auto-cast")
    (function,) = module.ops
    *ops, end = function.body.block.ops
    for op in ops:
        op.detach()
    kernel = KernelOp.get(ops, end.operands)
    function.body.block.insert_op_before(kernel, end)
    end.operands = kernel.results
    return str(module)
