"""What a target lacks is named, all at once."""

import pytest

from support import parse
from support.exporting import exported
from support.npu_programs import buffer, one_task, with_types
from tilec.tile_dialect.diagnostics import CompileError

LOWERED = 'builtin.module attributes {{npu.stages = ["converted", "synchronised"]}} {{{}}}'


def refusals(text, target):
    with pytest.raises(CompileError) as caught:
        exported(parse(text), target)
    return [(x.position.line, x.message) for x in caught.value.diagnostics]


@pytest.mark.parametrize(
    ("target", "lacking"), [("pto-cpp", ["tanh", "atan", "cosh"]), ("hivm", ["atan", "cosh"])]
)
def test_every_missing_opcode_is_named_once(target, lacking):
    chain = ["tanh", "exp", "atan", "atan", "cosh"]
    lines = [f"%v{n + 1} = tile.{name} %v{n} : (!t) -> !t" for n, name in enumerate(chain)]
    head = "!t = tensor<8x64xf32> func.func @f(%v0: !t) -> !t {"
    found = refusals("\n".join([head, *lines, "func.return %v5 : !t }"]), target)
    assert found == [(chain.index(x) + 2, f"{target} cannot express tile.{x}") for x in lacking]


def test_a_window_that_starts_inside_a_block_is_refused():
    text = one_task(
        {"%x": "memref<8x8xf32>"},
        buffer("%t", "8x16xf32", 0),
        "npu.copy copy_in ins(%x) outs(%t[0, 3] size [8, 8])",
    )
    ((_, message),) = refusals(LOWERED.format(with_types(text)), "pto-cpp")
    assert message.endswith("tile.copy_in: an offset in ub may not be a multiple of 8")


def test_hivm_refuses_a_factor_that_l1_no_longer_holds():
    text = one_task(
        {"%x": "memref<16x16xf16>"},
        buffer("%a", "16x16xf16", 0, "l1"),
        buffer("%left", "16x16xf16", 0, "l0a"),
        buffer("%right", "16x16xf16", 0, "l0b"),
        buffer("%sum", "16x16xf32", 0, "l0c"),
        "npu.copy copy_in ins(%x) outs(%a)",
        "npu.copy l1_to_l0a ins(%a) outs(%left)",
        "npu.copy copy_in ins(%x) outs(%a)",
        "npu.copy l1_to_l0b ins(%a) outs(%right)",
        "npu.cube a_mul_b ins(%left, %right) outs(%sum)",
    )
    ((_, message),) = refusals(LOWERED.format(with_types(text)), "hivm")
    assert message.endswith("each factor must come whole from one window that l1 still holds")
