"""What the shmem and moe families share. They are declared and verified, and do not run yet.

The vendor's `pred` operands and `tok` results are our tokens: `after [...]`, and an optional last
result of type `!tile.token`. A shared tensor is a memref; each rank of `group` has its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..chips import Chip
from ..diagnostics import OpError
from ..dtypes import ANY_TYPE, DType, list_types
from ..hardware import Core, Space
from ..shaped import Shaped
from .facts import Calc
from .opcode import Opcode, Signature
from .options import Kind, Option

GROUP = Option("group", Kind.TEXT, default="world")
I32 = frozenset({DType.I32})


@dataclass(frozen=True)
class Role:
    """What one operand or result must be."""

    name: str
    types: frozenset[DType] = ANY_TYPE
    rank: int | None = None
    space: Space = Space.GM

    def check(self, shaped: Shaped) -> None:
        if shaped.dtype not in self.types:
            raise OpError(f"{self.name} must be {list_types(self.types)}, not {shaped.dtype}")
        if self.rank not in (None, shaped.rank):
            raise OpError(f"{self.name} must have rank {self.rank}, not {shaped.rank}")
        if shaped.space not in (None, self.space):
            raise OpError(f"{self.name} must be in {self.space}, not {shaped.space}")


class DistributedOp(Opcode):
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
    def check(cls, sig: Signature) -> None:
        named: dict[str, Shaped] = {}
        for role, shaped in zip((*cls.takes, *cls.gives), (*sig.inputs, *sig.results)):
            role.check(shaped)
            named[role.name] = shaped
        for name, value in sig.options.items():
            if name != "value" and type(value) is int and value < 0:
                raise OpError(f"'{name}' cannot be negative")
        cls.check_sizes(named)

    @classmethod
    def check_sizes(cls, named: dict[str, Shaped]) -> None:
        """Checks the operands and results against one another."""

    @classmethod
    def check_chip(cls, sig: Signature, chip: Chip) -> None:
        raise OpError("ops that communicate between ranks cannot be compiled or run yet")

    @classmethod
    def input_space(cls, number: int) -> Space:
        return cls.takes[number].space

    @classmethod
    def result_space(cls) -> Space | None:
        return cls.gives[0].space if cls.gives else None

    @property
    def is_alias(self) -> bool:
        return False


def require_equal(what: str, **sizes: object) -> None:
    if len(set(sizes.values())) > 1:
        found = " and ".join(f"{size} in {name}" for name, size in sizes.items())
        raise OpError(f"{what} must agree, and is {found}")
