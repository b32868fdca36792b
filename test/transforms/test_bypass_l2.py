"""Which loads `bypass-l2` marks."""

import pytest
from xdsl.context import Context

from support import parse
from tilec.tile_dialect.ops.copy import LoadOp
from tilec.transforms.bypass_l2 import BypassL2

LOAD = "%t = tile.copy_in %x[{}] : (!gm) -> !ub"


def marked(*body, rows=2**20, tile="16x128"):
    """The body stands in a loop of %j over 64 rows in steps of 16, inside one of %i."""
    lines = "\n".join(body)
    module = parse(f"""
    !gm = memref<{rows}x512xf32>
    !ub = tensor<{tile}xf32, #tile.space<ub>>
    func.func @f(%x: !gm, %n: index) {{
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %c16 = arith.constant 16 : index
      %c64 = arith.constant 64 : index
      %end = arith.constant {rows} : index
      scf.for %i = %c0 to %end step %c64 {{
        scf.for %j = %c0 to %c64 step %c16 {{
          %row = arith.addi %i, %j : index
          {lines}
        }}
      }}
      func.return
    }}""")
    BypassL2().apply(Context(), module)
    return any(op.signature.options["bypass_l2"] for op in module.walk() if isinstance(op, LoadOp))


def test_a_stream_that_outgrows_l2_bypasses_it():
    assert marked(LOAD.format("%row, 0"))
    assert not marked(LOAD.format("%row, 0"), rows=2**16)


@pytest.mark.parametrize(
    "body",
    [
        [LOAD.format("%i, 0")],
        [LOAD.format("%j, 0")],
        ["%half = arith.divsi %row, %c2 : index", LOAD.format("%half, 0")],
        ["%far = arith.addi %row, %j : index", LOAD.format("%far, 0")],
        ["%any = arith.muli %row, %n : index", LOAD.format("%any, 0")],
        [LOAD.format("%row, 0"), LOAD.format("%row, 0").replace("%t", "%u")],
        [LOAD.format("%row, 0"), "tile.copy_out %t, %x[%row, 128] : (!ub, !gm) -> ()"],
    ],
    ids=["inner", "outer", "halved", "sliding", "unknown", "two loads", "written"],
)
def test_data_that_may_be_used_again_stays_in_l2(body):
    assert not marked(*body)


@pytest.mark.parametrize("tile", ["18x128", "16x16"], ids=["halo", "short rows"])
def test_a_tile_that_shares_bytes_or_sectors_with_others_uses_l2(tile):
    assert not marked(LOAD.format("%row, 0"), tile=tile)


def test_a_stated_choice_stands():
    assert not marked(LOAD.format("%row, 0").replace(" :", " {bypass_l2 = false} :"))
