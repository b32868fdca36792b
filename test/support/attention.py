"""Makes small programs run as large attention does: one kernel, with loops over rows and keys."""

from dataclasses import replace

from xdsl.rewriter import InsertPoint, Rewriter

from tilec.tile_dialect.ops.kernel import KernelOp
from tilec.tile_dialect.ops.opcode import Opcode
from tilec.tile_dialect.types.schedule import Operand, Residence
from tilec.tile_dialect.types.shaped import Shaped, is_tensor, round_up

from .schedules import compiled_until


def fuse_by_hand(module, with_masks):
    """Gives one kernel of all that depends on float arguments, and if asked of whole masks too."""
    compiled_until(module, "auto-cast")
    (function,) = module.ops
    *ops, end = function.body.block.ops
    inside = {x for x in function.args if is_tensor(x) and Shaped.of(x).dtype.is_float}
    fused = []
    for op in (x for x in ops if isinstance(x, Opcode)):
        is_matrix = sum(size > 1 for size in Shaped.of(op.results[0]).shape) > 1
        if inside.intersection(op.operands) or (with_masks and is_matrix):
            inside.update(op.results)
            fused.append(op)
            op.detach()
    Rewriter.insert_op(kernel := KernelOp.get(fused, end.operands), InsertPoint.before(end))
    end.operands = kernel.results
    return kernel


def in_small_tiles(schedule, rows=16, keys=32, block=48, lag=1, strips=1, stays=Residence.STREAMED):
    """`block` is of the rows. Keys and values stay in l1 as `stays` says."""
    loops = []
    for loop in schedule.loops:
        if loop.name == "m":
            own = min(block, loop.extent)
            loop = loop._replace(block=own, tile=min(rows, round_up(own, 2)))
        elif loop.name == "k":
            size = min(keys, loop.extent)
            loop = loop._replace(block=loop.extent, tile=size, step=min(size, 16))
        loops.append(loop)
    operands = tuple(
        x if x.residence is Residence.COMPUTED else Operand(stays, stepwise=strips > 1)
        for x in schedule.operands
    )
    return replace(schedule, loops=tuple(loops), operands=operands, lag=lag, strips=strips)
