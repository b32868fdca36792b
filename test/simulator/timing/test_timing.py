"""Simulated cycles against hand calculations for 2201."""

from dataclasses import replace
from math import ceil

import pytest

from support.npu_programs import buffer, one_task, run
from support.timelines import (
    CHAIN,
    CHAIN_CYCLES,
    EXP,
    EXP_CYCLES,
    L2_LATENCY,
    LOAD,
    LOAD_CYCLES,
    PICKUP,
    STORE,
    STORE_CYCLES,
    TILE,
)
from tilec.tile_dialect.chips import CHIP_2201
from tilec.tile_dialect.diagnostics import CompileError

ONE_CORE = 925 + PICKUP
MANY_CORES = 11100 + PICKUP

XY = {"%x": "memref<64x128xf32>", "%y": "memref<64x128xf32>"}
BUFFERS = (buffer("%t", "32x128xf32", 0), buffer("%e", "32x128xf32", TILE))


def timed(text, chip=CHIP_2201):
    report = run(text, values=False, chip=chip).report
    assert report.bound_cycles <= report.cycles
    return report


def task(*body):
    return timed(one_task(XY, *BUFFERS, *body))


def stream(tasks, *body, step=32, rows=None, attributes=""):
    """Tasks that each run the body on the 32 rows from %row."""
    gm = f"memref<{rows or 32 * tasks}x128xf32>"
    lines = "\n".join((*BUFFERS, *body))
    window = "[%row, 0] size [32, 128]"
    return f"""
    func.func private @leaf(%x: {gm}, %y: {gm}, %row: index) {{
      {lines}
      func.return
    }}
    func.func @main(%x: {gm}, %y: {gm}) {attributes} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = arith.constant {tasks} : index
      %step = arith.constant {step} : index
      scf.for %i = %c0 to %n step %c1 {{
        %row = arith.muli %i, %step : index
        tile.call @leaf(%x, %y, %row) reads [%x{window}] writes [%y{window}]
            : ({gm}, {gm}, index) -> ()
      }}
      func.return
    }}"""


LOAD_ROWS = LOAD.replace("%x", "%x[%row, 0]")
BYPASS = " {bypass_l2}"
STORE_ROWS = STORE.replace("%y", "%y[%row, 0]")


def test_a_chain_adds_up_its_latencies():
    report = task(*CHAIN)
    assert report.cycles == ceil(ONE_CORE + CHAIN_CYCLES)
    assert report.time_us == report.cycles / 1850
    busy = {pipe: use.max_cycles for pipe, use in report.pipes["AIV"].items()}
    assert busy == pytest.approx(
        {"S": 7, "MTE2": LOAD_CYCLES, "V": EXP_CYCLES, "MTE3": STORE_CYCLES}
    )


def test_pipes_run_side_by_side():
    assert task(*[EXP] * 10, LOAD, STORE).cycles == ONE_CORE + 1 + 10 * EXP_CYCLES


def test_loads_overlap_their_latency_unless_a_barrier_parts_them():
    assert task(LOAD, LOAD).cycles == ceil(ONE_CORE + 1 + LOAD_CYCLES + 550)
    parted = task(LOAD, "npu.barrier <MTE2>", LOAD)
    assert parted.cycles == ceil(ONE_CORE + 1 + 2 * LOAD_CYCLES + 550 + L2_LATENCY)


def test_a_full_barrier_stops_the_issue():
    report = task(LOAD, "npu.barrier <ALL>", EXP)
    assert report.cycles == ceil(ONE_CORE + 1 + LOAD_CYCLES + 550 + 2 + EXP_CYCLES)


def test_a_full_queue_stops_the_issue():
    # The 40th exp enters when the 8th starts, and only then can the loads be issued.
    report = task(*[EXP] * 40, *[LOAD] * 48)
    assert report.cycles == ceil(ONE_CORE + 1 + 7 * EXP_CYCLES + 2 + 48 * LOAD_CYCLES + L2_LATENCY)


@pytest.mark.parametrize(
    ("width", "rows", "columns", "cycles"),
    [
        (128, 1, 8, 21),
        (128, 32, 8, 32 * 3.3),
        (256, 32, 128, TILE / 110),
        # Rows start at every multiple of 32 bytes, so 15 in 16 reach into a second burst.
        (136, 32, 128, (1 + 0.95 * 15 / 16) * TILE / 110),
        (100, 32, 100, 32 * 400 / 110),
    ],
    ids=["least", "short rows", "aligned pitch", "unaligned pitch", "contiguous"],
)
def test_the_shape_of_a_load_sets_its_time(width, rows, columns, cycles):
    size = f"size [{rows}, {columns}]"
    load = f"npu.copy copy_in ins(%x {size}) outs(%t {size})"
    report = timed(one_task({"%x": f"memref<32x{width}xf32>"}, *BUFFERS, load))
    assert report.pipes["AIV"]["MTE2"].mean_cycles == pytest.approx(cycles)


