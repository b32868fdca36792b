"""The instructions of a leaf as plain data, each decoded once for a pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import BlockArgument, Operation, SSAValue

from ...tile_dialect.hardware.units import Pipe
from ...tile_dialect.ops.control import GetDataOp
from ...tile_dialect.program import storage_of
from ...tile_dialect.types.shaped import Shaped
from ...transforms.analysis.bounds import Bounds
from .. import npu
from ..leaves import Leaf


class Site(NamedTuple):
    """An instruction, or a read by the scalar unit."""

    op: npu.Instruction | GetDataOp
    pipe: Pipe
    ins: Sequence[npu.Operand]
    outs: Sequence[npu.Operand] = ()
    scratch: Sequence[npu.Operand] = ()

    @property
    def writes(self) -> Sequence[npu.Operand]:
        return (*self.outs, *self.scratch)


class Sites:
    def __init__(self, leaf: Leaf) -> None:
        self.leaf, self.bounds = leaf, Bounds.of_callee(leaf.function, leaf.calls)
        self._sites: dict[Operation, Site] = {}
        self._pipes: dict[object, Pipe] = {}
        self._aliases = _aliased_parameters(leaf)

    def of(self, op: Operation) -> Site | None:
        site = self._sites.get(op)
        if site is None and isinstance(op, npu.Instruction | GetDataOp):
            site = self._sites[op] = self._decode(op)
        return site

    def forget(self, op: Operation) -> None:
        """To be called when its operands change."""
        self._sites.pop(op, None)

    def storage(self, memref: SSAValue) -> SSAValue:
        """The same value for all global memrefs that some call may give the same storage."""
        storage = storage_of(memref)
        return self._aliases.get(storage, storage)

    def _decode(self, op: npu.Instruction | GetDataOp) -> Site:
        if isinstance(op, GetDataOp):
            offsets = op.parts.offsets[0]
            return Site(op, Pipe.S, [npu.Operand(op.operands[0], offsets, (1,) * len(offsets))])
        ins, outs, scratch, _ = op.parts
        opcode = op.opcode
        if len(opcode.pipes) == 1:
            return Site(op, opcode.pipes[0], ins, outs, scratch)
        path = opcode, *(Shaped.of(operand.memref).space for operand in (*ins, *outs))
        if path not in self._pipes:
            self._pipes[path] = op.pipe
        return Site(op, self._pipes[path], ins, outs, scratch)


def _aliased_parameters(leaf: Leaf) -> dict[SSAValue, SSAValue]:
    group = {argument: [argument] for argument in leaf.function.args}
    for call in leaf.calls:
        seen: dict[SSAValue, BlockArgument] = {}
        for parameter, argument in zip(leaf.function.args, call.operands):
            other = seen.setdefault(storage_of(argument), parameter)
            if group[other] is not group[parameter]:
                merged = group[other] + group[parameter]
                group.update(dict.fromkeys(merged, merged))
    return {parameter: members[0] for parameter, members in group.items()}
