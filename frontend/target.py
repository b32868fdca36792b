"""Settles which chip a module is for."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from ..lowering.stages import stages_of
from ..tile_dialect.chips import CHIPS, Chip, chip_of, record_chip
from ..tile_dialect.diagnostics import CompileError


def require_arch(arch: int | None) -> None:
    if arch is not None and arch not in CHIPS:
        known = " and ".join(map(str, CHIPS))
        raise CompileError.at(None, f"there is no architecture {arch!r}; there are {known}")


def select_chip(module: ModuleOp, arch: int | None) -> Chip:
    """The chip of `arch`, which the module then records; without `arch`, the module's own."""
    if arch is None:
        return chip_of(module)
    require_arch(arch)
    chip = CHIPS[arch]
    # Addresses and flags hold for one chip only, and a lowered module is never repaired.
    if stages_of(module) and (recorded := chip_of(module)) is not chip:
        raise CompileError.at(
            module,
            f"this module was lowered for {recorded}, not for {chip}",
            f"compile the original program with --arch {chip}",
        )
    record_chip(module, chip)
    return chip
