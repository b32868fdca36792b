import json
from pathlib import Path

import pytest

from support import ROOT


@pytest.fixture(autouse=True)
def _kernel(_in_scratch_folder):
    text = (ROOT / "examples/softmax.mlir").read_text()
    Path("k.mlir").write_text(text.replace("1024x1024", "1024x64"))


def test_a_result_is_saved_and_reused(run):
    first = run("k.mlir", "--tune", "--check", "--json", "report.json")
    (saved,) = Path("cache/tilec/tuning").iterdir()
    assert (first.code, "trials, saved in" in first.out) == (0, True)
    cycles = json.loads(Path("report.json").read_text())["cycles"]
    assert json.loads(saved.read_text())["cycles"] == cycles
    assert "reused from" in run("k.mlir", "--tune", "--timing-only").out
    saved.write_text("{")
    assert "trials, saved in" in run("k.mlir", "--tune", "--timing-only").out
    assert "trials, saved in" in run("k.mlir", "--tune", "--timing-only", "--arch", 3510).out


def test_a_named_file_serves_both_commands(run, opt):
    assert run("k.mlir", "--tune", "--tuning", "t.json", "--timing-only").code == 0
    assert not Path("cache").exists()
    edited = json.loads(Path("t.json").read_text()) | {"tiles": {"vector 1024x64": [3, 64]}}
    Path("t.json").write_text(json.dumps(edited))
    assert "memref<3x64xf32" in opt("k.mlir", "--tuning", "t.json", "--tile-compile").out
    assert run("k.mlir", "--tuning", "t.json", "--check").code == 0
    assert "tuned for 2201, not 3510" in run("k.mlir", "--tuning", "t.json", "--arch", 3510).err


def test_another_kind_of_file_is_not_replaced(run):
    before = Path("k.mlir").read_text()
    outcome = run("k.mlir", "--tune", "--tuning", "k.mlir")
    assert outcome.code == 1
    assert "k.mlir:1:1: error: cannot read this tuning file" in outcome.err
    assert Path("k.mlir").read_text() == before


def test_a_cache_that_cannot_be_written_is_a_warning(run):
    Path("cache").write_text("")
    outcome = run("k.mlir", "--tune", "--timing-only")
    assert (outcome.code, outcome.err.startswith("warning: cannot write")) == (0, True)
