"""The calibration programs compute the right values, and the benchmark reads rows as stated."""

import json
from dataclasses import replace
from importlib import import_module
from math import inf

import numpy as np
import pytest

from support import ROOT
from tilec.simulator.simulate import simulate
from tilec.tile_dialect.chips import CHIPS
from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.types.shaped import Shaped
from tilec.tile_dialect.verifier import verify

FILES = sorted((ROOT / "benchmarks" / "measured").glob("*.json"))
ROWS = {row["id"]: row for file in FILES for row in json.loads(file.read_bytes())}


@pytest.fixture
def calibration(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module("calibration")


def changed(name, cores, tiling=(), **shape):
    row = ROWS[name]
    return {
        **row,
        "cores": cores,
        "shape": {**row["shape"], **shape},
        "tiling": {**(row.get("tiling") or {}), **dict(tiling)},
    }


def run(calibration, row, cores_per_task=1):
    """The arguments after a run, and the simulation. Small powers of two keep every sum exact."""
    chip, random = CHIPS[row["arch"]], np.random.default_rng(0)
    module = calibration.kernel_of(row, chip).build(chip)
    verify(module)
    function = entry_function(module)
    arrays = [
        random.choice([0.5, 1] if x.dtype is DType.E8M0 else [-1, 0, 1], x.shape).astype(
            x.dtype.numpy
        )
        for x in map(Shaped.of, function.args)
    ]
    simulation = simulate(module, function, arrays, chip)
    assert not simulation.hazards
    assert sum(simulation.report.cores_used.values()) == cores_per_task * row["cores"]
    assert simulation.report.bound_cycles <= simulation.report.cycles
    return arrays, simulation


@pytest.mark.parametrize(
    "row",
    [
        changed("2201-gemm-1", 2, m=256, k=576, n=512),
        changed("2201-gemm-6", 2, {"core_mn": [128, 300]}, m=200, k=600, n=500),
        changed("2201-gemm-7", 1, m=70, k=130, n=128),
        changed("2201-gemm-16", 4, k=256, padded_mn=[384, 512]),
        changed("3510-gemm-1", 1, {"core_mn": None}, m=300, k=640, n=256),
        changed("3510-mx_gemm-2", 2, {"scale_factor": 2}, m=130, k=1216, n=300),
        changed("3510-mx_gemm-11", 1, m=260, k=768, n=64),
    ],
    ids=lambda row: row["id"],
)
def test_a_matmul_gives_the_product(calibration, row):
    (*factors, c), _ = run(calibration, row)
    a, b, *scales = (x.astype(np.float32) for x in factors)
    for x, scale in zip((a, b), scales):
        x *= np.repeat(scale.reshape(len(x), -1), 32, axis=1)
    np.testing.assert_array_equal(c.astype(np.float32), (a @ b.T).astype(c.dtype))


@pytest.mark.parametrize("name", ["2201-add-3", "2201-add-6", "3510-add-5"])
def test_an_add_gives_the_sum(calibration, name):
    (x, y, z), _ = run(calibration, changed(name, 3, rows=301, cols=701))
    np.testing.assert_array_equal(z, x + y)


def test_a_gelu_gives_the_tanh_form(calibration):
    (x, y), _ = run(calibration, changed("2201-gelu-1", 2, rows=30, cols=701))
    expected = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    np.testing.assert_allclose(y, expected, rtol=1e-5)


@pytest.mark.parametrize("tiles", [1, 10])
def test_attention_gives_the_weighted_values(calibration, tiles):
    row = changed("2201-flash_attention-3", 2, sq=256, skv=256 * tiles)
    (*inputs, out), _ = run(calibration, row, cores_per_task=3)
    q, k, v = (x.astype(np.float64) for x in inputs)
    weights = np.exp(q @ k.T / np.sqrt(128))
    # The weights are rounded to f16 for the second product.
    np.testing.assert_allclose(out, weights / weights.sum(-1, keepdims=True) @ v, atol=2e-4)


@pytest.mark.parametrize("step", [1, 2, 3])
def test_a_grouped_matmul_gives_the_gelu_of_each_scaled_product(calibration, step):
    row = changed(f"2201-quant_group_matmul_gelu-{step}", 2, m=384, k=512, n=1024, groups=3)
    (x, w, scales, token_scales, y), _ = run(calibration, row, cores_per_task=3)
    weights = w.reshape(3, 4, 512, 256).transpose(0, 2, 1, 3).reshape(3, 512, 1024)
    products = x.reshape(3, 128, 512).astype(np.float64) @ weights * scales[:, None]
    scaled = products.reshape(384, 1024) * token_scales
    np.testing.assert_allclose(y, scaled / (1 + np.exp(-1.702 * scaled)), rtol=1e-3, atol=1e-6)


def test_a_convolution_gives_the_sums_over_its_windows(calibration):
    shapes = {"x_nc1hwc0": [2, 2, 7, 48, 16], "w_fractal_z": [18, 32, 16, 16]}
    (x, w, y), _ = run(calibration, changed("2201-conv2d-1", 4, **shapes))
    padded = np.pad(x.astype(np.float32), [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    filters = w.astype(np.float32).reshape(2, 3, 3, 32, 16, 16)
    expected = np.einsum("nbhwcij,bijfoc->nfhwo", windows, filters, optimize=True)
    np.testing.assert_array_equal(y.reshape(expected.shape), expected)


def test_weights_whose_fractals_lie_far_apart_have_no_hazard(calibration):
    shapes = {"x_nc1hwc0": [1, 1, 2, 64, 16], "w_fractal_z": [9, 288, 16, 16]}
    kernel = calibration.kernel_of(changed("2201-conv2d-3", 1, **shapes), chip := CHIPS[2201])
    assert calibration.simulated_us(kernel, chip) > chip.single_core_launch_us


@pytest.mark.parametrize("name", ["2201-topk-1", "2201-topk-4"])
def test_a_topk_gives_the_largest_of_each_row(calibration, name):
    (x, values, indices), _ = run(calibration, changed(name, 2, rows=9))
    expected = np.argsort(-x[:, :1024], kind="stable")[:, : indices.shape[1]]
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize(
    ("name", "reads"),
    [
        ("2201-copy_gm_to_ub-4", 1),
        ("2201-copy_gm_to_l1-3", 1),
        ("3510-copy_gm_to_l1-5", 4),
        ("2201-copy_gm_to_ub-7", 2),
        ("3510-copy_gm_to_ub-8", 2),
    ],
)
def test_a_load_reads_every_byte_once_a_pass(calibration, name, reads):
    (x,), simulation = run(calibration, changed(name, 2, rows=300, cols=4607))
    counts = np.zeros((len(x), x[0].nbytes), int)
    for task in simulation.timeline:
        for access in task.node.accesses:
            counts[tuple(map(slice, access.region.low, access.region.high))] += 1
    assert (counts == reads).all()


@pytest.mark.parametrize(
    "row",
    [
        changed("3510-copy_gm_to_ub-1", 2, rows=24, cols=4096),
        changed("2201-gemm-7", 1, m=640, k=256, n=256),
    ],
    ids=lambda row: row["id"],
)
def test_an_extended_time_is_that_of_the_whole_run(calibration, monkeypatch, row):
    monkeypatch.setattr(calibration, "SHORT_COPIES", 100)
    whole, _ = calibration.predict(row, inf)
    assert calibration.predict(row, 0) == (pytest.approx(whole, rel=1e-3), True)


def test_what_a_row_leaves_out_is_filled_in(calibration):
    def kernel(name):
        return calibration.kernel_of(ROWS[name], CHIPS[ROWS[name]["arch"]])

    assert kernel("2201-gemm-2").block == (768, 512)
    assert replace(kernel("2201-gemm-13"), unit_flag=True) == kernel("2201-gemm-6")
    assert (kernel("3510-gemm-1").steps, kernel("3510-gemm-1").l1_slots) == ((4, 4), 2)
    assert (kernel("3510-gemm-6").steps, kernel("3510-gemm-6").l1_slots) == ((1, 1), 1)
    assert kernel("3510-mx_gemm-3").steps == (4, 4, 32, 32)


def test_the_table_names_what_it_skips_and_fails_on_a_miss(calibration, tmp_path, capsys):
    good = ROWS["2201-gemm-1"]
    bad = [
        ROWS["3510-add-1"],
        {"id": "dhrystone", "arch": 2201, "kernel": "dhrystone"},
        {**good, "id": "no-shape", "shape": None},
        {**good, "id": "short", "tiling": {"base_mnk": [1]}},
        {**good, "id": "large", "tiling": {"base_mnk": [512, 512, 64]}},
    ]
    file = tmp_path / "rows.json"
    file.write_text(json.dumps([good, *bad]))
    assert calibration.main([str(file)]) == 0
    output = capsys.readouterr().out
    assert "| 2201-gemm-1 | 38.8 |" in output
    assert all(f"Skipped {row['id']}: " in output for row in bad)
    file.write_text(json.dumps([{**good, "time_us": 50}]))
    assert calibration.main([str(file)]) == 1
