"""`tile.constants` gives arguments their values, from the attribute or from a file of weights."""

import numpy as np
import pytest

from tilec.tools.run.tile_run import main as tile_run


def identity_with(constants, tmp_path):
    (tmp_path / "f.mlir").write_text(
        "func.func @f(%c: tensor<2xf32>) -> tensor<2xf32> attributes {tile.constants = "
        + constants
        + "} {\n  func.return %c : tensor<2xf32>\n}\n"
    )
    return tile_run([str(tmp_path / "f.mlir"), "--output", str(tmp_path / "y.npy")])


def test_floats_may_be_written_by_hand(tmp_path):
    assert identity_with("[dense<[1.5, -2.0]> : tensor<2xf32>]", tmp_path) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.float32([1.5, -2]), strict=True)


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
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.float32([1.5, -2]), strict=True)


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
