import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from support import parse
from tilec.frontend.program.inputs import DEFAULT_EXTENT, bind_inputs
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.program import entry_function

X = np.arange(6).reshape(2, 3)


def bind(types, *given, **options):
    arguments = ", ".join(f"%x{n}: {type_}" for n, type_ in enumerate(types.split()))
    function = entry_function(parse(f"func.func @f({arguments}) {{ func.return }}"))
    return bind_inputs(function, list(map(np.asarray, given)), **options)


def test_floats_are_normal_and_integers_zero_or_one():
    a, b, c, flags = bind("tensor<9999xf16> tensor<9999xf16> tensor<99xi32> tensor<99xi1>")
    assert (a.dtype, c.dtype, flags.dtype) == (np.float16, np.int32, np.bool_)
    assert abs(a.mean(dtype=float)) < 0.05
    assert abs(a.std(dtype=float) - 1) < 0.05
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.05
    assert set(c) == set(flags) == {0, 1}


def test_giving_one_input_leaves_the_others():
    types = "tensor<2x3xf32> memref<8xf32>"
    np.testing.assert_array_equal(bind(types)[1], bind(types, X)[1])


@pytest.mark.parametrize("given", [X.astype(">f4"), np.asfortranarray(X, float), X])
def test_layouts_and_wider_types_are_converted(given):
    (bound,) = bind("tensor<2x3xf32>", given)
    np.testing.assert_array_equal(bound, X.astype(np.float32), strict=True)
    assert bound.flags.c_contiguous


def test_bf16_as_numpy_saves_it():
    (bound,) = bind("tensor<2x3xbf16>", X.astype(ml_dtypes.bfloat16).view("V2"))
    assert bound.tolist() == X.tolist()


def test_scalars_are_python_numbers():
    bound = bind("index f16 i1", np.int8(-3), 0.1, True, values=False)
    assert bound == [-3, float(np.float16(0.1)), 1]
    assert list(map(type, bound)) == [int, float, int]


def test_an_open_extent_follows_an_input_like_it():
    shapes = bind(
        "memref<?x3xf16> memref<?x3xf32> memref<?x3xf32> memref<?x3xi8> memref<?xf32>",
        np.zeros((5, 3)),
        X,
        values=False,
    )
    assert shapes == [(5, 3), (2, 3), (2, 3), (5, 3), (DEFAULT_EXTENT,)]


@pytest.mark.parametrize(
    ("type_", "given", "message"),
    [
        ("tensor<2xi8>", [1, 300], "300 in its input does not fit"),
        ("tensor<2xui64>", [1, -1], "-1 in its input does not fit"),
        ("tensor<2xi1>", [1, 2], "2 in its input does not fit"),
        ("tensor<2xi32>", [1.0, 2.0], "holds i32, but its input holds float64"),
        ("tensor<2xf32>", [1j, 2j], "holds f32, but its input holds complex128"),
        ("memref<?x2xf32>", X, r"is \?x2, but its input is 2x3"),
        ("index", [1], "is a scalar, but its input is 1"),
        ("!tile.token", 1, "cannot be an input or output"),
    ],
)
def test_what_cannot_be_bound(type_, given, message):
    with pytest.raises(CompileError, match=rf"test.mlir:1:1: error: argument 0 \(%x0\).*{message}"):
        bind(type_, given)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_a_large_input_is_converted_in_little_memory(layout):
    given = layout(np.arange(1500 * 1400, dtype=np.float64).reshape(1500, 1400) % 251)
    tracemalloc.start()
    try:
        (bound,) = bind("tensor<1500x1400xf16>", given)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(bound, given.astype(np.float16), strict=True)
    assert peak < given.nbytes


def test_a_large_seeded_input_is_one_stream():
    floats, integers = bind("tensor<600x1001xf32> tensor<600x1001xi8>", seed=7)
    normal = np.random.default_rng((7, 0)).standard_normal((600, 1001), np.float32)
    np.testing.assert_array_equal(floats, normal)
    bits = np.random.default_rng((7, 1)).integers(0, 2, (600, 1001), np.int8)
    np.testing.assert_array_equal(integers, bits)
