"""A wait holds back only what uses the same elements, in the reference as in the simulator."""

import numpy as np
import pytest

from support import parse
from support.ranks import compiled_for_ranks, reference_on, simulated_on
from tilec.tile_dialect.ranks.lockstep import DeadlockError

# The signal follows a put, which comes after a get that waits for that signal.
PROGRAM = """
!x = tensor<8x128xf32>
!win = memref<16x256xf32>
!sig = memref<8xi32>
func.func @f(%x: !x) -> (!x, !win) {{
  %me = tile.rank : () -> index
  %win = tile.bind_tensor : () -> !win
  %sig = tile.bind_tensor : () -> !sig
  %ready = tile.shmem_wait_until %sig[0] {{expected = 1}} : (!sig) -> !tile.token
  %got = tile.shmem_get %win[0, 0], %me after [%ready] : (!win, index) -> !x
  %sent = tile.shmem_put %x, %win[{}, {}], %me : (!x, !win, index) -> !tile.token
  tile.shmem_signal %sig[0], %me after [%sent] : (!sig, index) -> ()
  func.return %got, %win : !x, !win
}}"""
X = np.random.default_rng(0).standard_normal((2, 8, 128), np.float32)


@pytest.mark.parametrize(("row", "column"), [(8, 0), (0, 128), (3, 128)])
def test_a_put_beside_what_a_waiting_get_reads_goes_ahead(row, column):
    text = PROGRAM.format(row, column)
    compiled, window = compiled_for_ranks(text), np.zeros((2, 16, 256), np.float32)
    window[:, row : row + 8, column : column + 128] = X
    for got, written in (
        reference_on(2, parse(text), X),
        reference_on(2, compiled.module, X),
        simulated_on(2, compiled, X),
    ):
        np.testing.assert_array_equal(got, np.zeros_like(X))
        np.testing.assert_array_equal(written, window)


@pytest.mark.parametrize(("row", "column"), [(0, 0), (7, 127)])
def test_a_put_over_what_a_waiting_get_reads_is_a_deadlock(row, column):
    text = PROGRAM.format(row, column)
    for module in (parse(text), compiled_for_ranks(text).module):
        with pytest.raises(DeadlockError):
            reference_on(2, module, X)
