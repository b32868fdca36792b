"""Hand-written loops with both cube and vector work become one task each, on either chip."""

import random

import numpy as np
import pytest

from support import parse, reference, show
from support.mixed import is_mixed, normal
from support.running import profiled
from tilec.lowering import npu
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.building import Builder
from tilec.tile_dialect.chips import CHIPS, record_chip
from tilec.tile_dialect.verifier import verify

DEPTH = 32
both_chips = pytest.mark.parametrize("arch", [2201, 3510])


def compiled(module, arch, **options):
    module = module.clone()
    record_chip(module, CHIPS[arch])
    TileCompile(**options).apply(new_context(), module)
    verify(module)
    return module


def busy_vector_cores(module):
    programs = (op for op in module.walk() if isinstance(op, npu.CoreOp) and op.unit != "AIC")
    return sum(any(isinstance(op, npu.Instruction) for op in x.walk()) for x in programs)


def flash_attention(block, columns=64):
    """The lengths are known only at run time, and the last blocks are ragged."""
    b = Builder()
    with b.function("flash_attention") as f:
        q = f.raw_tensor("q", ("queries", DEPTH), "f16")
        k, v = (f.raw_tensor(name, ("keys", DEPTH), "f16") for name in "kv")
        out = b.raw_tensor(("queries", DEPTH), "f32", name="out")
        with b.for_(0, "queries", block) as rows:
            height = b.min(q.shape[0] - rows.index, block)
            start = b.full((block, 1), -np.inf), b.full((block, 1), 0), b.full((block, DEPTH), 0)
            with b.for_(0, "keys", columns, carried=start) as blocks:
                peak, total, weighted = blocks.carried
                queries = b.load(q, (rows.index, 0), (block, DEPTH), valid=(height, DEPTH))
                valid = b.min(k.shape[0] - blocks.index, columns), DEPTH
                keys, values = (
                    b.load(x, (blocks.index, 0), (columns, DEPTH), valid=valid) for x in (k, v)
                )
                scores = b.a_mul_bt(queries, keys) * 0.25
                new_peak = b.maximum(peak, b.rowmax_single(scores))
                weights, decay = b.exp(scores - new_peak), b.exp(peak - new_peak)
                b.yield_(
                    new_peak,
                    total * decay + b.rowsum_single(weights),
                    weighted * decay + b.cast(weights, dtype="f16") @ values,
                )
            _, total, weighted = blocks.results
            b.store(weighted / total, out, (rows.index, 0))
        b.return_(out)
    return b.module()


def attention(q, k, v):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    weights = np.exp(q @ k.T * 0.25)
    return weights / weights.sum(-1, keepdims=True) @ v