def test_a_matmul_and_its_moves():
    text = one_task(
        {"%y": "memref<128x256xf32>"},
        buffer("%l", "128x256xf16", 0, "l1"),
        buffer("%a", "128x64xf16", 0, "l0a"),
        buffer("%b", "64x256xf16", 0, "l0b"),
        buffer("%c", "128x256xf32", 0, "l0c"),
        "npu.copy l1_to_l0a ins(%l size [128, 64]) outs(%a)",
        "npu.copy l1_to_l0b ins(%l size [64, 256]) outs(%b)",
        "npu.cube a_mul_b ins(%a, %b) outs(%c)",
        "npu.copy copy_out ins(%c) outs(%y)",
    )
    report = timed(text)
    busy = {pipe: report.pipes["AIC"][pipe].mean_cycles for pipe in ("MTE1", "M", "FIX")}
    assert busy == pytest.approx({"MTE1": 28 + 64 + 28 + 256, "M": 522, "FIX": 131072 / 86})


def drained_twice(hint, depth):
    """Two products in one l0c tile."""
    product = (
        f"npu.cube a_mul_b ins(%a size [128, {depth}], %b size [{depth}, 128]) outs(%c)",
        "npu.set_flag <M, FIX, 0>",
        "npu.wait_flag <M, FIX, 0>" + hint,
        "npu.copy copy_out ins(%c) outs(%y)",
        "npu.set_flag <FIX, M, 0>",
        "npu.wait_flag <FIX, M, 0>" + hint,
    )
    return one_task(
        {"%x": "memref<256x256xf16>", "%y": "memref<128x128xf16>"},
        buffer("%a", "128x256xf16", 0, "l0a"),
        buffer("%b", "256x128xf16", 0, "l0b"),
        buffer("%c", "128x128xf32", 0, "l0c"),
        "npu.copy copy_in ins(%x size [128, 256]) outs(%a)",
        "npu.copy copy_in ins(%x size [256, 128]) outs(%b)",
        "npu.barrier <ALL>",
        *product * 2,
    )


@pytest.mark.parametrize("depth", [16, 256])
def test_the_unit_flag_hides_the_shorter_of_matmul_and_drain(depth):
    matmul, drain = 10 + 4 * depth, 128 * 128 * 2 / 86
    plain, fine = (run(drained_twice(hint, depth)) for hint in ("", " {unit_flag}"))
    assert not plain.hazards + fine.hazards
    saved = plain.report.cycles - fine.report.cycles
    # The second matmul also hides the latency of the first store. The flags take a few cycles.
    assert saved == pytest.approx(2 * min(matmul, drain) + 200, abs=10)


def test_the_unit_flag_is_only_between_the_cube_and_the_fixpipe():
    with pytest.raises(CompileError, match="'unit_flag' is for flags between M and FIX"):
        task("npu.set_flag <MTE2, V, 0>", "npu.wait_flag <MTE2, V, 0> {unit_flag}")


def test_cores_share_hbm_for_first_reads_and_l2_for_later_ones():
    report = timed(stream(48, LOAD_ROWS, LOAD_ROWS, LOAD_ROWS))
    moving = 48 * TILE / 811 + 2 * 48 * TILE / 2811
    assert report.cycles == ceil(MANY_CORES + 1 + moving + L2_LATENCY)
    assert report.cores_used == {"AIC": 0, "AIV": 48}


def test_a_load_hits_what_another_tiling_has_read():
    halves = [
        f"npu.copy copy_in ins(%x[%row, {n}] size [32, 64]) outs(%e size [32, 64])" for n in (0, 64)
    ]
    report = timed(stream(48, halves[0], LOAD_ROWS, halves[1]))
    short_rows = 32 * 21 * (1 - 256 / 512)
    assert report.pipes["AIV"]["MTE2"].mean_cycles == pytest.approx(
        48 * ((TILE + short_rows) / 811 + TILE / 2811)
    )


def test_a_load_that_bypasses_l2_leaves_nothing_there():
    report = timed(stream(48, LOAD_ROWS + BYPASS, LOAD_ROWS, LOAD_ROWS))
    assert report.pipes["AIV"]["MTE2"].mean_cycles == pytest.approx(
        48 * TILE * (2 / 811 + 1 / 2811)
    )


def test_a_load_that_bypasses_l2_pushes_nothing_out():
    chip = replace(CHIP_2201, l2_size=TILE, hbm_rate=10)
    body = STORE, "npu.barrier <ALL>"
    times = [
        timed(stream(1, *body, LOAD + hint), chip).pipes["AIV"]["MTE2"].mean_cycles
        for hint in (BYPASS, "")
    ]
    assert times == pytest.approx([TILE / 10, (1 + 1.65) * TILE / 10])


