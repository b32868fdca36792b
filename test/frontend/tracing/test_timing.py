"""`.time` of a jitted function, and the origins of its ops."""

import inspect
import tracemalloc
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import tilec.frontend as tl
from tilec.tile_dialect.ops.opcode import Opcode
from tilec.tile_dialect.origins import origins_of

Spec = namedtuple("Spec", "shape dtype")
RANDOM = np.random.default_rng(0)
X, W = (RANDOM.standard_normal(shape).astype(np.float16) for shape in ((32, 64), (64, 48)))

SPELLINGS = {
    "array": lambda x: x,
    "broadcast": lambda x: np.broadcast_to(x.dtype.type(0), x.shape),
    "namespace": lambda x: SimpleNamespace(shape=x.shape, dtype=x.dtype.name),
    "named tuple": lambda x: Spec(x.shape, x.dtype.type),
}


@tl.jit
def dense(x, w):
    y = x @ w
    return np.tanh(y).astype(np.float32)


@pytest.fixture(scope="module")
def due():
    return dense.profile(X, W)


@pytest.mark.parametrize("like", SPELLINGS.values(), ids=SPELLINGS)
def test_anything_with_a_shape_and_a_dtype_stands_for_an_array(like, due):
    w = like(W)
    captured = tl.jit(lambda x: dense(x, w))
    for found in dense.time(like(X), w=w), captured.time(like(X)):
        assert (found.cycles, found.gm_read_bytes) == (due.cycles, due.gm_read_bytes)
    assert type(w) is type(like(W))


def test_a_method_keeps_an_object_that_has_a_shape_and_a_dtype(due):
    class Layer:
        def __init__(self):
            self.shape, self.dtype, self.w = W.shape, W.dtype, Spec(W.shape, W.dtype)

        @tl.jit
        def apply(self, x):
            return dense(x, self.w)

    assert Layer().apply.time(X).cycles == due.cycles


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_broadcast_views_are_not_copied(dtype):
    table = np.broadcast_to(dtype(0), (2**20, 256))
    ids = np.array([5, 2**19], np.int32)
    lookup = tl.jit(lambda other, ids: table[ids] + other[ids])
    tracemalloc.start()
    try:
        found = lookup.time(table[::-1], ids)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < table.nbytes / 8
    assert found.gm_read_bytes >= 2 * 2 * 256 * table.itemsize
    assert not found.stand_ins


def test_real_integers_steer():
    repeat = tl.jit(lambda x, n: tl.fori_loop(0, n, lambda _, y: np.exp(y), x))
    like = Spec(X.shape, X.dtype)
    few, many = (repeat.time(like, np.int32(n)) for n in (1, 5))
    assert few.cycles < many.cycles == repeat.profile(X, np.int32(5)).cycles
    assert not many.stand_ins
    assert repeat.time(like, Spec((), np.int32)).stand_ins


@pytest.mark.parametrize(("dtype", "message"), [(np.float64, "no float64"), ("f33", "no f33")])
def test_a_type_that_the_chip_lacks_is_refused(dtype, message):
    with pytest.raises(tl.CompileError, match=f"argument 'x': the chip has {message}"):
        dense.time(Spec(X.shape, dtype), W)


def test_ops_carry_the_call_and_its_line():
    first = inspect.getsourcelines(dense.__wrapped__)[1]
    ops = (op for op in dense.lower(X, W).walk() if isinstance(op, Opcode))
    found = {(x.op, x.position.file, x.position.line - first) for op in ops for x in origins_of(op)}
    assert found == {
        ("operator @", __file__, 2),
        ("np.tanh", __file__, 3),
        ("x.astype", __file__, 3),
    }
