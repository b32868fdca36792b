"""Files that earlier releases stored still open, and run to NumPy's values."""

import json
from pathlib import Path

import numpy as np
import pytest

import tilec.frontend as tl
from tilec.tools.run import tile_run

DATA = Path(__file__).parent / "data"
FIRST = DATA / "0.1"


def whole_numbers(*shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(-2, 3, shape).astype(np.float32) for shape in shapes]


def softmax():
    """Its rows are a `?` axis."""
    (x,) = whole_numbers((11, 40))
    return [x], np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def linear():
    x, w, bias = whole_numbers((20, 48), (48, 24), (1, 24))
    return [x, w, bias], np.maximum(x @ w + bias, 0)


def mixed():
    """One task for a cube core and two vector cores of 3510."""
    x, w, v = whole_numbers((32, 16), (16, 32), (32, 16))
    return [x, w, v], abs(x @ w) @ v


def loops():
    """A `for` around a branch, then a `while`. The program holds the ramp as a constant."""
    (x,) = whole_numbers((4, 8))
    y = x + 2 * np.arange(8) - 1
    while y.max() > 1:
        y = y / 2
    return [x], y


def ring():
    """Each of two ranks adds the other's x to its own."""
    (x,) = whole_numbers((2, 4, 8))
    return [x], x + x[::-1]


def model():
    """Saved from PyTorch: `nn.Linear(8, 4)` and a relu, with these weights in the .npz."""
    (x,) = whole_numbers((3, 8))
    weight, bias = np.arange(32).reshape(4, 8) / 8 - 2, np.arange(4)
    return [x], np.maximum(x @ weight.T + bias, 0)


PROGRAMS = {program.__name__: program for program in (softmax, linear, mixed, loops, ring, model)}


def run(folder, path, *flags):
    """Checks the values that `tile-run` gives for a stored program."""
    name = path.name.partition(".")[0]
    inputs, expected = PROGRAMS[name]()
    command = [str(path), f"--output={folder / 'y.npy'}", *flags, *["--ranks=2"] * (name == "ring")]
    for number, x in enumerate(inputs):
        np.save(folder / f"x{number}.npy", x)
        command.append(f"--input={folder / f'x{number}.npy'}")
    assert tile_run.main(command) == 0
    np.testing.assert_allclose(np.load(folder / "y.npy"), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "path", sorted(DATA.glob("*/*.mlir")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_program_gives_its_values(path, tmp_path):
    run(tmp_path, path, "--check")


def test_no_file_of_the_first_release_is_gone():
    assert len(list(FIRST.iterdir())) == 24


def test_a_tuning_file_keeps_its_fields(tmp_path):
    tl.Tuning.load(FIRST / "tiles.json").save(tmp_path / "again.json")
    stored, again = (
        json.loads(x.read_bytes()) for x in (FIRST / "tiles.json", tmp_path / "again.json")
    )
    del stored["version"]
    assert {name: again[name] for name in stored} == stored


def test_a_tuning_file_still_finds_its_kernel(tmp_path):
    tiles, program = FIRST / "tiles.json", FIRST / "softmax.tensor.mlir"
    tuned = tl.compile(tl.Tuning.load(tiles).apply(tl.load(program)))
    assert "memref<51x40xf32, #tile.space<ub>>" in str(tuned.module)
    run(tmp_path, program, f"--tuning={tiles}")
