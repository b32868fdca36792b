"""Where a plain lowering would differ from eager PyTorch: extremes, checks, pixels and aliases."""

import math
import re

import pytest
import torch
from torch.nn import functional as F

import tilec.frontend as tl
from support.pytorch import Function, assert_close, imported, interpreted, line_of, normal
from tilec.tools.run import tile_run


def through_compile(function, *inputs):
    torch.compiler.reset()
    return torch.compile(function, backend=tl.torch_backend, fullgraph=True)


def through_export(function, *inputs):
    return imported(Function(function), *(x.clone() for x in inputs))


both_ways = pytest.mark.parametrize("way", [through_compile, through_export])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_sorts_tell_apart_the_greatest_float_infinity_and_nan(dtype):
    def sorts(x):
        ordered = x.sort(stable=True, descending=True), x.sort(stable=True, dim=0, descending=True)
        return *ordered, x[:1].topk(2), x.topk(4)[0], x.topk(4, largest=False)[0]

    top, inf, nan = torch.finfo(dtype).max, math.inf, math.nan
    rows = [top, inf, 1, -inf, -top, 0], [inf, nan, top, nan, -inf, inf], [nan] * 5 + [-inf]
    x = torch.tensor(rows, dtype=dtype)
    torch.testing.assert_close(
        through_export(sorts, x)(x), sorts(x), rtol=0, atol=0, equal_nan=True
    )


def test_statistics_of_lines_that_are_constant_or_far_from_zero():
    def statistics(x):
        norms = F.layer_norm(x, x.shape[1:]), F.group_norm(x[None], len(x))
        return *norms, F.instance_norm(x[None, :2]), x.var(1), x.std(1), *torch.var_mean(x, 1)

    x = torch.tensor([123456.7, -0.1, 3e9, 1e4, 3e38])[:, None].repeat(1, 1000)
    x[3] += normal(1000)
    assert_close(through_export(statistics, x)(x), [y.float() for y in statistics(x.double())])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_composite_ops_are_rounded_once(dtype):
    def composites(x):
        activations = F.gelu, F.silu, F.elu, F.mish, F.softplus, F.hardswish, F.logsigmoid
        along_lines = F.softmax, F.log_softmax, torch.var, torch.std, torch.mean, torch.cumsum
        return [
            *(f(x) for f in (*activations, torch.sigmoid, torch.rsqrt, torch.log10)),
            *(f(x, 1) for f in (*along_lines, torch.logsumexp)),
            *(F.layer_norm(x, (64,), x[0], x[1]), F.rms_norm(x, (64,), x[0], 1e-6)),
            *(F.group_norm(x, 2), torch.addcmul(x, x, x), torch.add(x, x[0], alpha=3), x**3),
        ]

    x = normal(4, 64, dtype=dtype)
    found = interpreted(through_export(composites, x), x)
    for n, (y, exact) in enumerate(zip(found, composites(x.double()), strict=True)):
        y, half = torch.tensor(y.astype(float)), torch.finfo(dtype).eps / 2
        torch.testing.assert_close(y, exact, rtol=half, atol=2e-6, equal_nan=True, msg=f"op {n}")


@both_ways
def test_interpolate_picks_the_pixels_that_eager_does(way):
    def resized(line, small, large, last, volume):
        return [
            *(F.interpolate(x, scale_factor=2.1) for x in (line, small, volume)),
            *(F.interpolate(x, scale_factor=(2.1, 1.005)) for x in (small, large, last)),
            F.interpolate(small, scale_factor=2.1, mode="nearest-exact"),
            F.interpolate(line, scale_factor=1.1, mode="linear"),
            F.interpolate(line.masked_fill(line == line.max(), math.inf), 9, mode="linear"),
            F.interpolate(volume.half(), (3, 1, 7), mode="trilinear", align_corners=True),
            F.interpolate(small, scale_factor=(1.1, 2.1), mode="bilinear"),
        ]

    last = normal(1, 4, 4, 130).contiguous(memory_format=torch.channels_last)
    volume = normal(1, 4, 2, 3, 4).contiguous(memory_format=torch.channels_last_3d)
    inputs = normal(1, 1, 4), normal(1, 1, 4, 4), normal(1, 1, 4, 130), last, volume
    assert_close(way(resized, *inputs)(*inputs), resized(*inputs))


@both_ways
def test_integer_pixels_are_not_blended(way):
    def resized(x):
        return F.interpolate(x, scale_factor=2, mode="bilinear")

    x = torch.ones(1, 1, 2, 2, dtype=torch.uint8)
    with pytest.raises(tl.CompileError, match=r"\.py:\d+:\d+: .*'bilinear' .* on torch\.uint8"):
        way(resized, x)(x)


