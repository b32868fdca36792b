"""Every element type through tile-run."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tilec.tile_dialect.dtypes import DType

MOVES = """!x = tensor<6x40x{0}>
!part = tensor<4x30x{0}>
!flat = tensor<12x10x{0}>
func.func @f(%x: !x, %y: memref<13x14x{0}>) -> !flat {{
  %part = tile.view %x[1, 3] : (!x) -> !part
  %flat = tile.reshape %part : (!part) -> !flat
  tile.assemble %flat, %y[1, 2] : (!flat, memref<13x14x{0}>) -> ()
  func.return %flat : !flat
}}
"""
COPY = """!t = tensor<{0}>
func.func @f(%x: !t, %y: memref<{0}>) {{
  tile.assemble %x, %y : (!t, memref<{0}>) -> ()
  func.return
}}
"""


def copied(run, type_, x, *flags):
    Path("f.mlir").write_text(COPY.format(type_))
    np.save("x.npy", x)
    return run("f.mlir", "--arch", 3510, "--input", "x.npy", "--output", "y.npy", *flags)


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_views_reshapes_and_stores(run, dtype):
    Path("f.mlir").write_text(MOVES.format(dtype))
    choices = np.float32([0.5, 1]) if dtype.is_float else np.int8([0, 1])
    x = np.random.default_rng(0).choice(choices, (6, 40))
    np.save("x.npy", x)
    flags = "--arch", 3510, "--check", "--input", "x.npy", "--output", "flat", "--output", "y"
    outcome = run("f.mlir", *flags)
    assert (outcome.code, outcome.err) == (0, "")
    np.testing.assert_array_equal(np.load("flat"), x[1:5, 3:33].reshape(12, 10))
    np.testing.assert_array_equal(np.load("y")[1:, 2:12], np.load("flat"))
    assert np.isfinite(np.load("y")).all()


@pytest.mark.parametrize(
    ("element", "given", "due"),
    [
        ("f8E4M3FN", [1.0625, 1.0625 + 2**-40, 1.1875], np.float32([1, 1.125, 1.25])),
        ("!tile.hif8", [1.0625, 17, 1e9], np.float32([1, 16, np.inf])),
        ("!tile.f4e1m2", [0.375, -0.6, 9], np.float32([0.5, -0.5, 1.75])),
        ("i4", [-8, 7, 0], np.int8([-8, 7, 0])),
        ("i4", np.array([-8, 7, 0], ml_dtypes.int4), np.int8([-8, 7, 0])),
        ("f4E2M1FN", np.array([-6, 1.5, 3], ml_dtypes.float4_e2m1fn), np.float32([-6, 1.5, 3])),
    ],
)
def test_how_narrow_types_travel(run, element, given, due):
    assert copied(run, f"3x{element}", given).code == 0
    np.testing.assert_array_equal(np.load("y.npy"), due, strict=True)


def test_an_integer_that_does_not_fit_is_refused(run):
    outcome = copied(run, "2xi4", [7, 8])
    assert outcome.code == 1
    assert "holds i4, and 8 in its input does not fit" in outcome.err


def test_a_chip_refuses_the_types_that_it_lacks(run):
    Path("f.mlir").write_text(COPY.format("8xf8E5M2"))
    outcome = run("f.mlir", "--arch", 2201)
    assert outcome.code == 1
    assert "2201 has no f8E5M2" in outcome.err


def test_four_bit_types_move_half_a_byte_each(run):
    assert copied(run, "4x127xi4", np.zeros((4, 127), np.int8), "--json", "r").code == 0
    report = json.loads(Path("r").read_text())
    assert (report["gm_read_bytes"], report["gm_write_bytes"]) == (256, 256)
