"""The declarations, held against the vendor's registrations.

data/opcodes.json lists what PyPTO (hicann/pypto at fdfa0101) registers for each opcode.
"""

import json
from pathlib import Path

import pytest

from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.hardware.units import Pipe, Space
from tilec.tile_dialect.registry import SETS, UnknownNameError, lookup, opcodes, opcodes_in

REGISTERED = json.loads((Path(__file__).parent / "data" / "opcodes.json").read_text())
VENDOR = {row["name"].upper(): row for row in REGISTERED}
OURS = {info.name: info for info in opcodes()}

# The vendor registers the core ANY for these, though only a vector core runs them.
_VECTOR_ONLY = """
    TRANSPOSE_MOVEIN TRANSPOSE_MOVEOUT TRANSPOSE_VNCHWCONV FAKE_TRANS NCHW2NC1HWC0 NCHW2FRACTAL_Z
    NC1HWC02NCHW NCDHW2NDC1HWC0 NCDHW2FRACTAL_Z_3D NDC1HWC02NCDHW
    GATHER GATHER_IN_UB INDEX_PUT INDEX_ADD INDEX_OUTCAST SCATTER_UPDATE SCATTER_SCALAR
    RESHAPE_COPY_IN RESHAPE_COPY_OUT VLD VST
    TOPK TILEDMRGSORT BITSORT MRGSORT ARGSORT EXTRACT TWOTILEMRGSORT EXTRACT_SINGLE RADIX_SELECT
    SEND_TO_ROUTING_EXPERT SEND_TO_SHARED_EXPERT COPY_TO_LOCAL_EXPERT DISPATCH_SET_FLAG FFN_SCHED
    FFN_BATCHING FFN_COMBINEINFO FFN_VALIDCNT MOE_DISTRIBUTED_COMBINE_SEND
    MOE_DISTRIBUTED_COMBINE_RECEIVE
"""
# The vendor registers CUBE_CONCAT_C for the cube but never emits it. Ours is a concatenation.
OTHER_CORES = dict.fromkeys([*_VECTOR_ONLY.split(), "CUBE_CONCAT_C"], "AIV")
# The vendor has two tests for a copy-out, and builds this set on the one that misses these.
OTHER_MEMBERS = {"multi_producer": {"UB_COPY_OUT", "L1_COPY_OUT"}}


def differing(ours, theirs):
    return {
        name: ours(OURS[name]) for name, row in VENDOR.items() if ours(OURS[name]) != theirs(row)
    }


def test_names():
    assert len(VENDOR) == 300
    assert set(OURS) == set(VENDOR)


def test_families_and_printed_names():
    assert differing(lambda x: x.family, lambda row: row["family"]) == {}
    assert differing(lambda x: x.printed, lambda row: row.get("printed", row["name"])) == {}


def test_cores():
    assert differing(lambda x: x.core, lambda row: row["core"]) == OTHER_CORES


def test_classes():
    assert differing(lambda x: x.calc, lambda row: row["calc"]) == {}


def test_sets():
    assert set(SETS) == {name for row in REGISTERED for name in row["sets"]}
    for name in SETS:
        theirs = {opcode for opcode, row in VENDOR.items() if name in row["sets"]}
        assert {x.name for x in opcodes_in(name)} ^ theirs == OTHER_MEMBERS.get(name, set()), name


@pytest.mark.parametrize(
    ("asked", "name"),
    [
        ("ADD", "ADD"),
        ("tile.add", "ADD"),
        ("TILE_ADD", "ADD"),
        ("OP_ADD", "ADD"),
        ("OP_DUMP", "PRINT"),
        ("BAR.V", "BAR_V"),
        ("IMG2COL", "LOAD3D_CONV"),
        ("TILE_L1_TO_L0At", "L1_TO_L0_AT"),
        ("TILEDMRGSORT", "TILEDMRGSORT"),
        ("CALL_softmax_leaf0", "CALL"),
    ],
)
def test_lookup(asked, name):
    assert lookup(asked).name == name


def test_a_near_miss_gets_a_suggestion():
    with pytest.raises(UnknownNameError, match="did you mean 'ROWSUM_SINGLE'"):
        lookup("rowsum_singel")
    with pytest.raises(UnknownNameError, match="did you mean 'lastuse'"):
        opcodes_in("last_use")


def test_questions_about_an_opcode_and_a_type():
    move = lookup("l1_to_l0a")
    assert (move.pipes, move.inputs[0], move.results) == ((Pipe.MTE1,), (Space.L1,), (Space.L0A,))
    assert [option.name for option in lookup("cast").attributes] == ["mode", "saturate"]
    assert lookup("conv2d").formats == (("NC1HWC0", "Fractal_Z", "ND"), ("NC1HWC0",))
    assert (DType.I4.bits, DType.I4.c0, DType.I4.packing) == (4, 64, 2)
