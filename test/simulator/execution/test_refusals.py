"""Programs and arguments that the simulator cannot run."""

import numpy as np
import pytest

from support.npu_programs import buffer, line_at, one_task, run
from tilec.tile_dialect.diagnostics import CompileError

GM = "memref<4x8xf32>"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (["%t = npu.buffer : memref<4x8xf32, #tile.space<ub>>"], "has no address"),
        ([f"%t = tile.copy_in %x : ({GM}) -> tensor<4x8xf32>"], "must be compiled"),
        (["%z = arith.constant 0 : index", "%q = arith.divsi %z, %z : index"], "division by zero"),
        (["%f = arith.constant 1.0 : f32", "%g = math.sin %f : f32"], "cannot run this op"),
        (["%m = memref.alloc() : memref<1000000x1000000xf32>"], "more than the 64 GiB"),
        ([buffer("%t", "100000000x100000000xf32", 0)], "raise it with --max-memory"),
        (
            [
                buffer("%t", "4x8xf32", 0),
                buffer("%l", "4x8xf32", 0, "l1"),
                "npu.copy copy_in ins(%x) outs(%t)",
                "npu.copy copy_in ins(%x) outs(%l)",
            ],
            "needs both kinds",
        ),
        (
            [buffer("%t", "4x8xf32", 0), "npu.copy copy_in ins(%x size [2, 8]) outs(%t)"],
            "cannot move 2x8 into 4x8",
        ),
    ],
)
def test_an_ill_formed_leaf_is_refused_at_its_line(body, message):
    text = one_task({"%x": GM}, *body)
    with pytest.raises(CompileError, match=message) as caught:
        run(text)
    assert line_at(text, caught.value.diagnostics[0].position) == body[-1]


@pytest.mark.parametrize(
    ("op", "message"),
    [("func.call @main() : () -> ()", "nest too deeply"), ("npu.barrier <V>", "only in a leaf")],
)
def test_an_ill_formed_root_is_refused(op, message):
    with pytest.raises(CompileError, match=message):
        run(f"func.func @main() {{\n{op}\nfunc.return\n}}")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ones((8, 4), np.float32), "%x is 4x8xf32, not 8x4"),
        (np.ones((4, 8), np.int32), "array of f32"),
    ],
)
def test_a_wrong_argument_is_named(given, message):
    with pytest.raises(CompileError, match=message):
        run(one_task({"%x": GM}), given)
