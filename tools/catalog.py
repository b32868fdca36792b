"""Text about opcodes and passes: `--list-ops`, `--describe`, `--list-passes`, and docs/ops.md.

`python -m tilec.tools.catalog` prints that page.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from dataclasses import fields
from itertools import groupby

from xdsl.passes import ModulePass

from ..lowering.passes import PASSES
from ..tile_dialect.chips import CHIPS
from ..tile_dialect.dtypes import DType
from ..tile_dialect.ops.options import Option
from ..tile_dialect.registry import OpcodeInfo, Spaces, lookup, opcodes

_PREAMBLE = """\
# Op reference

`make docs` generates this page from the ops' declarations. `tile-opt --describe OP` says more about
one op, and `tilec.tile_dialect.registry` answers the same questions in Python.

Spaces are those of the inputs and the result once the op is on chip; `*` is any. Before tiling,
most ops also take whole tensors without a space. An attribute is followed by its default. `s` is
the attribute `scalar`, for which a last operand may stand.
"""


def list_ops() -> str:
    width = max(len(info.op.name) for info in opcodes())
    return "".join(
        f"{info.op.name:{width}}  {info.family:14}  {info.core:8}  {info.summary}\n"
        for info in opcodes()
    )


def describe(name: str) -> str:
    """Raises `UnknownNameError`."""
    info = lookup(name)
    rows = {
        "opcode": info.name + f", printed {info.printed}" * (info.printed.upper() != info.name),
        "family": info.family,
        "core": info.core,
        "class": info.calc,
        "pipes": ", ".join(info.pipes),
        "chips": ", ".join(map(str, info.archs)),
        "spaces": _spaces(info),
        "types": ", ".join(map(str, info.types)),
        "attributes": "; ".join(_option(option, choices=True) for option in info.attributes),
        "formats": " -> ".join(map(", ".join, info.formats)) if any(info.formats) else "",
        "sets": ", ".join(sorted(info.sets)),
    }
    facts = "".join(f"  {label:11}{value}\n" for label, value in rows.items() if value)
    return f"{info.op.name}\n\n{inspect.cleandoc(info.op.__doc__ or '')}\n\n{facts}"


def list_passes(offered: Iterable[ModulePass | type[ModulePass]]) -> str:
    """Our own, then those that plug-ins have `offered`."""
    width, lines = max(map(len, PASSES)), list[str]()
    for name, load in PASSES.items():
        kind = load()
        options = ", ".join(field.name.replace("_", "-") for field in fields(kind))
        lines.append(f"{name:{width}}  {_summary(kind)}" + f" Options: {options}." * bool(options))
    lines += (f"{step.name:{width}}  {_summary(step)}" for step in offered)
    return "\n".join(lines) + "\n"


def _summary(step: ModulePass | type[ModulePass]) -> str:
    return (step.__doc__ or "").strip().partition("\n")[0]


def reference_page() -> str:
    lines = [_PREAMBLE]
    for family, members in groupby(opcodes(), lambda info: info.family):
        lines += [f"## {family}\n", "| Op | Meaning | Core, pipe | Spaces | Types | Attributes |"]
        lines += ["|---" * 6 + "|", *map(_row, members), ""]
    return "\n".join(lines)


def _row(info: OpcodeInfo) -> str:
    only = "" if len(info.archs) == len(CHIPS) else f" Only on {info.archs[0]}."
    cells = (
        f"`{info.op.name}`",
        info.summary + only,
        ", ".join([info.core, *info.pipes[:1] * (len(info.pipes) == 1)]),
        _spaces(info),
        _types(info),
        ", ".join(f"`{_option(option)}`" for option in info.attributes),
    )
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _types(info: OpcodeInfo) -> str:
    others = [dtype for dtype in DType if dtype not in info.types]
    if 2 * len(others) > len(info.types):
        return ", ".join(map(str, info.types))
    return "any" + f" but {', '.join(map(str, others))}" * bool(others)


def _spaces(info: OpcodeInfo) -> str:
    def shown(spaces: Spaces) -> str:
        return "/".join(spaces) or "*"

    if not any((*info.inputs, info.results)):
        return ""
    return f"{', '.join(map(shown, info.inputs))} -> {shown(info.results)}".strip()


def _option(option: Option, *, choices: bool = False) -> str:
    default = option.default
    shown = str(default).lower() if isinstance(default, bool) else default
    text = option.name if default in (None, "", ()) else f"{option.name} = {shown}"
    return text + (f" (one of {', '.join(option.choices)})" if choices and option.choices else "")


if __name__ == "__main__":
    print(reference_page(), end="")
