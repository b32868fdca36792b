"""Each misuse is refused with a message, at the line and column of its op."""

import pytest

from support import parse
from tilec.tile_dialect.chips import CHIP_2201, CHIP_3510
from tilec.tile_dialect.diagnostics import CompileError, Position
from tilec.tile_dialect.verifier import verify_runnable

PROGRAM = """\
!x = tensor<4x8xf32>
!i = tensor<4x8xi32>
!h = tensor<16x16xf16>
!gm = memref<32x64xf32>
!ub = tensor<16x64xf32, #tile.space<ub>>
!l1 = tensor<16x16xf16, #tile.space<l1>>
!l0c = tensor<16x16xf32, #tile.space<l0c>>
func.func @f(%x: !x, %i: !i, %h: !h, %gm: !gm, %ub: !ub, %l1: !l1, %l0c: !l0c, %n: index, %s: f32){{
  {}
  func.return
}}"""

MISUSES = [
    ("%r = tile.exp %x, %x : (!x, !x) -> !x", "takes 1 tensor operand(s), not 2"),
    ("%r, %t = tile.exp %x : (!x) -> (!x, !x)", "gives 1 result(s), not 2"),
    ("%r = tile.exp %i : (!i) -> !i", "takes f16, bf16, f32, not i32"),
    ("%r = tile.exp %x : (!x) -> tensor<4x8xf16>", "the result must be f32, not f16"),
    ("%r = tile.exp %x : (!x) -> tensor<8x4xf32>", "must have shape 4x8, not 8x4"),
    ("%r = tile.exp %x : (!x) -> tensor<4x8xf64>", "element type f64 is not supported"),
    ("%r = tile.exp %gm : (!gm) -> !gm", "operand 0 must be in ub, but is in gm"),
    ("%r = tile.exp %l1 : (!l1) -> !l1", "operand 0 must be in ub, but is in l1"),
    ("%r = tile.exp %x[0, 0] : (!x) -> !x", "takes no offsets"),
    ("%r = tile.exp %x, %s : (!x, f32) -> !x", "takes no operand of type f32"),
    ("%r = tile.exp %x {subgraf = 0} : (!x) -> !x", "did you mean 'subgraph'?"),
    ('%r = tile.exp %x {subgraph = "a"} : (!x) -> !x', "'subgraph' must be an integer"),
    ("%r = tile.add %x, %i : (!x, !i) -> !x", "one element type, not f32 and i32"),
    ("%r = tile.add %x, %ub : (!x, !ub) -> !x", "operand 0 must be in ub, but has no space"),
    ("%r = tile.muls %x : (!x) -> !x", "needs either the attribute 'scalar'"),
    ("%r = tile.muls %x, %s {scalar = 2.0} : (!x, f32) -> !x", "needs either the attribute"),
    ("%r = tile.muls %i {scalar = 0.5} : (!i) -> !i", "the scalar 0.5 is no i32"),
    ('%r = tile.cast %x {mode = "up"} : (!x) -> !i', "'mode' must be one of \"none\""),
    ('%r = tile.cast %x {mode = "odd"} : (!x) -> !i', "for f32 to f16 only"),
    ("%r = tile.cast %x : (!x) -> tensor<4x8xi8>", "no chip casts from f32 to i8"),
    ("%r = tile.expand %x : (!x) -> tensor<8x8xf32>", "only axes of size 1 grow"),
    ("%r = tile.rowsum_single %x {axis = 2} : (!x) -> !x", "has no axis 2"),
    ("%r = tile.rowsum_single %x {axis = 0} : (!x) -> !x", "must have shape 1x8"),
    ("%r = tile.rowsum_single %ub {axis = 0} : (!ub) -> !ub", "use tile.rowsumline"),
    ("%r = tile.rowmaxline %x {axis = 1} : (!x) -> !x", "any axis but the last"),
    ("%r = tile.a_mul_b %x, %x : (!x, !x) -> !x", "K is 8 in one and 4 in the other"),
    ("%r = tile.a_mul_bt %x, %x : (!x, !x) -> !x", "must have shape 4x4"),
    ("%r = tile.a_mul_b %h, %h : (!h, !h) -> tensor<16x16xi32>", "accumulates in f32, not i32"),
    ("%r = tile.a_mul_b %l1, %l1 : (!l1, !l1) -> !l0c", "operand 0 must be in l0a"),
    ("%r = tile.a_mulacc_b %h, %h, %x : (!h, !h, !x) -> tensor<16x16xf32>", "must be 16x16xf32"),
    ("%r = tile.reshape %x : (!x) -> tensor<5x8xf32>", "the element counts differ"),
    ("%r = tile.view %x[-1, 0] : (!x) -> !x", "out of bounds"),
    ("%r = tile.view %gm[0, 0] : (!gm) -> !gm", "only an 'inplace' view"),
    (
        "%r = tile.view %gm[1, 0] {inplace} : (!gm) -> memref<2x64xf32, strided<[64, 1]>>",
        "must be strided<[64, 1], offset: 64>",
    ),
    ("%r = tile.assemble_ssa %x, %x[1, 0] : (!x, !x) -> !x", "1 to 5 of axis 0 are out of bounds"),
    ("%r = tile.copy_in %gm[0] : (!gm) -> !ub", "needs 2 offsets, not 1"),
    ("%r = tile.copy_in %gm[20, 0] : (!gm) -> !ub", "20 to 36 of axis 0 are out of bounds"),
    ("%r = tile.copy_in %gm[0, 0] valid [17, 64] : (!gm) -> !ub", "valid size 17 lies outside"),
    ("%r = tile.copy_in %gm[0, 0] valid [%n] : (!gm) -> !ub", "needs 2 sizes, not 1"),
    ("%r = tile.copy_in %gm[0, 0] : (!gm) -> !l1", "cannot turn f32 into f16"),
    ("%r = tile.copy_in %gm[0, 0] : (!gm) -> !l0c", "but is in l0c"),
    ("tile.copy_out %ub, %gm[0, 0] {relu} : (!ub, !gm) -> ()", "only data that leaves l0c"),
    ("%r = tile.l1_to_l0a %ub[0, 0] : (!ub) -> !ub", "the source must be in l1"),
    ("%r = tile.get_data %gm[0, 0] : (!gm) -> index", "is no index"),
    ("tile.call @g() : () -> ()", "there is no function 'g'"),
    ("tile.call @f(%n) : (index) -> ()", "takes 9 arguments, not 1"),
    ('%r = "tile.exp"(%x) {static_indices = 3} : (!x) -> !x', "must be a list of i64 arrays"),
    ("%r = tile.epx %x : (!x) -> !x", "unknown op 'tile.epx'; did you mean 'tile.exp'?"),
    ("%r = tile.log %x : (!x) -> !x", "unknown op 'tile.log'; did you mean 'tile.ln'?"),
    ("%r = tile.exp %r : (!x) -> !x", "%r is used before its definition"),
    ("npu.set_flag <MTE2, V, 8>", "event ids run from 0 to 7"),
    ("npu.wait_flag <V, V, 0>", "use a barrier"),
    ("npu.vector exq ins(%gm) outs(%gm) : (!gm, !gm)", "did you mean 'exp'?"),
    ("npu.vector exp ins(%gm) outs(%gm) : (!gm, !gm)", "must be in ub"),
]


