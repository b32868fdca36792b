"""A run without values reuses tasks, periods and paces, and still agrees with the full run."""

from math import inf

import numpy as np
import pytest

import tilec.frontend as tl
from support import parse
from support.npu_programs import buffer, flag, kinds, run
from support.rings import lagging
from tilec.simulator.state.hazard import HazardKind
from tilec.simulator.timing import run_timing as timing

LEAF = """
func.func private @leaf(%x: memref<64x64xf32>, %y: memref<64x64xf32>, %a: index, %b: index) {{
%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
%c8 = arith.constant 8 : index
{buffer}
scf.for %i = %c0 to %c8 step %c1 {{
%from = arith.addi %a, %i : index
%to = arith.addi %b, %i : index
npu.copy copy_in ins(%x[%from, 0] size [1, 64]) outs(%t) : (memref<64x64xf32>, {ub})
{loaded}
npu.copy copy_out ins(%t) outs(%y[%to, 0] size [1, 64]) : ({ub}, memref<64x64xf32>)
{stored}
}}
{last}
func.return
}}
func.func @main(%in: memref<64x64xf32>, %out: memref<64x64xf32>) {{
%own = memref.alloc() : memref<64x64xf32>
{calls}
func.return
}}"""
UB = "memref<1x64xf32, #tile.space<ub>>"
TYPES = "(memref<64x64xf32>, memref<64x64xf32>, index, index) -> ()"


def program(*calls, loaded=None, stored=None, last=""):
    """Each call copies eight rows: from a tensor and row, to a tensor and row."""
    lines = []
    for n, (source, a, target, b, *declared) in enumerate(calls):
        lines += [f"%a{n} = arith.constant {a} : index", f"%b{n} = arith.constant {b} : index"]
        reads = f"reads [{source}[{a}, 0] size [8, 64]]"
        writes = f"writes [{target}[{declared[0] if declared else b}, 0] size [8, 64]]"
        lines.append(
            f"tile.call @leaf({source}, {target}, %a{n}, %b{n}) {reads} {writes} : {TYPES}"
        )
    return LEAF.format(
        buffer=buffer("%t", "1x64xf32", 0),
        ub=UB,
        loaded=flag("MTE2", "MTE3") if loaded is None else loaded,
        stored=flag("MTE3", "MTE2") if stored is None else stored,
        last=last,
        calls="\n".join(lines),
    )


