"""The examples and the builder's collectives on 2, 4 and 8 ranks, against NumPy in one process."""

from functools import cache

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilec.frontend as tl
from support import EXAMPLES, parse, show
from support.ranks import compiled_for_ranks, reference_on, simulated_on
from tilec.tile_dialect.building import Builder
from tilec.tools.opt import tile_opt
from tilec.tools.run import tile_run

SIZES = (2, 4, 8)
ALL_REDUCE = (EXAMPLES / "all_reduce.mlir").read_text().replace("64x512", "4x100")
MOE = (EXAMPLES / "moe.mlir").read_text()

# Rank 0 negates the first n tokens that it gets. Each op hands its token on to the next.
SHARED_EXPERT = """
    !x = tensor<2x10xbf16>
    !n = tensor<1xi32>
    !ids = tensor<2x1xi32>
    !w = tensor<2x1xf32>
    !rows = tensor<16x10xbf16>
    !info = tensor<16x3xi32>
    !data = memref<8x1x2x16xbf16>
    !flag = memref<1x8x2xi32>
    !buf = memref<2x10xbf16>
    !sig = memref<2xi32>
    !t = !tile.token
    func.func @shared(%x: !x, %ids: !ids, %w: !w, %keep: !info, %n: !n) -> (!x, !n) {
      %data = tile.bind_tensor : () -> !data
      %flag = tile.bind_tensor : () -> !flag
      %buf = tile.bind_tensor : () -> !buf
      %sig = tile.bind_tensor : () -> !sig
      %sent = tile.send_to_shared_expert %x, %data : (!x, !data) -> !t
      %told = tile.dispatch_set_flag %ids, %flag, %sent : (!ids, !flag, !t) -> !t
      %counts = tile.ffn_sched %told, %flag : (!t, !flag) -> !n
      %rows, %unused = tile.ffn_batching %data, %flag, %counts : (!data, !flag, !n) -> (!rows, !n)
      %triples = tile.ffn_combineinfo %data, %flag, %counts : (!data, !flag, !n) -> !info
      %info = tile.mul %triples, %keep : (!info, !info) -> !info
      %y = tile.neg %rows : (!rows) -> !rows
      %back = tile.moe_distributed_combine_send %y, %info, %n, %buf, %sig {top_k = 1}
        : (!rows, !info, !n, !buf, !sig) -> !t
      %out = tile.moe_distributed_combine_receive %back, %w, %buf, %sig : (!t, !w, !buf, !sig) -> !x
      func.return %out, %counts : !x, !n
    }"""

compiled = cache(compiled_for_ranks)


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def rounded(x):
    return x.astype(bfloat16).astype(np.float64)


@pytest.mark.parametrize("ranks", SIZES)
def test_all_reduce(ranks):
    x = normal(np.random.default_rng(ranks), ranks, 4, 100)
    (total,) = simulated_on(ranks, compiled(ALL_REDUCE), x, shuffle=ranks)
    np.testing.assert_array_equal(total, [np.cumsum(x, 0)[-1]] * ranks)


@pytest.mark.parametrize("ranks", SIZES)
def test_moe(ranks):
    rng = np.random.default_rng(ranks)
    # With positive tokens, expert 0 is in every token's top two and expert 1 in none.
    x = np.abs(normal(rng, ranks, 16, 64, dtype=bfloat16))
    gate = normal(rng, 64, 16) / 8
    gate[:, :2] = 1 / 16, -1
    gate[:, 2:] -= gate[:, 2:].mean(0)
    gates = np.stack([gate.astype(bfloat16)] * ranks)
    up, down = (normal(rng, ranks, 2, *shape, dtype=bfloat16) for shape in ((64, 128), (128, 64)))
    (out,) = simulated_on(ranks, compiled(MOE), x, gates, up, down, shuffle=ranks)

    tokens = rounded(x).reshape(-1, 64)
    scores = tokens @ rounded(gate)[:, : 2 * ranks]
    ids = np.argsort(-scores)[:, :2]
    assert np.bincount(ids.ravel())[:2].tolist() == [len(tokens), 0]
    weights = np.exp(np.take_along_axis(scores, ids, 1))
    ups, downs = rounded(up).reshape(-1, 64, 128)[ids], rounded(down).reshape(-1, 128, 64)[ids]
    hidden = np.maximum(rounded(np.einsum("th,tkhf->tkf", tokens, ups)), 0)
    terms = rounded(np.einsum("tkf,tkfh->tkh", hidden, downs))
    terms *= (weights / weights.sum(1, keepdims=True))[..., None]
    # A result of an expert may round to the neighbouring bf16, and the sum is rounded again.
    error = np.abs(rounded(out).reshape(-1, 64) - terms.sum(1))
    assert (error <= 2**-6 * np.abs(terms).max((1, 2))[:, None]).all()
    assert np.median(error / np.abs(terms).sum(1)) < 2**-9


