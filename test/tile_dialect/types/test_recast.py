"""Windows that show the bytes of an array as another type."""

from itertools import product

import numpy as np
import pytest

from tilec.tile_dialect.diagnostics import OpError
from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.types.recast import reinterpreted

TYPES = [DType.I4, DType.F4E1M2, DType.HIF8, DType.U8, DType.I32]
BYTES = np.random.default_rng(0).integers(0, 256, (2, 4, 24), np.uint8)


def codes(raw, dtype):
    if dtype.bits == 4:
        return np.stack([raw % 16, raw // 16], -1).reshape(2, 4, -1)
    return raw.view(f"u{dtype.size}").copy()


@pytest.mark.parametrize(("source", "target"), list(product(TYPES, TYPES)), ids=str)
def test_a_window_reads_and_writes_the_bits_of_its_base(source, target):
    base, due = source.decode(codes(BYTES, source)), codes(BYTES, target)
    place = slice(1, 2), slice(1, 4), slice(1, 5)
    window = reinterpreted(base, source, target, due.shape)[place]
    np.testing.assert_array_equal(target.encode(np.asarray(window)), due[place])
    window[...] = target.decode(np.array(5, due.dtype))
    due[place] = 5
    np.testing.assert_array_equal(codes(source.to_bytes(base), target), due)


def test_only_whole_contiguous_bytes_are_reinterpreted():
    halves = reinterpreted(BYTES, DType.U8, DType.I4, (8, 48))
    row = reinterpreted(halves[3, 2:6], DType.I4, DType.U8, (2,))
    np.testing.assert_array_equal(row, BYTES[0, 3, 1:3])
    for window, fault in ((halves[:2, :4], "not contiguous"), (halves[0, 1:9], "middle of a byte")):
        with pytest.raises(OpError, match=fault):
            reinterpreted(window, DType.I4, DType.U8, (4,))
