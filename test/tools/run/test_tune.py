import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tilec.frontend as tl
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


def test_a_file_keeps_the_result_of_each_program(run, opt):
    Path("other.mlir").write_text(Path("k.mlir").read_text().replace("tile.exp", "tile.abs"))
    for program, tile in (("k.mlir", [3, 64]), ("other.mlir", [5, 64])):
        assert run(program, "--tune", "--tuning=t.json", "--timing-only").code == 0
        edited = json.loads(Path("t.json").read_text()) | {"tiles": {"vector 1024x64": tile}}
        Path("t.json").write_text(json.dumps(edited))
    assert run("k.mlir", "--tune", "--tuning=t.json", "--timing-only", "--arch=3510").code == 0
    for program, rows in (("k.mlir", 3), ("other.mlir", 5)):
        assert "reused from" in run(program, "--tune", "--tuning=t.json", "--timing-only").out
        compiled = opt(program, "--tuning=t.json", "--arch=2201", "--tile-compile").out
        assert f"memref<{rows}x64xf32" in compiled


def test_writers_at_the_same_time_lose_nothing():
    def save(n):
        figures = {"cycles": 1, "default_cycles": 2, "trials": 3, "fingerprint": str(n)}
        tl.Tuning(arch=2201, tiles={f"vector {n}x64": (n, 64)}, **figures).save("t.json")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(save, range(1, 17)))
    tuned = str(tl.Tuning.load("t.json").apply(tl.load("k.mlir")))
    assert all(f'"vector {n}x64" = array<i64: {n}, 64>' in tuned for n in range(1, 17))
    assert sorted(path.name for path in Path().iterdir()) == ["k.mlir", "t.json"]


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