@both_chips
@pytest.mark.parametrize(("block", "vector_cores"), [(32, 2), (16, 1)])
def test_flash_attention_is_one_task_for_each_block_of_queries(arch, block, vector_cores):
    module = compiled(flash_attention(block), arch)
    assert busy_vector_cores(module) == vector_cores
    for queries, keys in ((64, 64), (41, 523), (55, 70)):
        inputs = normal((queries, DEPTH), (keys, DEPTH), (keys, DEPTH))
        (result,), report = profiled(module, *inputs)
        # The weights are rounded to f16 for the second product.
        np.testing.assert_allclose(result, attention(*inputs), atol=1e-3)
        assert report.tasks == -(-queries // block)


def test_it_beats_the_same_loop_as_tasks_of_their_own():
    inputs = normal((64, DEPTH), (1024, DEPTH), (1024, DEPTH))
    mixed, apart = (compiled(flash_attention(32), 2201, mix_cores=x) for x in (True, False))
    assert not is_mixed(apart)
    assert 2 * profiled(mixed, *inputs)[1].cycles < profiled(apart, *inputs)[1].cycles


@both_chips
def test_its_dump_runs_and_compiles_again(arch):
    module, inputs = flash_attention(32), normal((41, DEPTH), (150, DEPTH), (150, DEPTH))
    record_chip(module, CHIPS[arch])
    for step in TileCompile().passes(module):
        step.apply(new_context(), module)
        if step.name == "mix-tile-loops":
            break
    dump = parse(show(module))
    np.testing.assert_allclose(reference(dump, *inputs)[0], attention(*inputs), atol=1e-3)
    assert is_mixed(compiled(dump, arch))


def loop(body, rows=32, columns=32):
    """`body(b, state, x, y, i)` gives the next state. The last is stored below the rest of y."""
    b = Builder()
    with b.function("f") as f:
        x = f.raw_tensor("x", (4 * rows, columns), "f32")
        y = f.raw_tensor("y", (5 * rows, columns), "f32")
        start = b.load(x, (0, 0), (rows, columns))
        with b.for_(0, 4 * rows, rows, carried=[start]) as steps:
            b.yield_(body(b, *steps.carried, x, y, steps.index))
        b.store(steps.results[0], y, (4 * rows, 0))
    return b.module()


def square(b, x, i):
    tile = b.load(x, (i, 0), (32, 32))
    return tile @ tile


def recurrence(b, state, x, y, i):
    return b.maximum(state @ b.load(x, (i, 0), (32, 32)), state)


def down_the_columns(b, state, x, y, i):
    return state + b.rowmax_single(square(b, x, i), axis=0)


def through_memory(b, state, x, y, i):
    """Each iteration loads what the one before has stored."""
    b.store(b.minimum(square(b, y, i), b.abs(state)), y, (i + 32, 0))
    return -state


def with_a_loaded_operand(b, state, x, y, i):
    masked = square(b, x, i) * b.load(x, (i, 0), (32, 32)) + b.load(x, (i, 0), (1, 32))
    b.store(masked, y, (i, 0))
    return state + masked


def vector_work_first(b, state, x, y, i):
    return state + b.abs(b.load(x, (i, 0), (32, 32))) @ b.load(x, (0, 0), (32, 32))


@both_chips
@pytest.mark.parametrize(
    ("body", "vector_cores"),
    [
        (recurrence, 2),
        (down_the_columns, 1),
        (through_memory, 2),
        (with_a_loaded_operand, 2),
        (vector_work_first, 2),
    ],
)
def test_other_loops_give_what_the_program_says(arch, body, vector_cores):
    """Small whole numbers keep every sum exact."""
    inputs = [np.sign(np.round(x)) for x in normal((128, 32), (160, 32), dtype=np.float32)]
    module = compiled(source := loop(body), arch)
    assert busy_vector_cores(module) == vector_cores
    np.testing.assert_array_equal(profiled(module, *inputs)[0], reference(source, *inputs))


def test_a_loop_that_does_not_fit_as_one_task_stays_several():
    def body(b, state, x, y, i):
        tile = b.load(x, (i, 0), (176, 80))
        product = tile @ b.load(x, (0, 0), (80, 80))
        terms = [b.exp(product * float(n) / 64) for n in (1, 2, 3)]
        return sum((term * sum(terms[1:], terms[0]) for term in terms), state)

    inputs = [np.sign(x) for x in normal((704, 80), (880, 80), dtype=np.float32)]
    module = compiled(source := loop(body, 176, 80), 2201)
    assert not is_mixed(module)
    np.testing.assert_allclose(profiled(module, *inputs)[0], reference(source, *inputs), rtol=1e-5)


def random_loop(seed):
    """Products, row maxima, stores and branches on two carried tiles, of ragged height."""
    rng, b = random.Random(seed), Builder()
    rows = rng.choice([16, 32, 64])
    with b.function("f") as f:
        x, y = (f.raw_tensor(name, (320, 32), "f32") for name in "xy")
        sizes = f.raw_tensor("sizes", (2,), "i32")

        def load(row):
            return b.load(x, (row, 0), (rows, 32), valid=(b.min(sizes[0], rows), 32))

        with b.for_(0, sizes[1], 32, carried=[load(0), load(1)]) as steps:
            tiles, i = [*steps.carried, load(steps.index)], steps.index
            for move in rng.choices(range(6), [4, 2, 1, 1, 1, 1], k=rng.randint(3, 7)):
                first, second = rng.choice(tiles[-3:]), rng.choice(tiles)
                if move == 0:
                    tiles.append(b.sign(b.sign(first) @ b.load(x, (i, 0), (32, 32))))
                elif move == 1:
                    tiles.append(first + second)
                elif move == 2:
                    tiles.append(first - b.rowmax_single(second))
                elif move == 3:
                    b.store(first, y, (i + 128, 0))
                elif move == 4:
                    tiles.append(load(i + 3))
                else:
                    chosen = b.variable(first)
                    with b.if_(i != 32):
                        b.assign(chosen, b.sign(second) @ b.load(x, (0, 0), (32, 32)))
                    tiles.append(b.sign(chosen))
            b.yield_(rng.choice(tiles), steps.carried[1] + tiles[-1])
        for number, tile in enumerate(steps.results):
            b.store(tile, y, (64 * number, 0))
    return b.module()


@pytest.mark.parametrize("seed", range(2, 10))
def test_random_loops_give_what_the_program_says(seed):
    source = random_loop(seed)
    module = compiled(source, 3510 if seed % 4 == 3 else 2201)
    assert is_mixed(module)
    x, y = (np.sign(np.round(x)) for x in normal((320, 32), (320, 32), dtype=np.float32))
    for sizes in ([64, 128], [5, 96], [21, 0]):
        inputs = x, y, np.array(sizes, np.int32)
        np.testing.assert_array_equal(profiled(module, *inputs)[0], reference(source, *inputs))
