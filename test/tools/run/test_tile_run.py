import json
import re
from pathlib import Path

import numpy as np
import pytest

from support import EXAMPLES

SUBTRACT = """!t = tensor<40x72xf32>
func.func @subtract(%a: !t, %b: !t) -> !t {
  %d = tile.sub %a, %b : (!t, !t) -> !t
  func.return %d : !t
}
"""
COPY = """!gm = memref<8x16xbf16>
!ub = tensor<8x16xbf16, #tile.space<ub>>
func.func @copy(%x: !gm, %row: index, %y: !gm) -> index {
  %t = tile.copy_in %x[%row, 0] {subgraph = 0} : (!gm) -> !ub
  tile.copy_out %t, %y[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
  func.return %row : index
}
"""
A, B = np.random.default_rng(0).standard_normal((2, 40, 72), np.float32)


@pytest.fixture(autouse=True)
def _files(_in_scratch_folder):
    Path("sub.mlir").write_text(SUBTRACT)
    Path("copy.mlir").write_text(COPY)
    np.save("a.npy", A)
    np.save("b.npy", B)


@pytest.fixture
def compiled(opt):
    return opt("sub.mlir", "--tile-compile").out


@pytest.mark.parametrize("mode", [[], ["--check"], ["--reference"], ["--vec-tile", "16,64"]])
def test_inputs_bind_in_order(run, mode):
    outcome = run("sub.mlir", "--input", "a.npy", "--input", "b.npy", "--output", "d", *mode)
    assert (outcome.code, outcome.err) == (0, "")
    np.testing.assert_array_equal(np.load("d"), A - B, strict=True)


def test_outputs_are_results_then_written_arguments(run):
    # Halfway between the bf16 values 1.015625 and 1.0234375, of which the first is even.
    np.save("x.npy", np.full((8, 16), 1.01953125, np.float32))
    np.save("row.npy", 0)
    files = ["--input", "x.npy", "--input", "row.npy", "--output", "r.npy", "--output", "y.npy"]
    assert run("copy.mlir", "--check", *files).code == 0
    np.testing.assert_array_equal(np.load("r.npy"), np.int64(0), strict=True)
    expected = np.full((8, 16), 1.015625, np.float32)
    np.testing.assert_array_equal(np.load("y.npy"), expected, strict=True)


def test_an_output_whose_store_is_dead_stays_an_output(run, opt):
    store = "tile.copy_out %t, %x[0, 0] {subgraph = 1} : (!ub, !gm) -> ()"
    dead = f"%never = arith.constant false\nscf.if %never {{ {store} }}\nfunc.return"
    Path("dead.mlir").write_text(COPY.replace("func.return", dead))
    assert opt("dead.mlir", "--canonicalize", "-o", "dump.mlir").code == 0
    assert "scf.if" not in Path("dump.mlir").read_text()
    np.save("x.npy", A[:8, :16].round())
    np.save("row.npy", 0)
    files = ["--input=x.npy", "--input=row.npy", "--output=r", "--output=x2", "--output=y"]
    assert run("dump.mlir", *files).code == 0
    np.testing.assert_array_equal([np.load("x2"), np.load("y")], [A[:8, :16].round()] * 2)


def test_a_while_loop_with_locations_is_read_back(run, opt):
    Path("while.mlir").write_text("""
        func.func @f(%n: index) -> index {
          %c7 = arith.constant 7 : index
          %r = scf.while (%i = %n) : (index) -> index {
            %more = arith.cmpi slt, %i, %c7 : index
            scf.condition(%more) %i : index
          } do {
          ^bb0(%j: index):
            %next = arith.addi %j, %j : index
            scf.yield %next : index
          }
          func.return %r : index
        }""")
    assert opt("while.mlir", "--print-debuginfo", "-o", "dump.mlir").code == 0
    np.save("n.npy", 3)
    assert run("dump.mlir", "--input=n.npy", "--output=r").code == 0
    assert np.load("r") == 12


def test_a_seed_gives_the_same_inputs_at_every_level(run, compiled):
    Path("compiled.mlir").write_text(compiled)

    def result(file, seed):
        assert run(file, "--seed", seed, "--output", "d.npy").code == 0
        return np.load("d.npy")

    np.testing.assert_array_equal(result("sub.mlir", 7), result("compiled.mlir", 7))
    assert not np.any(result("sub.mlir", 7) == result("sub.mlir", 8))


def test_the_summary_and_the_report(run):
    outcome = run("sub.mlir", "--check", "--arch", 3510, "--json", "report.json")
    report = json.loads(Path("report.json").read_text())
    assert (report["gm_read_bytes"], report["gm_write_bytes"]) == (2 * A.nbytes, A.nbytes)
    assert (report["arch"], report["hazards"], report["matches"]) == (3510, [], True)
    assert {"time_us", "tasks", "leaves", "workspace_bytes", "compile_s", "simulate_s"} < {*report}
    assert report["peak_bytes"]["ub"] > 0
    for line in (
        "@subtract on a simulated 3510",
        r"values +match the reference \(2,880 elements, all equal\)",
        "hazards +none",
        f"us simulated, {report['cycles']:,} cycles",
        f"lower bound of {report['bound_cycles']:,} cycles",
        r"AIV MTE2 +\d+%",
        "ub .* of 256 KiB",
    ):
        assert re.search(line, outcome.out)


