"""Selects ops by what they are, by what their opcode declares, or by where they stand."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpTrait, SSAValue

from ...tile_dialect.chips import CHIP_2201, Chip, chip_of
from ...tile_dialect.diagnostics import suggestion
from ...tile_dialect.ops import Tile
from ...tile_dialect.ops.facts import Calc, Fact
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.program import subgraph_of
from ...tile_dialect.registry import FAMILIES, UnknownNameError, lookup, opcodes


@dataclass(frozen=True)
class Family:
    """The opcodes of one family, as `tile-opt --list-ops` shows it."""

    name: str

    def __post_init__(self) -> None:
        if self.name not in FAMILIES:
            near = suggestion(self.name, FAMILIES)
            raise UnknownNameError(f"there is no family '{self.name}'{near}")


Selector = str | type[Operation] | type[OpTrait] | Family | Fact | Calc
"""A name is that of an opcode, or the full name of another dialect's op, such as `scf.for`."""


def matches(op: object, *selectors: Selector) -> bool:
    """Whether `op` is an op that any of the selectors selects."""
    return isinstance(op, Operation) and any(_selects(s, type(op)) for s in selectors)


def sole_producer(value: SSAValue, *selectors: Selector) -> Opcode | None:
    """The opcode that makes `value`, if it is selected and can be folded into its user.

    It can if it waits for no token, nothing else uses any of its results, and both are in one
    block and one subgraph.
    """
    op = value.owner
    if not isinstance(op, Opcode) or op.parts.after or (selectors and not matches(op, *selectors)):
        return None
    users = (use.operation for result in op.results for use in result.uses)
    user = next(users, None)
    if user is None or any(other is not user for other in users):
        return None
    return op if user.parent is op.parent and subgraph_of(user) == subgraph_of(op) else None


def chip_for(op: Operation) -> Chip:
    """The chip that the module around `op` is compiled for."""
    module = op.get_toplevel_object()
    return chip_of(module) if isinstance(module, ModuleOp) else CHIP_2201


def check_selector(selector: Selector) -> None:
    """Raises now for a selector that would fail on the first op."""
    _selects(selector, Operation)


@cache
def _selects(selector: object, kind: type[Operation]) -> bool:
    match selector:
        case Fact():
            return issubclass(kind, Opcode) and selector in kind.facts
        case Calc():
            return issubclass(kind, Opcode) and kind.calc is selector
        case Family():
            return any(info.op is kind and info.family == selector.name for info in opcodes())
        case str() if selector in _tile_names() or not _names_opcode(selector):
            return getattr(kind, "name", None) == selector
        case str():
            return lookup(selector).op is kind
        case type() if issubclass(selector, Operation):
            return issubclass(kind, selector)
        case type() if issubclass(selector, OpTrait):
            return kind is not Operation and kind.has_trait(selector)
        case _:
            raise TypeError(f"{selector!r} is no name, op class, trait, family or fact")


def _names_opcode(name: str) -> bool:
    return "." not in name.removeprefix("tile.")


@cache
def _tile_names() -> frozenset[str]:
    return frozenset(op.name for op in Tile.operations)
