"""Settles which chip a module is for."""

from __future__ import annotations

import os
import re
import tomllib

from xdsl.dialects.builtin import ModuleOp

from ...lowering.stages import stages_of
from ...tile_dialect.chips import Chip, chip_of, described_chip, record_chip
from ...tile_dialect.diagnostics import CompileError, Diagnostic, Position
from ...tile_dialect.hardware.parts import BASE, DescriptionError
from ..io.source import Source

Arch = int | str | os.PathLike[str] | Chip
"""What `--arch` and `arch=` take: an architecture, a part, or the path of a TOML file."""


def resolve_chip(arch: Arch) -> Chip:
    """Raises `CompileError`."""
    if isinstance(arch, Chip):
        return arch
    if isinstance(arch, os.PathLike) or (isinstance(arch, str) and is_chip_file(arch)):
        return _read_chip(Source.read(os.fspath(arch)))
    try:
        return described_chip({BASE: arch})
    except DescriptionError as error:
        raise CompileError.at(None, str(error)) from None


def is_chip_file(arch: str) -> bool:
    return arch.lower().endswith(".toml")


def _read_chip(source: Source) -> Chip:
    line, column = 1, 1
    try:
        return described_chip(tomllib.loads(source.text))
    except DescriptionError as error:
        message = str(error)
        if entry := re.search(rf"(?m)^[ \t\[\"']*{re.escape(error.key)}\b", source.text):
            line += source.text.count("\n", 0, entry.start())
    except (ValueError, RecursionError) as error:
        # Before Python 3.14, tomllib gives the position only as part of its message.
        message = f"cannot read this TOML file: {str(error).partition(' (at ')[0]}"
        place = re.search(r"\(at line (\d+), column (\d+)\)$", str(error))
        line, column = map(int, place.groups()) if place else (len(source.text.splitlines()), 1)
    raise CompileError(Diagnostic(message, Position(source.name, line, column)))


def select_chip(module: ModuleOp, arch: Arch | None) -> Chip:
    """The chip of `arch`, which the module then records; without `arch`, the module's own."""
    if arch is None:
        return chip_of(module)
    chip = resolve_chip(arch)
    # Addresses and flags hold for one chip only, and a lowered module is never repaired.
    if stages_of(module) and (recorded := chip_of(module)) is not chip:
        raise CompileError.at(
            module,
            f"this module was lowered for {recorded}, not for {chip}",
            f"compile the original program with --arch {arch}",
        )
    record_chip(module, chip)
    return chip
