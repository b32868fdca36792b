"""Makes `isinstance` quick on xDSL's abstract classes, from its first use on.

Before `abc` says no, it asks every subclass whether the class was registered with it. xDSL has
hundreds of subclasses and registers none, so that took a tenth of a short compile.
"""

from __future__ import annotations

from typing import Any

from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import AttrConstraint
from xdsl.passes import ModulePass


def check_by_inheritance() -> None:
    bases: list[Any] = [Attribute, AttrConstraint, Block, ModulePass, Operation, Region, SSAValue]
    for base in bases:
        base.__subclasshook__ = classmethod(_inherits)


def _inherits(base: type, other: type) -> bool:
    return base in other.__mro__
