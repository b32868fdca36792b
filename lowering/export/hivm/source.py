"""A compiled module as HIVM text, with a function for each leaf.

    npu.vector exp ins(%x size [%h, 64]) outs(%e size [%h, 64])

becomes

    %e_part = memref.subview %e_ub[0, 0] [%h_0, 64] [1, 1] : ...
    hivm.hir.vexp ins(%x_part : ...) outs(%e_part : ...)
"""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from ....tile_dialect.chips import chip_of
from ....tile_dialect.hardware.parts import BASE
from ....tile_dialect.hardware.units import Core
from ..names import Names
from ..refusals import Refusals
from ..writer import core_of, leaves_of
from .factor_moves import sink_factor_moves
from .function import FunctionWriter
from .memrefs import ADDRESS_SPACES
from .rules import RULES

_DEVICES = {2201: "Ascend910B1", 3510: "Ascend950PR_9599"}


def source_text(module: ModuleOp) -> str:
    """Raises `CompileError` with all that cannot be exported."""
    names, refusals, chip = Names(), Refusals("hivm"), chip_of(module)
    part = chip.description.get(BASE)
    device = f"Ascend{part}" if part else _DEVICES[chip.arch]
    lines = [
        f"// HIVM kernels for architecture {chip.arch}, exported by tilec.",
        *(f"#{space} = #hivm.address_space<{space}>" for space in ADDRESS_SPACES.values()),
        f'module attributes {{hacc.target = #hacc.target<"{device}">}} {{',
    ]
    for leaf in leaves_of(module.clone()):
        name, core = names.of_kernel(leaf.function.sym_name.data), core_of(leaf)
        moves = sink_factor_moves(leaf)
        for part in [core] if core else Core:
            writer = FunctionWriter(leaf, RULES, refusals, part, moves)
            with writer.indented():
                writer.write_function()
            parameters = ",".join(f"\n      {x.name}: {x.type}" for x in writer.parameters)
            suffix, mark = ("", "") if core else (f"_mix_{part.lower()}", ", hivm.part_of_mix")
            lines += [
                f"  func.func @{name}{suffix}({parameters})",
                "      attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>,",
                f"          hivm.func_core_type = #hivm.func_core_type<{part}>{mark}}} {{",
                *writer.lines,
                "  }",
            ]
    refusals.raise_any()
    return "\n".join([*lines, "}\n"])
