"""What can go wrong inside one task."""

import pytest

from support.npu_programs import buffer, flag, kinds, line_at, one_task, run
from tilec.simulator.state.hazard import MAX_HAZARDS
from tilec.simulator.state.hazard import HazardKind as Kind
from tilec.tile_dialect.chips import CHIP_2201, CHIP_3510

XY = {"%x": "memref<4x16xf32>", "%y": "memref<4x16xf32>"}
BUFFERS = (buffer("%t", "4x16xf32", 0), buffer("%e", "4x16xf32", 256))
LOAD = "npu.copy copy_in ins(%x) outs(%t)"
EXP = "npu.vector exp ins(%t) outs(%e)"
AGAIN = "npu.vector exp ins(%e) outs(%e)"
STORE = "npu.copy copy_out ins(%e) outs(%y)"
LOADED = (LOAD, flag("MTE2", "V"))
READY = (*LOADED, EXP, flag("V", "MTE3"))
SET, WAIT = flag("MTE2", "V").split("\n")
ALL = "npu.barrier <ALL>"


def found(*body, **options):
    """The kinds of hazard, which must be the same with and without values."""
    text = one_task(XY, *BUFFERS, *body)
    timed, computed = (kinds(run(text, values=values, **options)) for values in (False, True))
    assert timed == computed
    return computed


def store(column, attributes=""):
    return f"npu.copy copy_out ins(%e size [4, 8]) outs(%y[0, {column}] size [4, 8]) {attributes}"


def test_a_race_names_both_instructions_and_the_missing_flag():
    text = one_task(XY, *BUFFERS, LOAD, EXP)
    (hazard,) = run(text).hazards
    error = hazard.diagnostic
    assert error.message == (
        "race on bytes 0 to 256 of ub: exp on V reads them, "
        "and copy_in on MTE2 may not have finished"
    )
    assert (line_at(text, error.position), line_at(text, error.notes[0].position)) == (EXP, LOAD)
    assert "<MTE2, V, id>" in error.notes[1].message


