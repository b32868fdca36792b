import json
import pickle
from concurrent.futures import Executor, Future
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tilec.frontend as tl
from tilec.transforms import Schedule

STORED = Path(__file__).parent / "data/tuning-1.json"
X = np.random.default_rng(0).standard_normal((512, 256), np.float32)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


class Elsewhere(Executor):
    """Takes only what could go to another machine."""

    def __init__(self):
        self.results = []

    def submit(self, function, /, *arguments):
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        future = Future()
        future.set_result(function(*arguments))
        self.results.append(future.result())
        return future


def test_a_search_keeps_its_fastest_trial():
    module = tl.jit(softmax).lower(X)
    executor = Elsewhere()
    tuning = tl.tune(module, executor=executor)
    assert tuning == tl.tune(module)
    assert len(executor.results) == tuning.trials >= len(set(executor.results)) > 1
    assert tuning.default_cycles == tl.compile(module).profile(X).cycles
    assert tuning.cycles == min(tuning.default_cycles, *executor.results)
    kernel = tl.compile(tuning.apply(module))
    assert kernel.profile(X).cycles == tuning.cycles
    np.testing.assert_allclose(kernel(X), softmax(X), rtol=1e-5)


def test_no_trials_keep_the_compilers_choice():
    tuning = tl.tune(tl.jit(softmax).lower(X), trials=0)
    assert (tuning.tiles, tuning.trials, tuning.cycles) == ({}, 0, tuning.default_cycles)


def test_a_program_that_its_values_steer_is_tuned_with_them():
    def halved(x):
        return tl.while_loop(lambda x: x.max() > 1, lambda x: x / 2, x)

    module, x = tl.jit(halved).lower(X[:64]), X[:64]
    tuning = tl.tune(module, x, trials=1)
    assert tuning.cycles == tl.compile(tuning.apply(module)).profile(x).cycles


def test_version_1_opens_whole(tmp_path):
    tuning = tl.Tuning.load(STORED)
    figures = {"cycles": 5000, "default_cycles": 5100, "trials": 4, "fingerprint": "0123"}
    assert tuning == tl.Tuning(arch=3510, tiles={"vector 512x256": (2, 256)}, **figures)
    tuning.save(tmp_path / "again.json")
    assert tl.Tuning.load(tmp_path / "again.json") == tuning
    kernel = tl.compile(tuning.apply(tl.jit(softmax, arch=3510).lower(X)))
    assert "memref<2x256xf32, #tile.space<ub>>" in str(kernel.module)


FOUR_TASKS = "loops [i0 = 512 block 128 tile 2, r0 = 256 tile 256]"


@pytest.mark.parametrize(
    ("tile", "schedule", "is_obeyed"),
    [
        ((2, 256), FOUR_TASKS, True),
        ((3, 256), FOUR_TASKS, False),
        ((2, 256), FOUR_TASKS.replace("r0", "i1"), False),
        ((2, 256), FOUR_TASKS.replace("256 tile", "256 block 8 tile"), False),
    ],
)
def test_a_stored_schedule_is_advice_and_yields_to_its_tile(tmp_path, tile, schedule, is_obeyed):
    name, path = "vector 512x256", tmp_path / "again.json"
    entries = {"tiles": {name: tile}, "schedules": {name: Schedule.parse(schedule)}}
    (tuning := replace(tl.Tuning.load(STORED), **entries)).save(path)
    assert tl.Tuning.load(path) == tuning
    kernel = tl.compile(tuning.apply(tl.jit(softmax, arch=3510).lower(X)))
    assert f"memref<{tile[0]}x256xf32, #tile.space<ub>>" in str(kernel.module)
    assert (kernel.time(X).tasks == 4) == is_obeyed


def test_tiles_for_another_chip_are_refused():
    with pytest.raises(tl.CompileError, match="tuned for 3510, not 2201"):
        tl.Tuning.load(STORED).apply(tl.jit(softmax, arch=2201).lower(X))


@pytest.mark.parametrize("tile", [(7,), (2**40, 2**40), (3, 5), (1, 1, 1)])
def test_no_tile_changes_the_values(tile):
    tuning = replace(tl.Tuning.load(STORED), arch=2201, tiles={"vector 512x256": tile})
    result = tl.run(tuning.apply(tl.jit(softmax).lower(X)), X)
    np.testing.assert_allclose(result, softmax(X), rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"format": "other"}, "'format' must be"),
        ({"version": 2}, "it has version 2"),
        ({"arch": 1}, "no architecture 1"),
        ({"tiles": []}, "'tiles' must be an object"),
        ({"tiles": {"vector 4": [0]}}, "list of positive sizes"),
        ({"tiles": {"vector 4": [True]}}, "list of positive sizes"),
        ({"tiles": {"\ud800": [1]}}, "no name of a kernel"),
        ({"schedules": {"vector 4": 1}}, "must be a string"),
        ({"schedules": {"vector 4": "loops [i0 = 4]"}}, "is no schedule"),
        ({"cycles": 1.5}, "'cycles' must be an integer"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, change, reason):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps(json.loads(STORED.read_text()) | change))
    with pytest.raises(tl.CompileError, match=f"bad.json:1:1: error: .*{reason}"):
        tl.Tuning.load(path)
