"""The alloc family: `-> tile`, reserved and not yet written."""

from __future__ import annotations

from typing import ClassVar

from ..diagnostics import OpError
from ..hardware.units import Core, Space
from ..types.indices import IndexMath, Window
from .facts import Calc, Fact
from .opcode import Footprint, Opcode, Placement, Signature


class AllocOp(Opcode):
    """A tile of unspecified contents: a place to assemble into, or to start a loop with."""

    calc = Calc.SYS
    input_counts = (0,)
    space: ClassVar[Space]

    @classmethod
    def check(cls, sig: Signature) -> None:
        if sig.results[0].space is not cls.space:
            raise OpError(f"the result must be in {cls.space}")

    @classmethod
    def result_space(cls) -> Space:
        return cls.space

    @classmethod
    def core(cls, sig: Signature) -> Core | None:
        return cls.space.core

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        result = sig.results[0]
        return Footprint((), Window.corner([0] * result.rank), at.requested or result.shape)


class UbAllocOp(AllocOp):
    """An unwritten tile in ub."""

    name = "tile.ub_alloc"
    facts = Fact.ALLOC
    space = Space.UB


class L1AllocOp(AllocOp):
    """An unwritten tile in l1."""

    name = "tile.l1_alloc"
    facts = Fact.ALLOC
    space = Space.L1


class L0aAllocOp(AllocOp):
    """An unwritten tile in l0a."""

    name = "tile.l0a_alloc"
    facts = Fact.ALLOC
    space = Space.L0A


class L0bAllocOp(AllocOp):
    """An unwritten tile in l0b."""

    name = "tile.l0b_alloc"
    facts = Fact.ALLOC
    space = Space.L0B


class L0cAllocOp(AllocOp):
    """An unwritten tile in l0c."""

    name = "tile.l0c_alloc"
    facts = Fact.ALLOC
    space = Space.L0C


class BtAllocOp(AllocOp):
    """An unwritten tile in bias."""

    name = "tile.bt_alloc"
    registers_spaces = False
    facts = Fact.ALLOC
    space = Space.BIAS


class FixAllocOp(AllocOp):
    """An unwritten tile in fixbuf."""

    name = "tile.fix_alloc"
    registers_spaces = False
    facts = Fact.ALLOC
    space = Space.FIXBUF


class L0amxAllocOp(AllocOp):
    """An unwritten tile in l0scalea."""

    name = "tile.l0amx_alloc"
    space = Space.L0SCALEA
    archs = (3510,)


class L0bmxAllocOp(AllocOp):
    """An unwritten tile in l0scaleb."""

    name = "tile.l0bmx_alloc"
    space = Space.L0SCALEB
    archs = (3510,)


class RegAllocOp(AllocOp):
    """An unwritten tile in reg."""

    name = "tile.reg_alloc"
    space = Space.REG
