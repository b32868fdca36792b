"""The table of opcodes in docs/export.md. Run this module to print it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...tile_dialect.dtypes import list_types
from ...tile_dialect.ops.opcode import OPCODES
from ...tile_dialect.ops.vector import VectorOp
from .hivm.rules import RULES as HIVM_RULES
from .pto.rules import RULES as PTO_RULES
from .writer import Rule


def _cell(name: str, rules: Mapping[str, Rule[Any]]) -> str:
    """The instructions, and their types where those are fewer than the opcode's own."""
    if (rule := rules.get(name)) is None:
        return "no"
    opcode, notes = OPCODES[name], [] if rule.types else ["3510 only"]
    if issubclass(opcode, VectorOp):
        own, exported = opcode.types | opcode.types_3510, rule.types | rule.types_3510
        lacking = own - exported
        if len(lacking) > len(own & exported):
            notes.append(list_types(own & exported))
        elif lacking := {dtype for dtype in lacking if dtype.bits >= 8 and 2201 in dtype.archs}:
            notes.append(f"not {list_types(lacking)}")
    instructions = ", ".join(f"`{x}`" for x in rule.instructions.split(", "))
    return f"{instructions} ({'; '.join(notes)})" if notes else instructions


def opcode_table() -> str:
    """Opcodes that export alike share a row."""
    rows: dict[str, list[str]] = {}
    for name in PTO_RULES | HIVM_RULES:
        rows.setdefault(f"{_cell(name, PTO_RULES)} | {_cell(name, HIVM_RULES)}", []).append(name)
    lines = [f"| {', '.join(f'`{x}`' for x in names)} | {cells} |" for cells, names in rows.items()]
    return "\n".join(["| Opcodes | `pto-cpp` | `hivm` |", "|---|---|---|", *lines, ""])


if __name__ == "__main__":
    print(opcode_table(), end="")
