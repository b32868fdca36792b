"""A compiled module as HIVM text, with a function for each leaf.

    npu.vector exp ins(%x size [%h, 64]) outs(%e size [%h, 64])

becomes

    %e_part = memref.subview %e_ub[0, 0] [%h_0, 64] [1, 1] : ...
    hivm.hir.vexp ins(%x_part : ...) outs(%e_part : ...)
"""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from ....tile_dialect.chips import chip_of
from ..names import Names
from ..refusals import Refusals
from ..writer import core_of, leaves_of
from .function import FunctionWriter
from .memrefs import ADDRESS_SPACES
from .rules import RULES

_DEVICES = {2201: "Ascend910B1", 3510: "Ascend950PR_9599"}


def source_text(module: ModuleOp) -> str:
    """Raises `CompileError` with all that cannot be exported."""
    names, refusals, arch = Names(), Refusals("hivm"), chip_of(module).arch
    lines = [
        f"// HIVM kernels for architecture {arch}, exported by tilec.",
        *(f"#{space} = #hivm.address_space<{space}>" for space in ADDRESS_SPACES.values()),
        f'module attributes {{hacc.target = #hacc.target<"{_DEVICES[arch]}">}} {{',
    ]
    for leaf in leaves_of(module.clone()):
        writer = FunctionWriter(leaf, RULES, refusals)
        with writer.indented():
            writer.write_function()
        parameters = ",".join(f"\n      {name}: {type_}" for name, type_ in writer.parameters)
        lines += [
            f"  func.func @{names.of_kernel(leaf.function.sym_name.data)}({parameters})",
            "      attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>, "
            f"hivm.func_core_type = #hivm.func_core_type<{core_of(leaf)}>}} {{",
            *writer.lines,
            "  }",
        ]
    refusals.raise_any()
    return "\n".join([*lines, "}\n"])