@pytest.mark.parametrize("ranks", SIZES)
def test_tensor_parallel_matmul(ranks):
    """The first weight is split by columns and the second by rows, so the sum is left to do."""
    b, share = Builder(), 64 // ranks
    with b.function("mlp") as f:
        x = f.tensor("x", (7, 33), "f32")
        up, down = f.tensor("up", (33, share), "f32"), f.tensor("down", (share, 33), "f32")
        b.return_(b.all_reduce(b.relu(x @ up) @ down, ranks=ranks))
    rng = np.random.default_rng(ranks)
    x, up, down = (rng.integers(-4, 5, shape) for shape in ((7, 33), (33, 64), (64, 33)))
    inputs = [x] * ranks, np.split(up, ranks, 1), np.split(down, ranks)
    y = tl.run(b.module(), *inputs, ranks=ranks)
    np.testing.assert_array_equal(y, [np.maximum(x @ up, 0) @ down] * ranks)


def shared_expert_inputs(ranks, n):
    x = np.random.default_rng(ranks).integers(-9, 9, (ranks, 2, 10)).astype(bfloat16)
    ids, weights = np.zeros((ranks, 2, 1), np.int32), np.full((ranks, 2, 1), 0.5, np.float32)
    keep = np.tile(np.int32([1, 1, 0]), (ranks, 16, 1))  # k becomes 0, as there is one choice
    return x, ids, weights, keep, np.eye(ranks, 1, dtype=np.int32) * n


@pytest.mark.parametrize("ranks", SIZES)
def test_a_shared_expert(ranks):
    x, *others, n = shared_expert_inputs(ranks, 2 * ranks)
    out, counts = simulated_on(ranks, compiled(SHARED_EXPERT), x, *others, n, shuffle=ranks)
    np.testing.assert_array_equal(rounded(out), -rounded(x) / 2)
    np.testing.assert_array_equal(counts, n)


def test_returning_more_rows_than_there_are():
    for run, prepare in ((reference_on, parse), (simulated_on, compiled)):
        with pytest.raises(tl.CompileError, match="n is more than the 16 row"):
            run(2, prepare(SHARED_EXPERT), *shared_expert_inputs(2, 17))


@pytest.mark.parametrize(("ranks", "run"), [(2, tl.run), (4, tl.interpret), (8, tl.interpret)])
def test_the_builder_with_routed_and_shared_experts(ranks, run):
    """Each rank's expert scales its tokens. The shared one negates them."""
    b = Builder()
    with b.function("layer") as f:
        x, ids = f.tensor("x", (3, 20), "bf16"), f.tensor("ids", (3, 2), "i32")
        weights, scale = f.tensor("weights", (3, 2), "f32"), f.scalar("scale", "f32")
        routed = b.moe_dispatch(x, ids, ranks=ranks, experts_per_rank=1)
        shared = b.moe_dispatch_shared(x, ranks=ranks)
        b.return_(
            b.moe_combine(routed.tokens * scale, routed, weights),
            b.moe_combine(shared.tokens * -1, shared, b.full((3, 1), 1.0)),
            routed.counts,
        )
    rng = np.random.default_rng(ranks)
    x, scales = rng.integers(-4, 5, (ranks, 3, 20)), np.arange(ranks) + 1
    ids = np.minimum(rng.geometric(0.5, (ranks, 3, 2)), ranks - 1)  # expert 0 gets no token
    weights = rng.integers(0, 3, (ranks, 3, 2)) / 2
    routed, shared, counts = run(b.module(), x, ids, weights, scales, ranks=ranks)
    np.testing.assert_array_equal(routed, x * (weights * scales[ids]).sum(-1, keepdims=True))
    np.testing.assert_array_equal(shared, -x)
    np.testing.assert_array_equal(counts[:, 0], np.bincount(ids.ravel(), minlength=ranks))


