"""`tile-opt -t mlir`, the default: xDSL's own, with a generic form that `mlir-opt` can read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.targets.mlir import MLIRTarget

from ...tile_dialect.xdsl_compat.portable_types import PortablePrinter


@dataclass(frozen=True)
class MlirTarget(MLIRTarget):
    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        if self.syntax_highlight or not self.print_generic_format:
            super().emit(ctx, module, output)
            return
        printer = PortablePrinter(
            output,
            print_generic_format=True,
            print_properties_as_attributes=self.print_properties_as_attributes,
            print_debuginfo=self.print_debuginfo,
        )
        printer.print_op(module)
        printer.print_metadata(ctx.loaded_dialects)
        output.write("\n\n")