CASES = {
    "flags in place": ([*READY, STORE], []),
    "read after write": ([*LOADED, EXP, STORE], [Kind.RACE]),
    "write after read": ([*LOADED, EXP, "npu.barrier <MTE2>", LOAD], [Kind.RACE]),
    "write after write on one pipe": ([LOAD, LOAD], [Kind.RACE]),
    "set before the work": ([SET, LOAD, WAIT, EXP], [Kind.RACE]),
    "wait after the work": ([LOAD, SET, EXP, WAIT], [Kind.RACE]),
    "flag the wrong way": ([LOAD, flag("V", "MTE2"), EXP], [Kind.RACE]),
    "order through a third pipe": ([LOAD, flag("MTE2", "MTE3"), flag("MTE3", "V"), EXP], []),
    "links in the wrong order": ([LOAD, flag("MTE3", "V"), flag("MTE2", "MTE3"), EXP], [Kind.RACE]),
    "a scalar wait holds every pipe": ([LOAD, flag("MTE2", "S"), EXP], []),
    "full barriers": ([LOAD, ALL, EXP, ALL, STORE], []),
    "a barrier orders only its pipe": ([LOAD, "npu.barrier <MTE2>", EXP], [Kind.RACE]),
    "a second set behind a held wait": (
        [SET, "npu.wait_flag <MTE3, MTE2, 0>", SET, WAIT, WAIT, "npu.set_flag <MTE3, MTE2, 0>"],
        [Kind.FLAG_SET_TWICE],
    ),
    "vector barrier": ([*LOADED, EXP, "npu.barrier <V>", AGAIN], []),
    "round trip for a barrier": ([*READY, flag("MTE3", "V"), AGAIN], []),
    "stores to disjoint columns": ([*READY, store(0), store(8)], []),
    "stores that share a column": ([*READY, store(0), store(7)], [Kind.RACE]),
    "atomic stores": ([*READY, store(0, "{atomic_add}"), store(7, "{atomic_add}")], []),
    "atomic and plain": ([*READY, store(0), store(7, "{atomic_add}")], [Kind.RACE]),
    "load of what was stored": (
        [*READY, STORE, flag("V", "MTE2"), LOAD.replace("%x", "%y")],
        [Kind.RACE],
    ),
    "loads into disjoint columns": (
        [f"npu.copy copy_in ins(%x size [4, 8]) outs(%t[0, {n}] size [4, 8])" for n in (0, 8)]
        + [flag("MTE2", "V"), EXP],
        [],
    ),
    "set twice": ([SET, SET, WAIT, WAIT], [Kind.FLAG_SET_TWICE]),
    "set twice behind both waits": ([WAIT, WAIT, SET, SET], [Kind.FLAG_SET_TWICE]),
    "set twice behind one wait": ([WAIT, SET, SET, WAIT], [Kind.FLAG_SET_TWICE]),
    "each wait before its set": ([WAIT, SET, WAIT, SET], []),
    "a flag back shows that the first wait has passed": (
        [WAIT, "npu.set_flag <V, MTE2, 0>", WAIT, SET, "npu.wait_flag <V, MTE2, 0>", SET],
        [],
    ),
    "a flag back from before the first wait": (
        ["npu.set_flag <V, MTE2, 0>", WAIT, WAIT, SET, "npu.wait_flag <V, MTE2, 0>", SET],
        [Kind.FLAG_SET_TWICE],
    ),
    "one id used again": ([SET, WAIT, SET, WAIT], []),
    "left set": ([SET], [Kind.FLAG_LEFT_SET]),
    "never set": ([WAIT], [Kind.DEADLOCK]),
    "another id": (["npu.set_flag <MTE2, V, 1>", WAIT], [Kind.DEADLOCK, Kind.FLAG_LEFT_SET]),
    "pipes that wait for each other": (
        [WAIT, flag("V", "MTE2"), SET],
        [Kind.DEADLOCK, Kind.FLAG_LEFT_SET],
    ),
    "a set behind a full barrier": ([WAIT, ALL, SET], [Kind.DEADLOCK, Kind.FLAG_LEFT_SET]),
    "a set behind a scalar wait": (
        ["npu.wait_flag <V, S, 0>", "npu.set_flag <V, S, 0>"],
        [Kind.DEADLOCK, Kind.FLAG_LEFT_SET],
    ),
    "a set behind 31 steps": ([WAIT, *["npu.barrier <V>"] * 31, SET], []),
    "a set behind a full queue": (
        [WAIT, *["npu.barrier <V>"] * 32, SET],
        [Kind.DEADLOCK, Kind.FLAG_LEFT_SET],
    ),
    "a pipe of the other core": ([LOAD, "npu.barrier <M>"], [Kind.MISSING_PIPE]),
    "nothing loaded": ([EXP], [Kind.UNWRITTEN_READ]),
    "a column short": (
        ["npu.copy copy_in ins(%x size [4, 15]) outs(%t size [4, 15])", flag("MTE2", "V"), EXP],
        [Kind.UNWRITTEN_READ],
    ),
    "past a tensor": (
        ["npu.copy copy_in ins(%x[1, 0] size [4, 16]) outs(%t)"],
        [Kind.OUT_OF_BOUNDS],
    ),
    "past a buffer": (
        ["npu.copy copy_in ins(%x) outs(%t[0, 8] size [4, 16])"],
        [Kind.OUT_OF_BOUNDS],
    ),
    "a negative size": (
        [
            "%n = arith.constant -1 : index",
            "npu.copy copy_in ins(%x size [%n, 16]) outs(%t size [%n, 16])",
        ],
        [Kind.OUT_OF_BOUNDS],
    ),
    "a view past its tensor": (
        [
            "%n = arith.constant 2 : index",
            "%m = arith.addi %n, %n : index",
            "%v = tile.view %x[%m, 0] valid [2, 16] {inplace}",
            ": (memref<4x16xf32>) -> memref<2x16xf32>",
        ],
        [Kind.OUT_OF_BOUNDS],
    ),
    "the last free block": ([buffer("%b", "8xf32", 184 * 1024 - 32)], []),
    "the last block of ub": ([buffer("%b", "8xf32", 192 * 1024 - 32)], []),
    "past the end of ub": ([buffer("%b", "16xf32", 192 * 1024 - 32)], [Kind.OUT_OF_BOUNDS]),
    "far past ub": ([buffer("%b", "8xf32", 2**40)], [Kind.OUT_OF_BOUNDS]),
    "a misaligned buffer": ([buffer("%b", "8xf32", 1040)], [Kind.MISALIGNED]),
    "a vector window off a block": (
        [*LOADED, "npu.vector exp ins(%t[0, 1] size [4, 8]) outs(%e size [4, 8])"],
        [Kind.MISALIGNED],
    ),
    "an output shifted over its input": (
        [buffer("%b", "4x16xf32", 64), *LOADED, "npu.vector exp ins(%t) outs(%b)"],
        [Kind.OVERLAP],
    ),
    "a reduction in place": (
        [buffer("%b", "4x1xf32", 0), *LOADED, "npu.vector rowsum_single ins(%t) outs(%b)"],
        [Kind.OVERLAP],
    ),
    "scratch over an input": ([*LOADED, EXP + " scratch(%t)"], [Kind.OVERLAP]),
    "scratch over a load": (
        [buffer("%b", "4x16xf32", 512), *LOADED, LOAD.replace("%t", "%b"), EXP + " scratch(%b)"],
        [Kind.RACE],
    ),
}


