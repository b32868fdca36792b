"""`tile-opt -t pto-cpp`, `-t pto-manifest` and `-t hivm`. Each compiles what is left to compile."""

from __future__ import annotations

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.target import Target

from ...lowering.export.hivm import source as hivm
from ...lowering.export.pto import source as pto
from ...lowering.tile_compile import TileCompile
from ...tile_dialect.chips import chip_of
from ...tile_dialect.verifier import verify_runnable
from .manifest import manifest_lines, manifest_of

_MANIFEST_HEADING = "// The manifest, which `tile-opt -t pto-manifest` gives as a file of its own:"


def _finish(ctx: Context, module: ModuleOp, pipeline: TileCompile) -> None:
    # A module that is finished already goes through no pass that would check it.
    verify_runnable(module, chip_of(module))
    pipeline.apply(ctx, module)


@dataclass(frozen=True)
class PtoTarget(Target):
    name = "pto-cpp"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        _finish(ctx, module, TileCompile())
        kernels = pto.kernels_of(module)
        manifest = [f"// {line}" for line in manifest_lines(manifest_of(module, kernels))]
        code = pto.source_text(chip_of(module), kernels)
        output.write("\n".join([code, _MANIFEST_HEADING, *manifest, ""]))


@dataclass(frozen=True)
class ManifestTarget(Target):
    name = "pto-manifest"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        _finish(ctx, module, TileCompile())
        output.write("\n".join([*manifest_lines(manifest_of(module, pto.kernels_of(module))), ""]))


@dataclass(frozen=True)
class HivmTarget(Target):
    name = "hivm"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        # HIVM can express only some mixed leaves.
        _finish(ctx, module, TileCompile(mix_cores=False))
        output.write(hivm.source_text(module))


TARGETS = {target.name: target for target in (PtoTarget, ManifestTarget, HivmTarget)}