def test_gather_scatter_and_a_barrier_in_a_loop():
    b = Builder()
    with b.function("collectives") as f:
        x = f.tensor("x", (6, 5), "f16")
        passed = b.variable(x)
        with b.for_(2):
            box = b.bind_tensor(shape=(6, 5), dtype="f16")
            sent = b.shmem_put(passed, box, rank=(b.rank() + 1) % b.group_size(), token=True)
            b.assign(passed, b.view(box, after=[b.barrier(after=[sent])]))
        b.return_(b.all_gather(x, ranks=3), b.reduce_scatter(x, ranks=3), passed)
    x = np.random.default_rng(0).integers(-9, 9, (3, 6, 5))
    due = [x.reshape(18, 5)] * 3, x.sum(0).reshape(3, 2, 5), np.roll(x, 2, 0)
    for run in (tl.interpret, tl.run):
        for output, expected in zip(run(b.module(), x, ranks=3), due, strict=True):
            np.testing.assert_array_equal(output, expected)
    with pytest.raises(tl.CompileError, match="all_gather was built for 3 rank"):
        tl.interpret(b.module(), x[:2], ranks=2)


@pytest.mark.parametrize("name", ["all_reduce", "moe"])
def test_the_examples_pass_their_check(name, run_example):
    _, report = run_example(name, flags=["--ranks", "4"])
    assert (report["ranks"], report["matches"], report["hazards"]) == (4, True, [])


@pytest.mark.parametrize(
    ("removed", "flag", "words"),
    [
        ("shmem_signal", "--check", "rank 3 waits here for %arrived[0] to equal 4"),
        ("shmem_signal", "--reference", "error: deadlock"),
        ("shmem_wait_until", "--check", "error: race on bytes"),
        ("shmem_wait_until", "--timing-only", "error: race on bytes"),
    ],
)
def test_removing_a_signal_or_a_wait(removed, flag, words, tmp_path, capsys):
    text = "\n".join(line for line in ALL_REDUCE.splitlines() if removed not in line)
    if "%ready =" not in text:
        text = text.replace(" after [%ready]", "")
    (tmp_path / "broken.mlir").write_text(text)
    assert tile_run.main([str(tmp_path / "broken.mlir"), "--ranks", "4", flag]) == 3
    assert words in capsys.readouterr().err


def test_files_dumps_and_validation(tmp_path, capsys):
    source, dump, given, made = (str(tmp_path / x) for x in ("a.mlir", "b.mlir", "x.npy", "y.npy"))
    (tmp_path / "a.mlir").write_text(ALL_REDUCE)
    assert tile_opt.main([source, "--tile-compile", "--validate-passes", "-o", dump]) == 0
    assert 'core = "AICPU"' in show(parse((tmp_path / "b.mlir").read_text()))
    x = np.arange(3 * 400, dtype=np.float32).reshape(3, 4, 100)
    np.save(given, x)
    assert tile_run.main([dump, "--ranks", "3", "--input", given, "--output", made]) == 0
    np.testing.assert_array_equal(np.load(made), [x.sum(0)] * 3)
    assert tile_run.main([dump, "--ranks", "2", "--input", given]) == 1
    assert "is 2x4x100, but its input is 3x4x100" in capsys.readouterr().err
