"""`convert-tile-to-npu`: turns the tiles of each leaf into buffers, and its ops into instructions.

    %t = tile.copy_in %x[%row, 0] valid [%h, 64] : (!gm) -> !ub
    %e = tile.exp %t : (!ub) -> !ub

becomes

    %t = npu.buffer : !ub_buffer
    npu.copy copy_in ins(%x[%row, 0] size [%h, 64]) outs(%t size [%h, 64]) : ...
    %e = npu.buffer : !ub_buffer
    npu.vector exp ins(%t size [%h, 64]) outs(%e size [%h, 64]) : ...

It needs a block graph whose tiles all have spaces. It guarantees that loops and branches pass
on only scalars, that scratch is explicit, and that copies obey the chip's rules. A leaf with both
cube and vector work is split into a program for each core, with flags between them.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.program import roots
from ...tile_dialect.verifier import verify_runnable
from ...transforms.analysis.subgraphs import needs_subgraph
from ..leaves import Leaf, LeafPass, erase_unused_scalars
from ..mixed.preparation import prepare_if_mixed
from ..mixed.splitting import split_into_programs
from ..stages import Stage
from .leaf_conversion import LeafConversion
from .legalization import mark_piecewise_copies, pad_to_whole_squares
from .while_rotation import rotate_while_loops


@dataclass(frozen=True)
class ConvertTileToNpu(LeafPass):
    """Lowers the leaves to `npu` instructions on buffers."""

    name = "convert-tile-to-npu"
    stage = Stage.CONVERTED

    def check(self, module: ModuleOp, chip: Chip) -> None:
        verify_runnable(module, chip)
        for root in roots(module):
            for op in root.walk():
                if needs_subgraph(op):
                    raise CompileError.at(
                        op, f"{op.name} is in no leaf", "tile-compile tiles and outlines it first"
                    )

    def lower(self, leaf: Leaf) -> None:
        rotate_while_loops(leaf.function)
        is_mixed = prepare_if_mixed(leaf)
        LeafConversion(leaf.function).run()
        erase_unused_scalars(leaf.function)
        pad_to_whole_squares(leaf)
        mark_piecewise_copies(leaf)
        if is_mixed:
            split_into_programs(leaf)