def fault(text):
    with pytest.raises(CompileError) as caught:
        parse(text)
    (diagnostic,) = caught.value.diagnostics
    return diagnostic


@pytest.mark.parametrize(("line", "message"), MISUSES)
def test_misuse(line, message):
    diagnostic = fault(PROGRAM.format(line))
    assert message in diagnostic.message
    column = 3 + (line.index("= ") + 2 if line.startswith("%") else 0)
    assert diagnostic.position == Position("test.mlir", 9, column)


def test_rendering_quotes_the_line_and_points_at_the_op():
    text = PROGRAM.format("%a = tile.exp %b : (!x) -> !x\n  %b = tile.exp %x : (!x) -> !x")
    assert fault(text).render({"test.mlir": text}).splitlines() == [
        "test.mlir:9:8: error: %b is used before its definition",
        "  %a = tile.exp %b : (!x) -> !x",
        "       ^",
        "test.mlir:10:8: note: it is defined here",
        "  %b = tile.exp %x : (!x) -> !x",
        "       ^",
    ]


def test_an_undefined_value_is_reported_where_it_is_used():
    diagnostic = fault(PROGRAM.format("%r = tile.exp %nothing : (!x) -> !x"))
    assert diagnostic.message == "%nothing is not defined here"
    assert (diagnostic.position.line, diagnostic.position.column) == (9, 17)


@pytest.mark.parametrize(
    ("line", "culprit", "message"),
    [
        ("%r = tile.exp %x : (!x) -> !xx", "!xx", "!xx is not defined; did you mean '!x'?"),
        ("%r = tile.nop : () -> !tile.tokn", "!tile", "did you mean 'tile.token'?"),
        ("%r = arith.constant dense<0x10000> : tensor<2xf16>", "0x", "not the bits of an f16"),
        ("%r = arith.constant dense<-0x1> : tensor<2xf16>", "-0x", "not the bits of an f16"),
    ],
)
def test_a_fault_in_a_type_or_a_literal_is_reported_there(line, culprit, message):
    diagnostic = fault(PROGRAM.format(line))
    assert message in diagnostic.message
    assert diagnostic.position == Position("test.mlir", 9, 3 + line.index(culprit))


def test_a_value_does_not_reach_outside_its_region():
    body = "%t = arith.constant true\n scf.if %t { %a = tile.exp %x : (!x) -> !x }\n"
    assert fault(PROGRAM.format(body + "%b = tile.exp %a : (!x) -> !x")).position.line >= 10


def test_every_faulty_op_is_reported():
    with pytest.raises(CompileError) as caught:
        parse(PROGRAM.format("%a = tile.exp %i : (!i) -> !i\n  %b = tile.ln %i : (!i) -> !i"))
    assert [d.position.line for d in caught.value.diagnostics] == [9, 10]


def test_a_written_location_is_kept():
    diagnostic = fault(PROGRAM.format('%r = tile.exp %i : (!i) -> !i loc("模型.py":7:3)'))
    assert diagnostic.position == Position("模型.py", 7, 3)


def test_nesting_has_a_limit():
    text = PROGRAM.format("%t = arith.constant true\n" + "scf.if %t {" * 200 + "}" * 200)
    assert "nested 49 deep, and the limit is 48" in fault(text).message


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%r = tile.cast %i : (!i) -> tensor<4x8xui8>", "2201 has no cast from i32 to ui8"),
        ("%r = tile.bitwiseand %i, %i : (!i, !i) -> !i", "2201 has no i32 form"),
        (
            "%r = tile.l0c_copy_ub %l0c : (!l0c) -> tensor<16x16xf32, #tile.space<ub>>",
            "2201 lacks this opcode",
        ),
    ],
)
def test_what_a_chip_lacks_is_refused_with_its_name(line, message):
    module = parse(PROGRAM.format(line))
    verify_runnable(module, CHIP_3510)
    with pytest.raises(CompileError, match=message):
        verify_runnable(module, CHIP_2201)
