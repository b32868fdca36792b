"""Loading, compiling and running a module from Python."""

import gzip

import numpy as np
import pytest

import tilec.frontend as tl
from support import ROOT

DOUBLE = """func.func @f(%x: tensor<8x16xf32>) -> tensor<8x16xf32> {  // 加倍
  %y = tile.add %x, %x : (tensor<8x16xf32>, tensor<8x16xf32>) -> tensor<8x16xf32>
  func.return %y : tensor<8x16xf32>
}"""
X = np.arange(128, dtype=np.float32).reshape(8, 16)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "f.mlir").write_text(DOUBLE, "utf-16")
    return tmp_path / "f.mlir"


def test_a_file_is_loaded_as_the_commands_read_it(path):
    np.testing.assert_array_equal(tl.run(tl.load(path), X), 2 * X)
    path.write_text(DOUBLE.replace("%x, %x", "%x, %y"), "utf-8")
    with pytest.raises(tl.CompileError, match=r"f.mlir:2:8: error: %y is used before"):
        tl.load(str(path))


def test_so_is_a_dump(path):
    dump = ROOT / "test" / "frontend" / "pypto" / "data" / "concat.graph.json.gz"
    path.write_bytes(gzip.decompress(dump.read_bytes()))
    assert "func.func @kernel" in str(tl.load(path, format="pypto"))
    with pytest.raises(ValueError, match="must be 'mlir' or 'pypto', not 'json'"):
        tl.load(path, format="json")


@pytest.mark.parametrize("function", [tl.run, tl.compile, tl.interpret, tl.tune])
def test_a_path_is_no_module(function):
    with pytest.raises(TypeError, match=r"not a str; tl.load\(path\) reads one"):
        function("f.mlir")


def test_tile_sizes_are_integers_of_any_kind(path):
    kernel = tl.compile(tl.load(path), vec_tile=np.array([4, 8]))
    assert "memref<4x8xf32, #tile.space<ub>>" in str(kernel.module)
    for tile in (4, (4.0, 8), None):
        with pytest.raises(TypeError, match="vec_tile must be a sequence of integers"):
            tl.compile(tl.load(path), vec_tile=tile)