def test_a_short_row_that_bypasses_l2_takes_a_whole_sector():
    load = "npu.copy copy_in ins(%x[%row, 0] size [32, 16]) outs(%t size [32, 16])" + BYPASS
    report = timed(stream(48, load))
    assert report.pipes["AIV"]["MTE2"].mean_cycles == pytest.approx(48 * 32 * 256 / 811)


def test_stores_into_l2_take_nothing_of_hbm():
    report = timed(stream(48, LOAD_ROWS, STORE_ROWS))
    assert report.pipes["AIV"]["MTE2"].mean_cycles == pytest.approx(48 * TILE / 811, abs=1)


def test_a_store_takes_less_of_l2_than_a_load():
    report = timed(stream(48, STORE_ROWS), replace(CHIP_2201, l2_rate=480))
    assert report.pipes["AIV"]["MTE3"].mean_cycles == pytest.approx(48 * 0.4 * TILE / 480)


def test_a_reduction_by_blocks_takes_a_round_for_each_factor_of_eight():
    column = buffer("%m", "32x1xf32", 2 * TILE)
    fill, reduce = "npu.vector vec_dup outs(%t) {scalar = 1.0}", "npu.vector {} ins(%t) outs(%m)"
    body = column, fill, "npu.barrier <V>", reduce.format("rowmax_single") + " {by_blocks}"
    # 32 rows of 128, 16 and 2 values are 64, 8 and 4 repeats.
    assert task(*body).pipes["AIV"]["V"].mean_cycles == 26 + 64 + 3 * 35 + 64 + 8 + 4
    with pytest.raises(CompileError, match="'by_blocks' is for the sum, max or min of whole rows"):
        task(column, reduce.format("rowprod_single") + " {by_blocks}")


def test_loads_of_one_address_take_turns():
    load = "npu.copy copy_in ins(%x size [32, 8]) outs(%t size [32, 8])"
    use = timed(stream(48, load)).pipes["AIV"]["MTE2"]
    assert (use.mean_cycles, use.max_cycles) == pytest.approx([48 * 32 * 0.42] * 2)


def test_tasks_beyond_the_cores_wait_for_one():
    report = timed(stream(49, EXP))
    assert report.cycles == MANY_CORES + PICKUP + 2 * (1 + EXP_CYCLES)
    use = report.pipes["AIV"]["V"]
    assert (use.mean_cycles, use.max_cycles) == (49 * EXP_CYCLES / 48, 2 * EXP_CYCLES)


def test_a_chain_of_tasks_stays_on_one_core():
    report = timed(stream(3, EXP, step=0))
    assert (report.cycles, report.launch_cycles) == (925 + 3 * (PICKUP + 1 + EXP_CYCLES), 925)


@pytest.mark.parametrize(("order", "misses"), [((0, 1, 0, 2, 0), 3), ((0, 1, 2, 0, 1), 5)])
def test_l2_drops_what_was_used_longest_ago(order, misses):
    chip = replace(CHIP_2201, l2_size=2 * TILE, hbm_rate=10)
    loads = [LOAD.replace("%x", f"%x[{32 * n}, 0]") for n in order]
    report = timed(stream(1, *loads, rows=96), chip)
    expected = misses * TILE / 10 + (len(order) - misses) * LOAD_CYCLES
    assert report.pipes["AIV"]["MTE2"].mean_cycles == pytest.approx(expected)


def test_only_dirty_bytes_that_leave_l2_reach_hbm():
    chip = replace(CHIP_2201, l2_size=2 * TILE, hbm_rate=10)
    stores = [STORE.replace("%y", f"%y[{32 * n}, 0]") for n in range(5)]
    report = timed(stream(1, *stores, rows=160), chip)
    busy = 5 * STORE_CYCLES + 3 * 1.65 * TILE / 10
    assert report.pipes["AIV"]["MTE3"].mean_cycles == pytest.approx(busy)
    assert report.bound_cycles == int(925 + 3 * TILE / 10)


def test_the_bound_counts_each_input_byte_once():
    report = timed(stream(200, LOAD_ROWS, LOAD_ROWS, step=16))
    assert report.bound_cycles == int(11100 + 201 * TILE / 2 / 811)


def test_the_bound_leaves_out_what_was_written_first():
    report = timed(stream(200, STORE_ROWS, LOAD_ROWS.replace("%x", "%y")))
    assert report.bound_cycles == 11100


@pytest.mark.parametrize(
    ("tasks", "attributes", "bound"),
    [
        (1, "", 925 + 128),
        (480, "", 11100 + 1280),
        (480, "attributes {tile.vector_work = 24000.0 : f64}", 11100 + 500),
    ],
)
def test_the_bound_takes_the_faster_launch_and_the_lesser_work(tasks, attributes, bound):
    assert timed(stream(tasks, EXP, attributes=attributes)).bound_cycles == bound
