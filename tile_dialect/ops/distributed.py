"""What the shmem and moe families share, and the ops that ask which rank this is.

The vendor's `pred` operands and `tok` results are our tokens: `after [...]`, and an optional last
result of type `!tile.token`. A shared tensor is a memref, of which each rank has its own copy.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.ir import Operation, OpTraits
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind, NoMemoryEffect

from ..diagnostics import OpError
from ..dtypes import ANY_TYPE, DType, list_types
from ..hardware.units import Core, Space
from ..types.indices import IndexMath
from ..types.shaped import Shaped, is_memref
from .base import TileOp
from .facts import Calc
from .index_lists import INDEX
from .opcode import Footprint, Opcode, Placement, Signature, sole_type
from .options import Kind, Option, check_names

GROUP = Option("group", Kind.TEXT, default="world")
I32 = frozenset({DType.I32})

_SIGNED_OPTIONS = ("value", "expected")


@dataclass(frozen=True)
class Role:
    """What one operand or result must be."""

    name: str
    types: frozenset[DType] = ANY_TYPE
    rank: int | None = None
    space: Space = Space.GM
    is_shared: bool = False
    is_written: bool = False

    def check(self, shaped: Shaped) -> None:
        if shaped.dtype not in self.types:
            raise OpError(f"{self.name} must be {list_types(self.types)}, not {shaped.dtype}")
        if self.rank not in (None, shaped.rank):
            raise OpError(f"{self.name} must have rank {self.rank}, not {shaped.rank}")
        if shaped.space not in (None, self.space):
            raise OpError(f"{self.name} must be in {self.space}, not {shaped.space}")
        if shaped.space is None and (self.is_shared or self.is_written):
            raise OpError(f"{self.name} is written in place, so it must be a memref")


class _Effects(MemoryEffect):
    """An op here may write several operands, and it acts on other ranks besides."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        assert isinstance(op, DistributedOp)
        if op.is_alias:
            return set()
        kinds = MemoryEffectKind.READ, MemoryEffectKind.WRITE
        return {EffectInstance(MemoryEffectKind.WRITE)} | {
            EffectInstance(kinds[op.writes(role)], value)
            for role, value in zip(op.takes, op.inputs)
            if is_memref(value)
        }


class DistributedOp(Opcode):
    traits = OpTraits(lambda: (_Effects(),))

    calc = Calc.DISTRIBUTED
    shares_memory = True
    usual_core = Core.AIV
    options: ClassVar[tuple[Option, ...]] = (GROUP,)
    takes: ClassVar[tuple[Role, ...]] = ()
    gives: ClassVar[tuple[Role, ...]] = ()
    is_fence = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.input_counts = (len(cls.takes),)

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return len(cls.gives)

    @classmethod
    def named(cls, sig: Signature) -> dict[str, Shaped]:
        """The operands and results, by the names of their roles."""
        pairs = (*zip(cls.takes, sig.inputs), *zip(cls.gives, sig.results))
        return {role.name: shaped for role, shaped in pairs}

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        types = cls.gives[number].types
        return sole_type(types) if len(types) == 1 else super().infer_type(sig, number)

    @classmethod
    def check(cls, sig: Signature) -> None:
        for role, shaped in (*zip(cls.takes, sig.inputs), *zip(cls.gives, sig.results)):
            role.check(shaped)
        for name, value in sig.options.items():
            if name not in _SIGNED_OPTIONS and type(value) is int and value < 0:
                raise OpError(f"'{name}' cannot be negative")
        cls.check_sizes(cls.named(sig))

    @classmethod
    def check_sizes(cls, named: dict[str, Shaped]) -> None:
        """Checks the operands and results against one another."""

    def writes(self, role: Role) -> bool:
        return role.is_written

    def verify_(self) -> None:
        super().verify_()
        scalar = self.scalar
        if scalar is not None and scalar.type != INDEX and DType.of(scalar.type) is not DType.I32:
            raise OpError(f"'{self.runtime_option}' must be an index or an i32, not {scalar.type}")

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        raise OpError("which elements it touches is known only once it is expanded")

    @classmethod
    def input_space(cls, number: int) -> Space:
        return cls.takes[number].space

    @classmethod
    def result_space(cls) -> Space | None:
        return cls.gives[0].space if cls.gives else None

    @property
    def is_alias(self) -> bool:
        return False


class GroupQueryOp(TileOp):
    """A fact about the ranks, as an index. It is no opcode: the root knows the answer."""

    traits = OpTraits(lambda: (NoMemoryEffect(),))

    def verify_(self) -> None:
        super().verify_()
        check_names((GROUP,), self.attributes, self.internal_attributes)
        if self.operands or self.parts.valid or self.result_types != (INDEX,):
            raise OpError("takes nothing, and gives one index")


class RankOp(GroupQueryOp):
    """The number of the rank that runs it, from 0."""

    name = "tile.rank"


class GroupSizeOp(GroupQueryOp):
    """How many ranks there are."""

    name = "tile.group_size"


def uses_ranks(program: Operation) -> bool:
    return any(isinstance(op, DistributedOp | GroupQueryOp) for op in program.walk())


def require_equal(what: str, **sizes: object) -> None:
    if len(set(sizes.values())) > 1:
        found = " and ".join(f"{size} in {name}" for name, size in sizes.items())
        raise OpError(f"{what} must agree, and is {found}")