def checks(n):
    torch._assert_async(n[0])
    torch._assert_async(n[1] > 0, "my own words")
    torch._check(n[2].item() % 2 == 1)
    torch._check_tensor_all(n[3:4] > 0)
    x, p = torch.ones(1, 1, 2), n[7:9] / 2
    return [
        F.one_hot(n[4], 4),
        x.index_add(2, n[5:6], x[..., :1], alpha=2),
        x.index_copy(2, n[6:7], 3 * x[..., :1]),
        F.binary_cross_entropy(p[0], p[1]),
        F.max_unpool1d(x[..., :1], n[None, None, 9:10], 2),
        F.nll_loss(x[0], n[10:11]),
        7 // n[11].int(),
    ]


FAULTS = [
    (0, 0, "_assert_async(n[0])", "the asserted value is zero"),
    (1, 0, "my own words", "my own words"),
    (2, 2, "_check(", "assertion failed"),
    (3, 0, "_check_tensor_all", "assertion failed"),
    (4, 7, "one_hot", "must be smaller than num_classes"),
    (4, -1, "one_hot", "must be non-negative"),
    (5, -1, "index_add", "index -1 is out of bounds"),
    (6, -1, "index_copy", "index -1 is out of bounds"),
    (7, 3, "binary_cross_entropy", "input must be between 0 and 1"),
    (8, -1, "binary_cross_entropy", "target must be between 0 and 1"),
    (9, -1, "max_unpool1d", "out of bounds"),
    (10, -1, "nll_loss", "index -1 is out of bounds"),
    (11, 0, "//", "division by zero"),
]


@both_ways
def test_what_pytorch_checks_as_it_runs_is_an_error_at_its_line(way):
    good = torch.ones(12, dtype=torch.int64)
    model = way(checks, good)
    assert_close(model(good), checks(good))
    for place, value, source, words in FAULTS:
        bad = good.clone()
        bad[place] = value
        with pytest.raises((RuntimeError, IndexError)):
            checks(bad)
        with pytest.raises(tl.CompileError, match=re.escape(words)) as caught:
            model(bad)
        if way is through_compile:  # an export keeps only the lines of `forward` methods
            assert caught.value.diagnostics[0].position.line == line_of(checks, source)


def test_a_saved_model_with_assertions_can_be_timed(tmp_path):
    path = str(tmp_path / "model.mlir")
    through_export(lambda n: F.one_hot(n, 4), torch.tensor([1, 3])).save(path)
    assert tile_run.main([path, "--timing-only"]) == 0


def sharing(tensors):
    """For each tensor, the first that has its memory."""
    places = [x.untyped_storage().data_ptr() for x in tensors]
    return list(map(places.index, places))


@both_ways
def test_results_share_memory_as_in_eager(way):
    def model(t, u):
        y = t + 1
        y[0].add_(1)
        return t.mul_(2), t[1], u.T, u.clone(), y, y, *y.split(2, 1)

    ours, theirs = ([normal(5, 4)[2:], normal(2, 3)] for _ in range(2))
    found, expected = way(model, *ours)(*ours), model(*theirs)
    assert_close([ours, found], [theirs, expected])
    assert found[0] is ours[0]
    assert found[4] is found[5]
    assert sharing([*ours, *found]) == sharing([*theirs, *expected])


def test_an_exported_view_needs_the_strides_of_the_example():
    model = through_export(lambda x: x[1], normal(3, 3))
    with pytest.raises(tl.CompileError, match=r"view of .* needs the strides \(3, 1\)"):
        model(normal(3, 3).T)


def test_an_export_that_writes_to_one_of_two_aliases_is_refused():
    x = normal(2)
    with pytest.raises(tl.CompileError, match="cannot make this program functional"):
        imported(Function(lambda a, b: a.add_(1) * b), x, x)


def test_a_backward_pass_through_a_written_input_is_refused():
    t, w = normal(3), normal(3).requires_grad_()
    through_compile(lambda: t.mul_(w).sum())()
    with pytest.raises(tl.CompileError, match="is for inference"):
        t.sum().backward()


def test_excess_precision_is_an_option():
    def shifted(x):
        return (x + 1536) - 1536

    x = torch.tensor([1.3], dtype=torch.float16)
    program = torch.export.export(Function(shifted), (x,))
    for is_on, due in (False, shifted(x)), (True, x):
        options = {"excess_precision": is_on}
        assert_close(torch.compile(shifted, backend=tl.torch_backend, options=options)(x), due)
        assert_close(tl.from_torch(program, **options)(x), due)
