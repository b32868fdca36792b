"""`tl.from_torch`: calls of an imported model, and the files that it is saved as."""

import re
import sys

import numpy as np
import pytest
import torch
from torch import nn

import tilec.frontend as tl
from support import ROOT
from support.pytorch import Function, assert_close, normal
from tilec.tools.opt import tile_opt
from tilec.tools.run import tile_run


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4, dtype=torch.bfloat16)
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x, *, scale):
        self.calls += 1
        x.mul_(scale)
        return {"y": self.layer(x)[:, [2, 0, 3]] * self.calls, "none": None}


@pytest.fixture(scope="module")
def program():
    return torch.export.export(Counter(), (normal(2, 4, dtype=torch.bfloat16),), {"scale": 2})


@pytest.fixture(scope="module")
def shared_model(program):
    return tl.from_torch(program)


@pytest.fixture
def model(shared_model):
    """Compiled once for all tests, and not yet called."""
    shared_model.weights["calls"] = np.zeros_like(shared_model.weights["calls"])
    return shared_model


def original(program):
    eager = Counter()
    eager.load_state_dict(program.state_dict)
    return eager


def test_a_call_keeps_its_nesting_and_its_writes(program, model):
    eager = original(program)
    x, y = (normal(2, 4, dtype=torch.bfloat16) for _ in range(2))
    for _ in range(2):
        found = model(x, scale=2)
        assert found.pop("none") is None
        assert_close([found["y"], x], [eager(y, scale=2)["y"], y])
    assert (model.weights["calls"], program.state_dict["calls"]) == (2, 0)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (3, {"scale": 2}, "with 2x4 of torch.bfloat16 for 'x', not 3x4 of"),
        (2, {"scale": 3}, "with 2 for 'scale', not 3"),
        (2, {}, r"with the arguments \('x',\) and \{'scale'"),
    ],
)
def test_a_call_must_be_like_the_example(model, rows, options, message):
    with pytest.raises(tl.CompileError, match=message):
        model(normal(rows, 4, dtype=torch.bfloat16), **options)


def test_a_saved_model_runs_from_any_level(program, model, tmp_path, capsys):
    x = normal(2, 4, dtype=torch.bfloat16)
    graph, lowered, given, output = (str(tmp_path / x) for x in ("m.mlir", "n", "x.npy", "y.npy"))
    model.save(graph)
    np.save(given, x.float().numpy())
    y = model(x.clone(), scale=2)["y"]
    assert_close(y, original(program)(x, scale=2)["y"])
    expected = y.float().numpy()
    assert tile_opt.main([graph, "--tile-compile", "-o", lowered]) == 0
    for file in graph, lowered:
        assert tile_run.main([file, "--input", given, "--output", output, "--check"]) == 0
        np.testing.assert_array_equal(np.load(output), expected)
    assert f'loc("{__file__}":' in (tmp_path / "m.mlir").read_text()
    (tmp_path / "m.npz").unlink()
    assert tile_run.main([graph]) == 1
    assert "m.npz': No such file" in capsys.readouterr().err


def test_dynamic_shapes_are_refused():
    shapes = (({0: torch.export.Dim("rows")},),)
    program = torch.export.export(Function(torch.exp), (normal(3, 4),), dynamic_shapes=shapes)
    with pytest.raises(tl.CompileError, match="dynamic shapes are not supported"):
        tl.from_torch(program)


def test_a_model_must_be_exported_first():
    with pytest.raises(tl.CompileError, match="not a ReLU"):
        tl.from_torch(nn.ReLU())


def test_a_call_without_pytorch_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModuleNotFoundError, match=r"tl\.from_torch needs PyTorch.*pip install"):
        tl.from_torch(None)


def test_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/pytorch.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert tile_run.main(["model.mlir", "--check"]) == 0
