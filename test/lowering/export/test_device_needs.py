"""The C++ has what pto-isa's device routines need, and its CPU backend does not."""

import re

import pytest

from support import parse
from support.exporting import exported
from support.npu_programs import buffer, flag, one_task, with_types
from tilec.tile_dialect.diagnostics import CompileError

TOP = 192 * 1024


def cpp(*body, x="memref<16x16xf32>", arch=2201, more=None):
    """The kernel of a finished leaf, on one line."""
    attributes = f'npu.stages = ["converted", "synchronised"], tile.arch = {arch}'
    text = with_types(one_task({"%x": x, **(more or {})}, *body))
    code = exported(parse(f"builtin.module attributes {{{attributes}}} {{{text}}}"), "pto-cpp")
    return " ".join(code.partition('extern "C"')[2].partition("// The manifest")[0].split())


def refusal(*body, **options):
    with pytest.raises(CompileError) as caught:
        cpp(*body, **options)
    return caught.value.diagnostics[0].message


def row_sum(shape, scratch):
    return (
        buffer("%t", f"{shape}xf32", 0),
        buffer("%sum", f"{shape.partition('x')[0]}x1xf32", 102400),
        buffer("%s", f"{scratch}xui8", 131072),
        "npu.vector rowsum_single ins(%t) outs(%sum) scratch(%s)",
    )


@pytest.mark.parametrize(("columns", "pitch"), [(255, 64), (256, 128), (1024, 512)])
def test_a_row_sum_gets_half_of_each_rows_repeats(columns, pitch):
    code = cpp(*row_sum(f"16x{columns}", 32 * 1024))
    assert f"UbTile<float, 16, {pitch}> scratch_ub; TASSIGN(scratch_ub, 131072); TROWSUM" in code


def test_a_row_sum_with_no_room_is_refused():
    assert refusal(*row_sum("1x8192", 256)).endswith("its scratch is too small")


@pytest.mark.parametrize(
    ("pitch", "arch", "by_rows"),
    [(65535, 2201, False), (65536, 2201, True), ("?", 2201, True), (65536, 3510, False)],
)
def test_a_long_pitch_is_loaded_by_rows(pitch, arch, by_rows):
    code = cpp(
        buffer("%a", "16x16xf16", 0, "l1"),
        "npu.copy copy_in ins(%x size [16, 16]) outs(%a) {piecewise}",
        x=f"memref<16x{pitch}xf16>",
        arch=arch,
    )
    row = "GmWindow<half, 1, 16> x_gm_0(x_ptr + i_0 * x_stride0, {}, {16});"
    assert ("if (x_stride0 <= 65535)" in code, row in code) == (by_rows, by_rows)


def move(opcode, dtype, in_l1, in_l0, window=""):
    return (
        buffer("%a", f"{in_l1}x{dtype}", 1024, "l1"),
        buffer("%b", f"{in_l0}x{dtype}", 0, "l0a" if opcode[-2:] in ("0a", "at") else "l0b"),
        f"npu.copy {opcode} ins(%a{window}) outs(%b {window[window.find('size') :]})",
    )


def test_a_transposed_left_factor_of_f32_says_that_k_is_padded():
    transposed = move("l1_to_l0_at", "f32", "16x16", "16x16", " size [8, 8]")
    assert "b_l0a.SetKAligned(true);" in cpp(*transposed)
    assert "SetKAligned" not in cpp(*move("l1_to_l0a", "f32", "16x16", "16x16", " size [8, 8]"))


def test_a_move_without_whole_squares_is_refused():
    message = refusal(*move("l1_to_l0b", "i8", "32x48", "32x48"))
    assert message.endswith("both buffers must be whole squares of 32x32")


def test_the_room_of_a_moved_tile_lies_inside_its_source():
    code = cpp(*move("l1_to_l0a", "f16", "32x80", "32x64", "[0, 64] size [32, 16]"))
    assert f"TASSIGN(a_l1, {1024 + 64 * 32 * 2});" in code
    assert "TEXTRACT(b_l0a, a_l1, 0, 0);" in code


def test_the_tiles_of_a_matmul_agree_though_a_factor_is_padded():
    code = cpp(
        *move("l1_to_l0b", "i8", "32x64", "32x64", " size [32, 48]"),
        buffer("%left", "16x32xi8", 0, "l0a"),
        buffer("%sum", "16x48xi32", 0, "l0c"),
        "npu.cube a_mul_b ins(%left, %b size [32, 48]) outs(%sum)",
    )
    assert re.findall(r"TileRight\w*<.*?>", code) == ["TileRightCompact<int8_t, 32, 48>"]


