"""A lowered module holds the arrays that its function captured."""

import ml_dtypes
import numpy as np
import pytest

import tilec.frontend as tl
from support.tracing import assert_same, floats, integers
from tilec.tools.tile_opt import main as tile_opt
from tilec.tools.tile_run import main as tile_run

SPECIAL = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e-40, 1 / 3]
TABLES = [
    *(np.array(SPECIAL, dtype) for dtype in (np.float32, np.float16, ml_dtypes.bfloat16)),
    np.array([0.0, -0.0], np.float32),
    np.array([True, False, False, True]),
    np.array([-(2**63), 2**63 - 1, 5]),
    np.array([255, 0, 7], np.uint8),
]


def command(main, *flags):
    return main(list(map(str, flags)))


@pytest.mark.parametrize("form", [[], ["--print-op-generic"]], ids=["custom", "generic"])
@pytest.mark.parametrize("copies", [1, 60], ids=["listed", "hexadecimal"])
def test_every_bit_survives_printing(form, copies, tmp_path):
    tables = [np.tile(table, copies) for table in TABLES]
    (tmp_path / "a.mlir").write_text(str(tl.jit(lambda: tables).lower()))
    assert command(tile_opt, tmp_path / "a.mlir", "-o", tmp_path / "b.mlir", *form) == 0
    paths = [tmp_path / f"{n}.npy" for n in range(len(tables))]
    outputs = [flag for path in paths for flag in ("--output", path)]
    assert command(tile_run, tmp_path / "b.mlir", "--reference", *outputs) == 0
    for path, table in zip(paths, tables):
        assert np.load(path).astype(table.dtype).tobytes() == table.tobytes()


def test_constants_apply_before_and_after_compiling_unless_an_input_is_given(tmp_path):
    x, w, rows = floats(4, 8), floats(8, 20), integers(5, low=0, high=4)
    module = tl.jit(lambda x: (x @ w)[rows]).lower(x)
    assert_same(tl.run(module, x, 2 * w), (x @ (2 * w))[rows])
    high, low, y = (tmp_path / name for name in ("high.mlir", "low.mlir", "y.npy"))
    high.write_text(str(module))
    np.save(tmp_path / "x.npy", x)
    assert command(tile_opt, high, "-p", "tile-compile", "--validate-passes", "-o", low) == 0
    for path in (high, low):
        assert command(tile_run, path, "--timing-only") == 0
        assert command(tile_run, path, "--check", "--input", tmp_path / "x.npy", "--output", y) == 0
        assert_same(np.load(y), (x @ w)[rows])


def identity_with(constants, tmp_path):
    (tmp_path / "f.mlir").write_text(
        "func.func @f(%c: tensor<2xf32>) -> tensor<2xf32> attributes {tile.constants = "
        + constants
        + "} {\n  func.return %c : tensor<2xf32>\n}\n"
    )
    return command(tile_run, tmp_path / "f.mlir", "--output", tmp_path / "y.npy")


def test_floats_may_be_written_by_hand(tmp_path):
    assert identity_with("[dense<[1.5, -2.0]> : tensor<2xf32>]", tmp_path) == 0
    assert_same(np.load(tmp_path / "y.npy"), np.array([1.5, -2], np.float32))


@pytest.mark.parametrize(
    "constants",
    [
        "3",
        "[3]",
        "[dense<1.0> : tensor<3xf32>]",
        "[dense<1.0> : tensor<2xf16>]",
        "[dense<1.0> : tensor<2xf32>, dense<1.0> : tensor<2xf32>]",
    ],
)
def test_a_malformed_attribute_is_a_located_error(constants, tmp_path, capsys):
    assert identity_with(constants, tmp_path) == 1
    first = capsys.readouterr().err.splitlines()[0]
    assert "f.mlir:1:" in first
    assert "tile.constants" in first


def test_weights_come_from_a_file_beside_the_program(tmp_path):
    np.savez(tmp_path / "w.npz", unused=np.zeros(3), **{"layer.0.bias": np.array([1.5, -2])})
    assert identity_with('["layer.0.bias"], tile.weights = "w.npz"', tmp_path) == 0
    assert_same(np.load(tmp_path / "y.npy"), np.array([1.5, -2], np.float32))


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ('["long"]', "tile.weights must name a file"),
        ('["long"], tile.weights = "../w.npz"', "without a folder"),
        ('["long"], tile.weights = "lost.npz"', "lost.npz': No such file"),
        ('["long"], tile.weights = "f.mlir"', "not a zip file"),
        ('["lost"], tile.weights = "w.npz"', "no item named 'lost.npy'"),
        ('["objects"], tile.weights = "w.npz"', "pickled objects, which are never loaded"),
        ('["long"], tile.weights = "w.npz"', "is 2, but its input is 3"),
    ],
)
def test_bad_weights_are_refused(constants, message, tmp_path, capsys):
    np.savez(tmp_path / "w.npz", long=np.zeros(3), objects=np.array([None, None]))
    assert identity_with(constants, tmp_path) == 1
    errors = capsys.readouterr().err
    assert "f.mlir:1:" in errors
    assert message in errors
