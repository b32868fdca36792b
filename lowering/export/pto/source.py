"""A compiled module as one C++ file, with a kernel for each leaf.

    npu.vector exp ins(%x size [%h, 64]) outs(%e size [%h, 64])

becomes

    UbTile<float, 16, 64, -1, 64> e_ub(h_0);
    TASSIGN(e_ub, 4096);
    TEXP(e_ub, x_ub);
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from xdsl.dialects.builtin import ModuleOp

from ....tile_dialect.chips import Chip
from ....tile_dialect.hardware.units import Core
from ..names import Names
from ..refusals import Refusals
from ..writer import core_of, leaves_of
from .kernel import KernelWriter, Parameter
from .rules import RULES
from .tiles import LOAD_PART, PRELUDE, REQUIRE_DEPTH

_HEADER = """\
// PTO-ISA kernels for architecture {arch}, exported by tilec.
#include <cstdint>

#include <pto/pto-inst.hpp>

using namespace pto;

"""

_HELPERS = {"LoadPart(": LOAD_PART, "RequireDepth(": REQUIRE_DEPTH}


@dataclass(frozen=True)
class Kernel:
    name: str
    leaf: str
    core: Core | None
    """None for a cube core and its two vector cores together."""
    parameters: tuple[Parameter, ...]
    body: tuple[str, ...]

    def __str__(self) -> str:
        groups = groupby(self.parameters, lambda parameter: parameter.argument)
        rows = (", ".join(f"{x.type} {x.name}".replace("* ", "*") for x in xs) for _, xs in groups)
        signature = ",".join(f"\n    {row}" for row in rows)
        opening = f'extern "C" __global__ AICORE void {self.name}({signature}) {{'
        cores = f"one {self.core}" if self.core else "one AIC and its two AIVs"
        return "\n".join([f"// Runs on {cores}.", opening, *self.body, "}\n"])


def kernels_of(module: ModuleOp) -> list[Kernel]:
    """Raises `CompileError` with all that cannot be exported."""
    names, refusals = Names(), Refusals("pto-cpp")
    kernels: list[Kernel] = []
    for leaf in leaves_of(module):
        writer, name = KernelWriter(leaf, RULES, refusals), leaf.function.sym_name.data
        writer.write_function()
        parts = core_of(leaf), tuple(writer.parameters), tuple(writer.lines)
        kernels.append(Kernel(names.of_kernel(name), name, *parts))
    refusals.raise_any()
    return kernels


def source_text(chip: Chip, kernels: Iterable[Kernel]) -> str:
    texts = [*map(str, kernels)]
    helpers = [code for call, code in _HELPERS.items() if any(call in text for text in texts)]
    return "\n".join([_HEADER.format(arch=chip.arch) + PRELUDE, *helpers, *texts])
