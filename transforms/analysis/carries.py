"""The values that loops and branches yield, in one form for `scf.for`, `if` and `while`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue, SSAValues, Use


class Carry(NamedTuple):
    """One loop-carried value, or one result of a branch."""

    sources: tuple[Use, ...]
    """The operands that supply it: the initial value first if there is one, then the yields."""
    targets: tuple[SSAValue, ...]
    """The block arguments and the result that receive it."""

    @property
    def values(self) -> list[SSAValue]:
        """What the sources supply at present."""
        return [use.operation.operands[use.index] for use in self.sources]


class Channel(NamedTuple):
    """A list of carries that have the same senders and receivers. Other operands may precede it."""

    senders: tuple[tuple[Operation, int], ...]
    """Each op with the number of its first carried operand."""
    receivers: tuple[tuple[Operation | Block, int], ...]

    def carries(self) -> list[Carry]:
        received = [_received(owner)[first:] for owner, first in self.receivers]
        return [
            Carry(tuple(Use(op, first + n) for op, first in self.senders), targets)
            for n, targets in enumerate(zip(*received))
        ]

    def extend(self, type_: Attribute) -> tuple[SSAValue, ...]:
        """Adds the targets of one more carry. The caller must `send` it from each sender."""
        for owner, _ in self.receivers:
            if isinstance(owner, Block):
                owner.insert_arg(type_, len(owner.args))
            else:
                result = OpResult(type_, owner, len(owner.results))
                owner.results = SSAValues((*owner.results, result))
        return tuple(_received(owner)[-1] for owner, _ in self.receivers)

    def drop(self, unwanted: Callable[[Carry], bool]) -> None:
        """Removes carries. Nothing else may use their targets."""
        dropped = {n for n, carry in enumerate(self.carries()) if unwanted(carry)}
        for op, first in self.senders:
            op.operands = [v for n, v in enumerate(op.operands, -first) if n not in dropped]
        for owner, first in self.receivers:
            if isinstance(owner, Block):
                for n in sorted(dropped, reverse=True):
                    owner.erase_arg(owner.args[first + n], safe_erase=False)
            else:
                owner.results = SSAValues(tuple(r for r in owner.results if r.index not in dropped))
                for n, result in enumerate(owner.results):
                    result.index = n


def send(sender: Operation, value: SSAValue) -> None:
    sender.operands = [*sender.operands, value]


def channels(op: Operation) -> list[Channel]:
    """Empty for anything but a loop or a branch."""
    if not isinstance(op, scf.ForOp | scf.IfOp | scf.WhileOp):
        return []
    blocks = [block for region in op.regions for block in region.blocks]
    ends = [block.last_op for block in blocks if block.last_op is not None]
    match op:
        case scf.ForOp():
            return [Channel(((op, 3), (ends[0], 0)), ((blocks[0], 1), (op, 0)))]
        case scf.IfOp():
            return [Channel(tuple((end, 0) for end in ends), ((op, 0),))]
        case scf.WhileOp():
            return [
                Channel(((op, 0), (ends[1], 0)), ((blocks[0], 0),)),
                Channel(((ends[0], 1),), ((blocks[1], 0), (op, 0))),
            ]


def carries(op: Operation) -> list[Carry]:
    return [carry for channel in channels(op) for carry in channel.carries()]


def _received(owner: Operation | Block) -> tuple[SSAValue, ...]:
    return tuple(owner.args if isinstance(owner, Block) else owner.results)
