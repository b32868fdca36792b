"""Does at random what a user may do: groups ops into kernels, and edits their schedules."""

from dataclasses import replace
from math import prod

from xdsl.rewriter import InsertPoint, Rewriter

from support.schedules import compiled_until, kernels_of
from tilec.tile_dialect.chips import chip_of
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.ops.kernel import KernelOp
from tilec.tile_dialect.ops.opcode import Opcode
from tilec.tile_dialect.types.schedule import UNBOUNDED, Residence
from tilec.tile_dialect.types.shaped import ceil_div, is_tensor, round_up
from tilec.tile_dialect.verifier import verify
from tilec.transforms.tiling.fusion.kernels import checked_plan, group_of
from tilec.transforms.tiling.graph.nodes import whole_node

_EDITS = 24
_GROUPINGS = 6
_MOST_ITERATIONS = 48
"""Of one kernel. Each is interpreted again after every pass."""


def edit_schedules(module, rng):
    """Keeps each edit that is accepted."""
    for kernel in (x for x in kernels_of(module) if x.schedule):
        group = group_of(kernel.ops, kernel.yielded, whole_node)
        most = max(_MOST_ITERATIONS, _iterations(kernel.schedule))
        for _ in range(rng.randint(1, _EDITS)):
            schedule = _edited(kernel.schedule, rng)
            if _iterations(schedule) <= most:
                try:
                    checked_plan(group, schedule, chip_of(module), kernel)
                    kernel.schedule = schedule
                except CompileError:
                    continue


def _iterations(schedule):
    def count(loop):
        extent, block = (min(x, 64) if loop.extent == UNBOUNDED else x for x in loop[1:3])
        steps = ceil_div(loop.tile, loop.step or loop.tile)
        return ceil_div(extent, block) * ceil_div(block, loop.tile) * steps

    return prod(map(count, schedule.loops))


def _part_of(size, rng):
    """Now and then too large."""
    part = ceil_div(size, rng.choice([1, 1, 2, 2, 3, 4]))
    return rng.choice([part, round_up(part, rng.choice([2, 16, 16, 64])), rng.randint(1, size + 1)])


def _edited(schedule, rng):
    kind = rng.choice(
        ["sizes", "sizes", "order", *["operand", "operand", "lag"] * bool(schedule.operands)]
    )
    if kind == "order" or not schedule.loops:
        return replace(schedule, loops=tuple(rng.sample(schedule.loops, len(schedule.loops))))
    if kind == "lag":
        return replace(schedule, lag=rng.choice([0, 1, 1, 2]), strips=rng.choice([1, 1, 2, 3, 4]))
    if kind == "operand":
        operands = list(schedule.operands)
        old = operands[number := rng.randrange(len(operands))]
        flags = {name: rng.random() < 0.35 for name in old._fields[1:]}
        residence = rng.choice([old.residence, Residence.RESIDENT, *Residence])
        operands[number] = old._replace(residence=residence, **flags)
        return replace(schedule, operands=tuple(operands))
    loop = rng.choice(schedule.loops)
    if loop.extent == UNBOUNDED:
        block, tile = ceil_div(UNBOUNDED, rng.randint(1, 5)), _part_of(64, rng)
    else:
        block = rng.choice([loop.block, loop.extent, _part_of(loop.extent, rng)])
        tile = rng.choice([min(loop.tile, block), *[_part_of(block, rng)] * 3])
    step = loop.step and rng.choice([tile, 16, 32, 64])
    return schedule.with_loop(loop.name, block=block, tile=tile, step=step)


def group_ops(module, rng):
    """Gives a copy with some runs of ops in kernels, which the tiler accepts."""
    for _ in range(_GROUPINGS):
        trial = module.clone()
        if ops := [op for op in trial.walk() if isinstance(op, Opcode)]:
            _wrap(rng.choice(ops), rng)
        try:
            verify(trial)
            compiled_until(trial.clone(), "emit-tiles")
            module = trial
        except CompileError:
            continue
    return module


def _wrap(first, rng):
    """It may also yield what nothing uses, a value twice, and a value from outside."""
    ops, length = [first], rng.choice([1, 2, 3, 5, 8, 30])
    while len(ops) < length and isinstance(ops[-1].next_op, Opcode):
        ops.append(ops[-1].next_op)
    made, following = [x for op in ops for x in op.results], ops[-1].next_op
    uses = {x: [use for use in x.uses if use.operation not in ops] for x in made}
    yielded = [x for x in made if uses[x]]
    taken = [x for op in ops for x in (*op.operands, *op.results) if is_tensor(x)]
    yielded += rng.sample(taken, min(len(taken), rng.choice([0, 0, 1, 2])))
    rng.shuffle(yielded)
    for op in ops:
        op.detach()
    Rewriter.insert_op(kernel := KernelOp.get(ops, yielded), InsertPoint.before(following))
    for value, result in zip(yielded, kernel.results):
        for use in uses.get(value, ()):
            use.operation.operands[use.index] = result
