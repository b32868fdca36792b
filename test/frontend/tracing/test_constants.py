"""A lowered module holds the arrays that its function captured."""

import ml_dtypes
import numpy as np
import pytest

import tilec.frontend as tl
from support.tracing import assert_same, floats, integers
from tilec.tools.opt.tile_opt import main as tile_opt
from tilec.tools.run.tile_run import main as tile_run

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


ROW, COLUMN = np.ogrid[:5, :7]


@pytest.mark.parametrize(
    ("table", "is_band"),
    [
        (np.tril(np.ones((5, 7), bool)), True),
        (np.triu(np.full((1, 5, 7), -np.inf, np.float16), 2), True),
        ((ROW >= COLUMN) & (ROW - COLUMN < 3), True),
        (abs(ROW - COLUMN) > 1, True),
        (np.eye(5, 7, -4, dtype=np.int8), True),
        ((ROW - COLUMN) % 2 == 0, False),
        (np.tril(ROW - COLUMN).astype(np.float32), False),
    ],
)
def test_a_band_mask_is_a_comparison_of_indices(table, is_band):
    jitted = tl.jit(lambda: table)
    assert ("tile.constants" not in str(jitted.lower())) == is_band
    assert_same(jitted(), table)