FIRST = "%in", 0, "%own", 0
RELOAD = f"npu.copy copy_out ins(%t) outs(%y[%b, 0] size [1, 64]) : ({UB}, memref<64x64xf32>)"
PROGRAMS = {
    "clean": (program(FIRST, ("%in", 8, "%own", 8), ("%own", 4, "%out", 56)), []),
    "an argument that is partly written": (
        program(("%in", 0, "%out", 0), ("%out", 1, "%own", 0), ("%out", 7, "%own", 8)),
        [],
    ),
    "past the end": (program(FIRST, ("%in", 57, "%out", 0)), [HazardKind.OUT_OF_BOUNDS]),
    "before the start": (program(FIRST, ("%in", 8, "%out", -1)), [HazardKind.OUT_OF_BOUNDS]),
    "one unwritten row": (program(FIRST, ("%own", 1, "%out", 0)), [HazardKind.UNWRITTEN_READ]),
    "an undeclared row": (program(FIRST, ("%in", 8, "%own", 7, 8)), [HazardKind.TASK_RACE]),
    "no flag back": (program(FIRST, stored=""), [HazardKind.RACE] * 2),
    "a race after the loop": (
        program(FIRST, stored="npu.barrier <ALL>", last=f"{RELOAD}\n{RELOAD}"),
        [HazardKind.RACE],
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_replayed_task_has_the_hazards_and_figures_of_its_own_run(name):
    text, expected = PROGRAMS[name]
    timed, full = run(text, values=False), run(text)
    assert kinds(timed) == expected
    assert (timed.hazards, timed.report) == (full.hazards, full.report)


def test_a_task_whose_tensors_newly_overlap_is_run():
    # After the loop, this reads the first row of %x again while the last store may still run.
    load = f"npu.copy copy_in ins(%x[%a, 0] size [1, 64]) outs(%u) : (memref<64x64xf32>, {UB})"
    last = f"{RELOAD}\n{buffer('%u', '1x64xf32', 256)}\n{load}"
    options = {"stored": "npu.barrier <ALL>", "last": last}
    assert kinds(run(program(FIRST, **options), values=False)) == []
    text = program(FIRST, ("%out", 16, "%out", 16), **options)
    assert kinds(timed := run(text, values=False)) == [HazardKind.RACE]
    assert timed.hazards == run(text).hazards


@pytest.fixture
def small_l2(tmp_path, monkeypatch):
    """On this chip, and with these thresholds, a quick program counts as a long one."""
    monkeypatch.setattr(timing, "_WORTH_SKIPPING", 10**4)
    monkeypatch.setattr(timing, "_WORTH_TRUNCATING", 10**4)
    (tmp_path / "chip.toml").write_text('base = "910B1"\nl2_mib = 2\n')
    return str(tmp_path / "chip.toml")


@pytest.fixture
def timed_steps(monkeypatch):
    """The size of each graph that is timed."""
    sizes, schedule = [], timing.schedule

    def counting(nodes, *others, **options):
        sizes.append(timing.host_steps(nodes))
        return schedule(nodes, *others, **options)

    monkeypatch.setattr(timing, "schedule", counting)
    return sizes


def layers(x, weights):
    for w in weights:
        h = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1)
        x = x + np.tanh(h @ w)
    return x


def with_work_that_runs_ahead(x, weights):
    for w in weights:
        x = np.tanh(x @ np.sin(np.exp(w)))
    return x


def agree(timed, full):
    assert timed.cycles == pytest.approx(full.cycles, rel=0.02)
    assert sum(row.cycles for row in timed.ops) == timed.cycles - timed.launch_cycles
    for field in ("tasks", "leaves", "gm_read_bytes", "gm_write_bytes", "bound_cycles"):
        assert getattr(timed, field) == getattr(full, field)
    for core, pipes in full.pipes.items():
        for pipe, use in pipes.items():
            assert abs(timed.pipes[core][pipe].mean_cycles - use.mean_cycles) < 0.03 * full.cycles


@pytest.mark.parametrize(("function", "share"), [(layers, 0.6), (with_work_that_runs_ahead, 3)])
def test_layers(small_l2, timed_steps, function, share):
    x, weights = np.ones((256, 512), np.float32), list(np.zeros((16, 512, 512), np.float32))
    kernel = tl.compile(tl.jit(function, arch=small_l2).lower(x, weights))
    agree(kernel.time(x, *weights), kernel.profile(x, *weights))
    assert sum(timed_steps[:-1]) < share * timed_steps[-1]


def timed_whole(monkeypatch, kernel, *inputs):
    """With every step timed, but no values computed."""
    with monkeypatch.context() as patch:
        patch.setattr(timing, "_WORTH_SKIPPING", inf)
        patch.setattr(timing, "_WORTH_TRUNCATING", inf)
        return kernel.time(*inputs)


def test_kernels_that_run_ahead_of_their_layer(small_l2, timed_steps, monkeypatch):
    def function(x, weights, caches):
        copies = []
        for w, cache in zip(weights, caches):
            copies.append(cache + 1)
            x = np.tanh(x @ w)
        return x, *copies

    x, weights = np.ones((256, 512), np.float32), list(np.zeros((40, 512, 512), np.float32))
    caches = list(np.zeros((40, 4, 8192), np.float32))
    kernel = tl.compile(tl.jit(function, arch=small_l2).lower(x, weights, caches))
    inputs = x, *weights, *caches
    agree(kernel.time(*inputs), timed_whole(monkeypatch, kernel, *inputs))
    assert max(timed_steps[:-1]) < 0.6 * timed_steps[-1]


@pytest.mark.parametrize(("rows", "keys", "causal"), [(4, 170, False), (84, 84, True)])
def test_long_tasks_on_three_cores(monkeypatch, timed_steps, tmp_path, rows, keys, causal):
    monkeypatch.setattr(timing, "_WORTH_TRUNCATING", 10**4)
    (chip := tmp_path / "chip.toml").write_text('base = "910B1"\ncube_cores = 2\n')
    text, inputs, _ = lagging(32 * rows, 64 * keys, strip=4 if causal else 16, causal=causal)
    kernel = tl.compile(parse(text), arch=str(chip))
    agree(kernel.time(*inputs), timed_whole(monkeypatch, kernel, *inputs))
    assert sum(timed_steps[:-1]) < 0.51 * timed_steps[-1]


def test_a_long_stream(small_l2, timed_steps):
    x = np.ones((48 * 700, 256), np.float32)
    kernel = tl.compile(tl.jit(np.exp, arch=small_l2).lower(x), vec_tile=(1, 256))
    agree(kernel.time(x), kernel.profile(x))
    assert sum(timed_steps[:-1]) < 0.5 * timed_steps[-1]


def beside_other_layers(x, y, weights):
    for w in weights:
        x = x @ w
    for _ in weights:
        y = y / np.sin(y).sum(0)
    return x, y


def after_another_branch(x, y, weights):
    y = np.sin(np.sin(np.tile(y, (4, 1))))
    for w in weights:
        x = x @ w
    return x, y


@pytest.mark.parametrize("function", [beside_other_layers, after_another_branch])
def test_layers_overlap_with_independent_work(small_l2, function):
    x, weights = np.ones((256, 512), np.float32), list(np.zeros((24, 512, 512), np.float32))
    kernel = tl.compile(tl.jit(function, arch=small_l2).lower(x, x, weights))
    agree(kernel.time(x, x, *weights), kernel.profile(x, x, *weights))


def test_a_stream_does_not_keep_the_pace_that_it_has_beside_a_matmul(small_l2):
    x, w = np.ones((48 * 700, 256), np.float32), np.zeros((1024, 1024), np.float32)
    module = tl.jit(lambda x, w: (np.exp(x), w @ w), arch=small_l2).lower(x, w)
    kernel = tl.compile(module, vec_tile=(1, 256))
    agree(kernel.time(x, w), kernel.profile(x, w))


def test_equal_matmuls_get_equal_rows_at_their_own_lines():
    def four(x, a, b, c, d):
        x = x @ a
        x = x @ b
        x = x @ c
        return x @ d

    inputs = [np.zeros((1024, 1024), np.float16) for _ in range(5)]
    profile = tl.compile(tl.jit(four).lower(*inputs)).time(*inputs)
    first = four.__code__.co_firstlineno + 1
    assert [row.position.line for row in profile.ops] == list(range(first, first + 4))
    for row in profile.ops:
        assert row.cycles == pytest.approx((profile.cycles - profile.launch_cycles) / 4, rel=0.15)
        # 64³ fractals, on 24 cube cores.
        assert row.bound_cycles == 64**3 // 24
    assert (
        sum(row.gm_bytes for row in profile.ops) == profile.gm_read_bytes + profile.gm_write_bytes
    )
