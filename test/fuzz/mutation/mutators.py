"""The ways to break a program. Each changes a module in place, or says that it found nothing to."""

from xdsl.dialects import func
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator

from tilec.lowering import npu
from tilec.tile_dialect.chips import chip_of
from tilec.tile_dialect.ops.call import CallOp
from tilec.tile_dialect.types.shaped import Shaped

from .tracing import memory_of, unit_of


def _all(op, kind):
    return [nested for nested in op.walk() if isinstance(nested, kind)]


def _leaf_of(op):
    return op if isinstance(op, func.FuncOp) else _leaf_of(op.parent_op())


def _instruction(op):
    """On 2201 the cube core's flags for its two vector cores are one instruction."""
    is_paired = not chip_of(_leaf_of(op).parent_op()).joins_cores
    pairs = [op, op.next_op], [op.prev_op, op]
    return next((pair for pair in pairs if is_paired and npu.are_pair(*pair)), [op])


def _drop(op, rng):
    for part in _instruction(op):
        Rewriter.erase_op(part)
    return True


def _uses_of_flag(op):
    """Every set and wait of its flag. On 2201 that includes those of the other vector core."""
    leaf = _leaf_of(op)
    if isinstance(op, npu.FlagOp):
        return [x for x in _all(leaf, npu.FlagOp) if (x.flag, unit_of(x)) == (op.flag, unit_of(op))]
    if chip_of(leaf.parent_op()).joins_cores:
        return [x for x in _all(leaf, npu.CrossFlagOp) if x.flag == op.flag]
    return [x for x in _all(leaf, npu.CrossFlagOp) if x.flag.event == op.flag.event]


def _drop_flag(op, rng):
    """One set or wait, or more often every use of its flag, which leaves them paired."""
    if rng.random() < 0.3:
        return _drop(op, rng)
    for other in _uses_of_flag(op):
        Rewriter.erase_op(other)
    return True


def _precharge(op, rng):
    """More sets at the start and as many waits at the end, which let one core run further ahead."""
    times = rng.choice([1, 1, 2, 15])
    for program in npu.programs_of(_leaf_of(op)):
        own = {(type(x), x.flag): x for x in _uses_of_flag(op) if program.is_ancestor(x)}
        copies = [x.clone() for _ in range(times) for x in own.values()]
        if any(isinstance(x, npu.SetCrossFlagOp) for x in copies):
            Rewriter.insert_op(copies, InsertPoint.at_start(program.body))
        else:
            Rewriter.insert_op(copies, InsertPoint.before(program.body.last_op))
    return True


def _move(op, rng):
    """Up or down past at most four instructions, into a loop or a branch, or out of one."""
    program = next(iter(x for x in _all(_leaf_of(op), npu.CoreOp) if x.is_ancestor(op)), None)
    stops = [
        other
        for other in (program or _leaf_of(op)).regions[0].walk()
        if other is op or isinstance(other, npu.Instruction) or other.has_trait(IsTerminator)
    ]
    target = stops.index(op) + rng.choice([-4, -2, -1, -1, 2, 2, 3, 5])
    if not 0 <= target < len(stops):
        return False
    for part in _instruction(op):
        part.detach()
        Rewriter.insert_op(part, InsertPoint.before(stops[target]))
    return True


def _drop_window(call, rng):
    """Edges come from the windows that calls declare. With none, a call would declare all."""
    windows = call.windows
    if len(windows) < 2:
        return False
    del windows[rng.randrange(len(windows))]
    stated = {"after": call.after, "result_types": call.result_types}
    lesser = CallOp.get(call.callee, call.arguments, windows, call.attributes, **stated)
    Rewriter.replace_op(call, lesser)
    return True


def _overlap(buffer, rng):
    """Puts a buffer on another, or partly so."""
    shaped, leaf = Shaped.of(buffer.result), _leaf_of(buffer)
    memory = chip_of(leaf.parent_op()).memories[shaped.space]
    places = [
        address
        for other in _all(leaf, npu.BufferOp)
        if memory_of(other) == memory_of(buffer) and other.address != buffer.address
        for address in (other.address, other.address, other.address + memory.alignment)
        if address + shaped.storage_bytes <= memory.free
    ]
    if places:
        buffer.set_address(rng.choice(places))
    return bool(places)


def _shrink(buffer, rng):
    shaped = Shaped.of(buffer.result)
    shape, axes = list(shaped.shape), [n for n, size in enumerate(shaped.shape) if size > 1]
    if axes:
        axis = rng.choice(axes)
        shape[axis] -= rng.choice([1, shape[axis] // 2])
        Rewriter.replace_value_with_new_type(
            buffer.result, shaped._replace(shape=tuple(shape)).memref()
        )
    return bool(axes)


MUTATORS = {
    "drop a flag": (npu.FlagOp, _drop_flag),
    "move a flag": (npu.FlagOp, _move),
    "drop a cross-core flag": (npu.CrossFlagOp, _drop_flag),
    "move a cross-core flag": (npu.CrossFlagOp, _move),
    "precharge a cross-core flag": (npu.CrossFlagOp, _precharge),
    "drop a barrier": (npu.BarrierOp, _drop),
    "drop a task's edges": (CallOp, _drop_window),
    "overlap two buffers": (npu.BufferOp, _overlap),
    "shrink a buffer": (npu.BufferOp, _shrink),
}


def mutant(module, name, rng):
    """A changed copy of the module, or None."""
    kind, mutate = MUTATORS[name]
    if not _all(module, kind):
        return None
    copy = module.clone()
    return copy if mutate(rng.choice(_all(copy, kind)), rng) else None