def test_timing_only_gives_the_same_time(run):
    run("sub.mlir", "--json", "full.json")
    run("sub.mlir", "--json", "timed.json", "--timing-only", "--input", "a.npy")
    full, timed = (json.loads(Path(name).read_text()) for name in ("full.json", "timed.json"))
    assert timed["cycles"] == full["cycles"]


def test_a_finished_module_is_not_repaired(run, compiled):
    Path("racy.mlir").write_text(re.sub(r".*_flag <MTE2, V.*\n", "", compiled))
    outcome = run("racy.mlir", "--json", "report.json")
    assert outcome.code == 3
    assert re.match(r"racy.mlir:\d+:\d+: error: .*\n *npu\.", outcome.err)
    assert json.loads(Path("report.json").read_text())["hazards"][0]["kind"] == "race"
    assert run("racy.mlir", "--reference").code == 0


def test_a_deadlock(run, compiled):
    Path("stuck.mlir").write_text(re.sub(r".*set_flag <MTE2, V.*\n", "", compiled))
    outcome = run("stuck.mlir", "--check", "--output", "d.npy")
    assert outcome.code == 3
    assert "deadlock" in outcome.out


def test_overlapping_buffers_are_a_mismatch(run, compiled):
    Path("overlap.mlir").write_text(re.sub(r"address = \d+", "address = 0", compiled))
    outcome = run("overlap.mlir", "--check")
    assert outcome.code == 3
    assert "result 0 differs from the reference" in outcome.err


def test_a_hazard_counts_even_if_the_reference_fails(run):
    np.save("x.npy", np.zeros((8, 16)))
    np.save("row.npy", 3)
    inputs = ["--input", "x.npy", "--input", "row.npy"]
    assert run("copy.mlir", *inputs, "--reference").code == 1
    assert run("copy.mlir", *inputs, "--check").code == 3


def test_entry_picks_a_function_and_ignores_the_others(run):
    other = "func.func @other(%x: tensor<4xf64>) { func.return }"
    Path("two.mlir").write_text(SUBTRACT + other)
    assert "choose a function with --entry: subtract, other" in run("two.mlir").err
    assert run("two.mlir", "--entry", "subtract", "--check").code == 0
    assert "did you mean 'subtract'?" in run("two.mlir", "--entry", "substract").err


@pytest.mark.parametrize(
    "flags",
    [
        "--check --reference",
        "--timing-only --output d.npy",
        "--reference --json r.json",
        "--output d.npy --json ./d.npy",
        "--seed -1",
        "--vec-tile 0,64",
        "--vec-tile 16x64",
        "--cube-tile 16,16",
    ],
)
def test_bad_usage(run, flags):
    assert run("sub.mlir", *flags.split()).code == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input pickled.npy", "pickled objects"),
        ("--input short.npy", "cut short"),
        ("--input sub.mlir", "not a .npy file"),
        ("--input missing.npy", "No such file"),
        ("--input turned.npy", "argument 0 (%a) is 40x72, but its input is 72x40"),
        ("--input a.npy " * 3, "2 argument(s), but 3 inputs"),
        ("--output e.npy", "1 output(s), but 2 are asked for"),
        ("--json missing/r.json", "cannot write 'missing/r.json'"),
    ],
)
def test_bad_input_leaves_outputs_alone(run, flags, message):
    np.save("pickled.npy", A.astype(object))
    np.save("turned.npy", A.T)
    Path("short.npy").write_bytes(Path("a.npy").read_bytes()[:-8])
    Path("d.npy").write_text("before")
    outcome = run("sub.mlir", "--output", "d.npy", *flags.split())
    assert outcome.code == 1
    assert message in outcome.err
    assert Path("d.npy").read_text() == "before"


@pytest.mark.parametrize(
    ("side", "reason"), [(4_000_000, "--max-memory"), (4_000_000_000, "addresses can reach")]
)
def test_tensors_too_large_for_the_host(run, side, reason):
    Path("huge.mlir").write_text(SUBTRACT.replace("40x72", f"{side}x{side}"))
    outcome = run("huge.mlir", "--reference")
    assert outcome.code == 1
    assert reason in outcome.err


def test_the_demo(run):
    outcome = run(EXAMPLES / "attention.mlir", "--check")
    assert (outcome.code, outcome.err) == (0, "")


@pytest.mark.parametrize("flag", ["--max-ops=--", "--arch=--", "-f--"])
def test_two_dashes_are_no_value(run, opt, flag):
    assert run("f.mlir", flag).code == opt("f.mlir", flag).code == 2
