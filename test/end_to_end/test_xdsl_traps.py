"""What xDSL 0.75 gets wrong or does slowly, and tilec must not. docs/testing.md lists the rest."""

import gc
import re

import numpy as np
import pytest
from ml_dtypes import bfloat16
from xdsl.dialects import get_all_dialects
from xdsl.ir import Block
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.traits import SymbolTable

import tilec.frontend as tl
from support import EXAMPLES, parse, reference, show
from support.running import compiled, simulated
from tilec.lowering import npu
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.diagnostics import CompileError, position_in
from tilec.tile_dialect.ops import Tile
from tilec.tile_dialect.program import entry_function
from tilec.tools.opt import tile_opt


def outputs_at_both_ends(text, *inputs):
    """Interpreted as printed, and simulated after the compiled module is printed."""
    yield reference(parse(show(parse(text))), *inputs)
    yield simulated(parse(show(compiled(text))), *inputs)


def fill(scalar, dtype):
    return f"""func.func @f() -> tensor<8x{dtype}> {{
      %y = tile.vec_dup {{scalar = {scalar}}} : () -> tensor<8x{dtype}>
      func.return %y : tensor<8x{dtype}>
    }}"""


def test_branches_that_differ_only_in_type_are_not_merged():
    branch = """
      %{0} = scf.if %c -> (tensor<8x{0}>) {{
        %t = tile.vec_dup {{scalar = 1.01953125}} : () -> tensor<8x{0}>
        scf.yield %t : tensor<8x{0}>
      }} else {{
        %t = tile.vec_dup {{scalar = 0.0}} : () -> tensor<8x{0}>
        scf.yield %t : tensor<8x{0}>
      }}"""
    text = f"""func.func @f(%c: i1) -> (tensor<8xf16>, tensor<8xbf16>) {{
      {branch.format("f16")} {branch.format("bf16")}
      func.return %f16, %bf16 : tensor<8xf16>, tensor<8xbf16>
    }}"""
    for half, brain in outputs_at_both_ends(text, True):
        assert (half.dtype, brain.dtype) == (np.float16, bfloat16)
        assert (half[0], float(brain[0])) == (1.01953125, 1.015625)


@pytest.mark.parametrize(
    ("scalar", "bits"),
    [("0xFF800000 : f32", 0xFF800000), ("-0.0", 0x80000000), ("0.0", 0), ("1.0e-45", 1)],
)
def test_a_fill_keeps_its_bits_through_text(scalar, bits):
    for (y,) in outputs_at_both_ends(fill(scalar, "f32")):
        assert y.view(np.uint32).tolist() == [bits] * 8


@pytest.mark.parametrize(
    ("element", "literal", "due"),
    [
        ("f32", "[0xFF800000, -0.0, 0x7FC00000, 123456792.0]", [-np.inf, -0.0, np.nan, 123456792]),
        ("f32", '"0x000080FF000080FF0000807F0000803F"', [-np.inf, -np.inf, np.inf, 1]),
        ("f32", "[0.0, -0.0, 0.0, -0.0]", [0.0, -0.0, 0.0, -0.0]),
        ("f16", "0xFC00", [-np.inf] * 4),
        ("bf16", "[0xFF80, 0x3F80, 2, -0.0]", [-np.inf, 1, 2, -0.0]),
        ("i32", "[0x10, -0x1, 2, 0]", [16, -1, 2, 0]),
    ],
)
def test_a_dense_constant_keeps_its_bits_through_text(element, literal, due):
    x = f"tensor<4x{element}>"
    text = f"""func.func @f(%x: {x}) -> {x} attributes {{tile.constants = [dense<{literal}> : {x}]}}
      {{ func.return %x : {x} }}"""
    for module in (parse(text), parse(show(parse(text))), parse(show(compiled(text)))):
        assert repr(tl.run(module).astype(float).tolist()) == repr(list(map(float, due)))


@pytest.mark.parametrize(
    ("scalar", "due"), [("65519.0", 65504), ("2049.0", 2048), ("7.0e4", np.inf)]
)
def test_a_scalar_is_rounded_to_a_narrow_float_as_a_cast_would(scalar, due):
    for (y,) in outputs_at_both_ends(fill(scalar, "f16")):
        assert y.tolist() == [due] * 8


def test_every_instruction_has_the_position_of_an_op_that_was_written():
    text = (EXAMPLES / "attention.mlir").read_text()
    written = {
        n for n, line in enumerate(text.splitlines(), 1) if re.search(r"tile\.|return", line)
    }
    ops = list(compiled(text).walk())
    assert all(position_in(op.location) for op in ops)
    lines = {op: position_in(op.location).line for op in ops if isinstance(op, npu.Instruction)}
    assert set(lines.values()) <= written
    vector = {
        op.opcode.opcode: n for op, n in lines.items() if isinstance(op, npu.VectorInstructionOp)
    }
    assert vector == {
        "muls": 4, "rowmax_single": 5, "sub": 6, "exp": 7, "rowsum_single": 8, "div": 9, "cast": 10
    }  # fmt: skip


def test_a_file_name_in_chinese_survives_a_dump():
    module = parse(fill("1.0", "f32"), "模型.mlir")
    again = parse(show(module, print_debuginfo=True))
    (op,) = (op for op in again.walk() if op.name == "tile.vec_dup")
    assert (op.location.filename.data, op.location.line.data) == ("模型.mlir", 2)


def test_many_calls_are_verified_without_a_search_for_each(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("this takes time in proportion to the block")

    monkeypatch.setattr(SymbolTable, "lookup_symbol", refuse)
    monkeypatch.setattr(Block, "get_operation_index", refuse)
    callees = "".join(f"func.func private @g{n}() {{ func.return }}\n" for n in range(20))
    calls = "".join(f"func.call @g{n % 20}() : () -> ()\n" for n in range(2000))
    parse(f"{callees} func.func @f() {{ {calls} func.return }}")
    with pytest.raises(CompileError, match="g20"):
        parse(f"{callees} func.func @f() {{ func.call @g20() : () -> () func.return }}")


def test_a_command_relaxes_the_collector_while_it_runs(monkeypatch, tmp_path, request):
    # The test session has relaxed it already.
    seen, of_session = [], gc.get_threshold()
    request.addfinalizer(lambda: gc.set_threshold(*of_session))
    gc.set_threshold(700, 10, 10)
    monkeypatch.setattr(TileCompile, "passes", lambda *_: seen.append(gc.get_threshold()) or [])
    tile_opt.main([str(EXAMPLES / "add.mlir"), "--tile-compile", "-o", str(tmp_path / "out")])
    assert seen[0][0] >= 20 * 700
    assert gc.get_threshold()[0] == 700


def test_a_chain_too_long_to_pickle_is_cloned_and_compiled():
    adds = (f"%v{n + 1} = tile.adds %v{n} {{scalar = 1}} : (!t) -> !t" for n in range(400))
    text = (
        f"!t = tensor<8xi32> func.func @f(%v0: !t) -> !t {{ {' '.join(adds)} return %v400 : !t }}"
    )
    assert simulated(compiled(text).clone(), np.zeros(8, np.int32))[0].tolist() == [400] * 8


def test_a_deprecated_call_fails_a_test():
    last = entry_function(parse(fill("1.0", "f32"))).body.block.last_op
    with pytest.raises(DeprecationWarning):
        PatternRewriter(last).erase_op(last)


def test_no_dialect_of_xdsl_has_the_name_of_ours():
    assert {Tile.name, npu.Npu.name}.isdisjoint(get_all_dialects())