@pytest.mark.parametrize(("body", "expected"), CASES.values(), ids=CASES)
def test_hazards(body, expected):
    assert found(*body) == expected


@pytest.mark.parametrize(("chip", "expected"), [(CHIP_2201, [Kind.RACE]), (CHIP_3510, [])])
def test_only_2201_needs_vector_barriers(chip, expected):
    assert found(*LOADED, EXP, AGAIN, chip=chip) == expected


@pytest.mark.parametrize(("rows", "expected"), [(64, [Kind.RACE]), (65, [])])
def test_matmuls_below_ten_fractals_need_a_barrier(rows, expected):
    a, c = "%a size [%m, 16]", "%c size [%m, 32]"
    text = one_task(
        {"%x": "memref<80x32xf16>", "%m": "index"},
        buffer("%a", "80x16xf16", 0, "l0a"),
        buffer("%b", "16x32xf16", 0, "l0b"),
        buffer("%c", "80x32xf32", 0, "l0c"),
        "npu.copy copy_in ins(%x size [80, 16]) outs(%a)",
        "npu.copy copy_in ins(%x size [16, 32]) outs(%b)",
        flag("MTE2", "M"),
        f"npu.cube a_mul_b ins({a}, %b) outs({c})",
        f"npu.cube a_mulacc_b ins({a}, %b, {c}) outs({c})",
    )
    assert kinds(run(text, (80, 32), rows, values=False)) == expected


@pytest.mark.parametrize(("iterations", "expected"), [(0, []), (1, []), (100, [Kind.RACE])])
def test_a_race_with_the_next_iteration_is_reported_once(iterations, expected):
    constants = [f"%c{n} = arith.constant {n} : index" for n in (0, 1)]
    loop = f"%n = arith.constant {iterations} : index\nscf.for %i = %c0 to %n step %c1 {{"
    body = (*LOADED, EXP, "npu.barrier <V>", "npu.barrier <MTE2>")
    assert found(*constants, loop, *body, "}") == expected


def test_the_count_is_capped():
    assert len(found(*[LOAD] * (MAX_HAZARDS + 10))) == MAX_HAZARDS


@pytest.mark.parametrize(("between", "due"), [("", [Kind.RACE]), ("npu.barrier <V>", [])])
def test_an_op_in_place_races_with_an_earlier_read_on_its_pipe(between, due):
    text = one_task(
        {},
        buffer("%a", "8x8xf32", 0),
        buffer("%b", "8x8xf32", 256),
        "npu.vector vec_dup outs(%a) {scalar = 1.0}",
        "npu.barrier <V>",
        "npu.vector exp ins(%a) outs(%b)",
        between,
        "npu.vector exp ins(%a) outs(%a)",
    )
    assert kinds(run(text)) == due