def test_a_matmul_of_no_depth_stops_the_kernel():
    code = cpp(
        *(buffer(f"%{x}", "16x16xf16", 0, f"l0{x}") for x in "ab"),
        buffer("%c", "16x16xf32", 0, "l0c"),
        "npu.cube a_mul_b ins(%a size [16, %k], %b size [%k, 16]) outs(%c)",
        more={"%k": "index"},
    )
    assert "RequireDepth(k_0); TMATMUL(" in code


def in_place(opcode, shape="8x64xf32", attributes="", **options):
    instruction = f"npu.vector {opcode} ins(%t) outs(%t) {attributes}"
    return cpp(buffer("%t", shape, 0), instruction, **options)


def test_rsqrt_is_no_estimate():
    assert "TRSQRT(t_ub, t_ub, scratch_ub);" in in_place("rsqrt")


def test_a_division_in_place_is_no_product_with_the_reciprocal():
    code = in_place("divs", attributes="{scalar = 3.0}")
    assert re.search(r"TEXPANDS\((\w+), 3.0f\);.* TROWEXPANDDIV\(t_ub, t_ub, \1\);", code)


def test_an_integer_is_not_negated_in_f32():
    code = in_place("subs", "8x64xi32", "{scalar = 16777217}")
    assert "TADDS(t_ub, t_ub, int32_t(-int64_t(int32_t(16777217))));" in code


def test_a_remainder_on_3510_is_exact():
    code = in_place("mods", attributes="{scalar = 3.0}", arch=3510)
    assert "TFMODS<FmodSAlgorithm::HIGH_PRECISION>(" in code


@pytest.mark.parametrize(
    ("shape", "tile"), [("255x8", "255, 8>"), ("256x8", "255, 8, -1, 8>"), ("2x2048", "1, 2048>")]
)
def test_a_call_has_at_most_255_rows_of_255_blocks(shape, tile):
    assert f"UbTile<float, {tile}" in in_place("exp", f"{shape}xf32")


def test_a_fill_with_gaps_takes_its_columns_at_run_time():
    code = cpp(buffer("%t", "8x100xf32", 0), "npu.vector vec_dup outs(%t) {scalar = 1.0}")
    assert "UbTile<float, 8, 104, 8, -1> t_ub(100);" in code


SELECT = (
    buffer("%t", "8x64xf32", 0),
    buffer("%m", "8x64xi1", 4096),
    "npu.vector where_ts ins(%m, %t) outs(%t) {scalar = 1.0}",
)


def test_the_scalar_of_a_select_waits_for_the_vector_unit():
    waits = "set_flag(PIPE_V, PIPE_S, EVENT_ID0); wait_flag(PIPE_V, PIPE_S, EVENT_ID0);"
    assert waits in cpp(*SELECT).partition("TSELS")[0]


def test_the_librarys_own_event_id_is_left_to_it():
    code = cpp(flag("V", "S", 0), flag("V", "S", 7), flag("MTE2", "V", 0))
    assert re.findall(r"set_flag\(\w+, \w+, EVENT_ID(\d)", code) == ["6", "7", "0"]


def test_a_buffer_at_the_top_of_ub_is_never_taken_for_scratch():
    last = buffer("%last", "8xf32", TOP - 32)
    assert "a buffer lies there" in refusal(last, *SELECT)
    assert str(TOP - 8192) not in cpp(last, *row_sum("64x100", 1024))


def test_a_copy_has_at_most_4095_rows():
    load = "npu.copy copy_in ins(%x) outs(%t) {piecewise}"
    code = cpp(buffer("%t", "5000x8xf32", 0), load, x="memref<5000x8xf32>")
    assert "i_0 < 5000; i_0 += 4095" in code
    assert "UbTile<float, 4095, 8, -1, 8>" in code


@pytest.mark.parametrize("column", [3, 0], ids=["starts", "ends"])
def test_a_load_inside_a_block_goes_by_elements(column):
    code = cpp(
        buffer("%t", "16x16xf32", 64),
        "npu.copy copy_in ins(%x) outs(%t)",
        f"npu.copy copy_in ins(%x size [2, 5]) outs(%t[0, {column}] size [2, 5]) {{piecewise}}",
    )
    assert f"TASSIGN(scratch_ub, {TOP - 8192});" in code
    assert re.search(rf"t_ub_\d\.SetValue\({'3 . ' * bool(column)}i_1 \+ i_2, scratch_ub", code)


def test_a_rounding_that_the_chip_lacks_is_refused():
    message = refusal(
        buffer("%i", "8x16xi32", 0),
        buffer("%h", "8x16xf16", 1024),
        'npu.vector cast ins(%i) outs(%h) {mode = "floor"}',
    )
    assert message.endswith("it cannot round from i32 to f16 by 'floor'")
