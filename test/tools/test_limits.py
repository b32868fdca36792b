"""Each limit refuses at a line, names its flag, and gives way to that flag."""

import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tilec.frontend as tl
from support import EXAMPLES, ROOT, parse
from tilec.tile_dialect.host.limits import Limit

ADD = EXAMPLES / "add.mlir"
T = "tensor<8x8xf32>"
RUNS = [["--reference"], [], ["--timing-only"]]
RANKED = [*RUNS, ["--reference", "--ranks=2"], ["--ranks=2"]]


def write(body, helpers=""):
    """The body starts on line 5."""
    Path("in.mlir").write_text(f"""func.func @f(%x: {T}, %n: index) -> {T} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index

      {body}
      func.return %x : {T}
    }}
    {helpers}""")
    return "in.mlir"


def loops(*ends):
    """A nest whose innermost iterations cannot be left out."""
    constants = " ".join(
        f"%e{n} = arith.constant {end} : index" for n, end in enumerate(ends) if end
    )
    heads = "".join(
        f"scf.for %i{n} = %c0 to {f'%e{n}' if end else '%n'} step %c1 {{\n"
        for n, end in enumerate(ends)
    )
    test = '%ok = arith.cmpi sge, %i0, %c0 : index\n cf.assert %ok, "negative"\n'
    return write(f"{constants} {heads}{test}{'}' * len(ends)}")


def given(n):
    np.save("x.npy", np.zeros((8, 8), np.float32))
    np.save("n.npy", np.int64(n))
    return "--input=x.npy", "--input=n.npy"


def refused(outcome, flag, line, message=""):
    assert outcome.code == 1
    assert re.match(rf"[\w./-]+:{line}:\d+: error: .*{message}.*, and the limit is", outcome.err)
    assert f"note: raise it with {flag}," in outcome.err


@pytest.mark.parametrize("mode", RANKED)
def test_a_loop_is_refused_from_its_trip_count(run, mode):
    refused(run(loops(10**15), *mode), "--max-steps", 5, "1,000,000,000,000,000 iterations")


@pytest.mark.parametrize("mode", RUNS)
def test_so_is_a_nest_of_short_loops(run, mode):
    refused(run(loops(*[10] * 15), *mode), "--max-steps", 5)


@pytest.mark.parametrize("mode", RUNS)
def test_trip_counts_from_the_inputs(run, mode):
    refused(run(loops(None), *given(2**63 - 1), *mode), "--max-steps", 5)
    refused(run(loops(10**7, None), *given(100), *mode), "--max-steps", 5, "at the pace of")


@pytest.mark.parametrize("mode", RUNS[:2])
def test_steps_are_counted_over_all_ranks(run, mode):
    # The function has five ops, and each of 100 iterations has three.
    assert run(loops(100), *mode, "--max-steps=400").code == 0
    refused(run(loops(100), *mode, "--max-steps=400", "--ranks=2"), "--max-steps", 1)
    assert run(loops(100), *mode, "--max-steps=800", "--ranks=2").code == 0


def test_a_tiny_tile_on_a_huge_tensor(run):
    Path("in.mlir").write_text(re.sub(r"<\d+x\d+x", "<65536x65536x", ADD.read_text()))
    refused(run("in.mlir", "--vec-tile=1,8", "--timing-only"), "--max-steps", r"\d+")


def test_a_long_leaf_counts_for_each_task(run):
    text = (EXAMPLES / "matmul.mlir").read_text()
    Path("in.mlir").write_text(text.replace("1024", "8192"))
    refused(run("in.mlir", "--cube-tile=16,16,16", "--timing-only"), "--max-steps", 3, "pace")


def test_many_small_kernels_are_refused_early_with_their_total(run):
    x, w = "tensor<?x64xf16>", "tensor<64x64xf16>"
    body = (f"%v{n + 1} = tile.a_mul_b %v{n}, %w : ({x}, {w}) -> {x}" for n in range(60))
    head = f"func.func @f(%v0: {x}, %w: {w}) -> {x} {{"
    Path("in.mlir").write_text("\n".join([head, *body, f"func.return %v60 : {x} }}"]))
    flags = "in.mlir", "--cube-tile=16,16,16"
    outcome = run(*flags, "--max-steps=5e5")
    refused(outcome, "--max-steps", 1, r"the whole run takes [\d,]+ steps")
    total = int(re.search(r"takes ([\d,]+)", outcome.err)[1].replace(",", ""))
    refused(run(*flags, f"--max-steps={total - 1}"), "--max-steps", 1, f"takes {total:,} steps")
    assert run(*flags, f"--max-steps={total + total // 1000}").code == 0


def test_an_argument_larger_than_global_memory(run):
    Path("in.mlir").write_text(f"func.func @f(%x: memref<{2**50}xf32>) {{ func.return }}")
    assert "of gm on 2201" in run("in.mlir", "--timing-only").err


def counting_to(end):
    return write(f"""%end = arith.constant {end} : index
      %last = scf.while (%i = %c0) : (index) -> index {{
        %more = arith.cmpi ne, %i, %end : index
        scf.condition(%more) %i : index
      }} do {{
      ^bb0(%j: index):
        %next = arith.addi %j, %c1 : index
        scf.yield %next : index
      }}
      %ok = arith.cmpi eq, %last, %end : index
      cf.assert %ok, "early"
    """)


@pytest.mark.parametrize("mode", RANKED)
def test_an_endless_while(run, mode):
    outcome = run(counting_to(-1), *mode, "--max-while-steps=5000")
    refused(outcome, "--max-while-steps", 6, "has not ended after 1,251 iterations")


@pytest.mark.parametrize("mode", RUNS)
def test_a_condition_that_cannot_change(run, mode):
    text = (
        Path(counting_to(5))
        .read_text()
        .replace("arith.cmpi ne, %i, %end : index", "arith.constant true")
    )
    Path("in.mlir").write_text(text)
    assert "in.mlir:6:15: error: this loop is endless" in run("in.mlir", *mode).err


def test_a_while_of_few_iterations_may_take_many_steps(run):
    assert run(counting_to(1000), "--check", "--max-while-steps=1").code == 0


def doubling(depth):
    calls = "func.func private @g{0}(%a: index) {{ {1} {1} func.return }}\n"
    helpers = [calls.format(n, f"func.call @g{n + 1}(%a) : (index) -> ()") for n in range(depth)]
    last = (
        f"func.func private @g{depth}(%a: index) {{ %b = arith.addi %a, %a : index func.return }}"
    )
    return write("func.call @g0(%n) : (index) -> ()", "".join(helpers) + last)


def test_calls_that_double_at_each_level(run, opt):
    refused(run(doubling(40), "--reference"), "--max-steps", 1)
    refused(run(doubling(40)), "--max-ops", 1, "inlining")
    refused(opt(doubling(8), "--inline-calls", "--max-ops=500"), "--max-ops", 1)
    assert opt(doubling(8), "--inline-calls", "--max-ops=1000").code == 0


def test_endless_recursion(run):
    write(f"%y = func.call @f(%x, %n) : ({T}, index) -> {T}")
    refused(run("in.mlir", "--reference"), "--max-nesting", 1, "calls nest too deeply")


def test_nesting(run, opt):
    depth = sys.getrecursionlimit()
    for command in (run, opt):
        refused(command(loops(*[1] * 110)), "--max-nesting", 53)
    assert run("in.mlir", "--max-nesting=120", "--check").code == 0
    assert sys.getrecursionlimit() == depth


def test_file_size(run, opt):
    for command in (run, opt):
        refused(command(ADD, "--max-file-size=100"), "--max-file-size", 1)
        refused(command("/dev/zero", "--max-file-size=1MiB"), "--max-file-size", 1)
    assert opt(ADD, f"--max-file-size={ADD.stat().st_size}").code == 0


def test_short_files_that_stand_for_long_ones(opt):
    write("%w = arith.constant dense<1.0> : tensor<999999x999999xf32>")
    refused(opt("in.mlir"), "--max-file-size", 5)
    write("%w = arith.constant dense<1> : tensor<60000000xi1024>")
    refused(opt("in.mlir"), "--max-file-size", 5)
    later = "".join(f"#l{n} = loc(fused[#l{n + 1}, #l{n + 1}])\n" for n in range(40))
    Path("in.mlir").write_text(f"builtin.module {{}} loc(#l0)\n{later}#l40 = loc(unknown)")
    refused(opt("in.mlir", "--print-debuginfo"), "--max-ops", 22)
    aliases = "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(60))
    Path("in.mlir").write_text(f"#a0 = 1\n{aliases}builtin.module attributes {{a = #a60}} {{}}")
    refused(opt("in.mlir"), "--max-ops", 20)
    aliases = "".join(f"#a{n + 1} = [#a{n}]\n" for n in range(3000))
    Path("in.mlir").write_text(f"#a0 = 1\n{aliases}builtin.module attributes {{a = #a3000}} {{}}")
    refused(opt("in.mlir"), "--max-nesting", 49)
    assert "an integer has from 1" in opt(write("%w = arith.constant 1 : i99999999999")).err


def test_inputs_are_measured_before_they_are_made(run):
    Path("in.mlir").write_text(re.sub(r"<\d+x\d+x", "<65536x65536x", ADD.read_text()))
    refused(run("in.mlir"), "--max-memory", r"\d+", "the inputs would take 32 GiB")


@pytest.mark.parametrize("mode", RUNS[:2])
def test_allocations_add_up(run, mode):
    big = "memref<1024x256xf32>"
    Path("in.mlir").write_text(f"""func.func @f() -> ({big}, {big}) {{
      %a = memref.alloc() : {big}
      %b = memref.alloc() : {big}
      func.return %a, %b : {big}, {big}
    }}""")
    refused(run("in.mlir", *mode, "--max-memory=1500KiB"), "--max-memory", 3, "would take 2 MiB")
    assert run("in.mlir", *mode, "--max-memory=2050KiB").code == 0  # with the record of each


def test_a_small_excess_is_not_rounded_away(run):
    x = "tensor<524289xf32>"
    Path("in.mlir").write_text(f"func.func @f(%x: {x}) -> {x} {{ return %x : {x} }}")
    outcome = run("in.mlir", "--reference", "--max-memory=2MiB")
    refused(outcome, "--max-memory", 1, "would take 2 MiB and 4 B")


def test_memory_that_is_given_back_does_not_count(run):
    write("""%end = arith.constant 10 : index
      scf.for %i = %c0 to %end step %c1 { %a = memref.alloc() : memref<256x256xbf16> }""")
    assert run("in.mlir", "--reference", "--max-memory=512KiB").code == 0


@pytest.mark.parametrize("place", ["root", "leaf"])
def test_the_simulators_record_counts(run, place):
    on_ops, on_loop = ("{subgraph = 0}", "") if place == "root" else ("", "{subgraph = 0}")
    Path("in.mlir").write_text(f"""!gm = memref<200x8xf32> !ub = tensor<1x8xf32, #tile.space<ub>>
    func.func @f(%x: !gm, %y: !gm) {{
      %c0 = arith.constant 0 : index %c1 = arith.constant 1 : index %n = arith.constant 200 : index
      scf.for %i = %c0 to %n step %c1 {{
        %t = tile.copy_in %x[%i, 0] {on_ops} : (!gm) -> !ub
        tile.copy_out %t, %y[%i, 0] {on_ops} : (!ub, !gm) -> ()
      }} {on_loop}
      func.return
    }}""")
    outcome = run("in.mlir", "--max-memory=400KiB")
    refused(outcome, "--max-memory", "[24]", "with the simulator's record of")
    assert run("in.mlir", "--timing-only", "--max-memory=800KiB").code == 0
    assert run("in.mlir", "--timing-only", "--max-memory=800KiB", "--trace=trace.json").code == 1


def test_temporaries_count(run):
    Path("in.mlir").write_text(re.sub(r"<\d+x\d+x\w+", "<512x512xf16", ADD.read_text()))
    outcome = run("in.mlir", "--reference", "--max-memory=2MiB")
    refused(outcome, "--max-memory", 3, "the temporaries of this op")
    assert run("in.mlir", "--reference", "--max-memory=8MiB").code == 0


@pytest.mark.parametrize(("element", "code"), [("f16", 0), ("i8", 1)])
def test_rounding_by_our_own_rules_needs_more(run, element, code):
    x, y = "tensor<256x256xf32>", f"tensor<256x256x{element}>"
    Path("in.mlir").write_text(
        f"func.func @f(%x: {x}) -> {y} {{ %y = tile.cast %x : ({x}) -> {y} return %y : {y} }}"
    )
    assert run("in.mlir", "--reference", "--max-memory=2MiB").code == code


def convolution(size, taps, result, options=""):
    x, w, y = (f"tensor<1x1x{n}x{n}xf32>" for n in (size, taps, result))
    Path("in.mlir").write_text(f"""func.func @f(%x: {x}, %w: {w}) -> {y} {{
      %y = tile.conv2d %x, %w {{{options}}} : ({x}, {w}) -> {y}
      func.return %y : {y}
    }}""")
    return "in.mlir", "--reference"


def test_small_convolutions_that_are_much_work(run):
    refused(run(*convolution(2000, 1000, 1001)), "--max-steps", 1)
    wide = "pads = [50000, 50000, 50000, 50000], strides = [50000, 50000]"
    refused(run(*convolution(1, 1, 3, wide)), "--max-memory", 2, "the temporaries of this op")


@pytest.mark.parametrize(
    "alloc", ["memref.alloc() : memref<4000000xi8>", "memref.alloc(%n) : memref<?xi8>"]
)
def test_an_allocation_takes_steps_by_its_size(run, alloc):
    write(f"%e = arith.constant 9999999 : index scf.for %i = %c0 to %e step %c1 {{ %a = {alloc} }}")
    refused(run("in.mlir", *given(4_000_000), "--reference"), "--max-steps", 5)


def test_a_loop_counts_for_each_rank_before_the_first_runs_it(run):
    refused(run(loops(10**8), "--reference", "--ranks=64"), "--max-steps", 5, "at the pace of")


def test_weights_are_measured_before_they_are_read(run):
    big = "tensor<1024x1024xf32>"
    Path("in.mlir").write_text(f"""func.func @f(%a: {big}, %b: {big})
      attributes {{tile.constants = ["w", "w"], tile.weights = "w.npz"}} {{ func.return }}""")
    with zipfile.ZipFile("w.npz", "w") as archive, archive.open("w.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1024, 1024)}
        np.lib.format.write_array_header_1_0(member, header)  # and no elements
    refused(run("in.mlir", "--max-memory=3MiB"), "--max-memory", 1, "the weight 'w' has 4 MiB")
    refused(run("in.mlir", "--max-memory=5MiB"), "--max-memory", 1, "the inputs would take 8 MiB")
    assert run("in.mlir", "--timing-only").code == 0
    assert "cannot read the weights in 'w.npz'" in run("in.mlir").err


def test_ranks(run):
    assert "3 ranks are asked for, and the limit is 2" in run(ADD, "--ranks=3", "--max-ranks=2").err
    assert "--max-ranks" in run(ADD, "--ranks=1025").err


@pytest.mark.parametrize("flag", ["--max-steps=0", "--max-ops=many", "--max-nesting=1e9"])
def test_a_bad_amount_is_bad_usage(run, opt, flag):
    assert run(ADD, flag).code == opt(ADD, flag).code == 2


def test_limits_from_python():
    module, x = parse(Path(loops(100)).read_text()), np.ones((8, 8), np.float32)
    with tl.limits(steps=100):
        with pytest.raises(tl.CompileError, match=r"tl.limits\(steps="):
            tl.run(module, x, 0)
        with tl.limits(steps=1e3):
            np.testing.assert_array_equal(tl.run(module, x, 0), x)
    np.testing.assert_array_equal(tl.interpret(module, x, 0), x)
    with pytest.raises(TypeError, match="did you mean 'steps'"), tl.limits(step=1):
        pass


def test_the_manual_states_each_default():
    manual = (ROOT / "docs" / "limits.md").read_text()
    for limit in Limit:
        assert f"| `{limit.flag}` | {limit.spelled(limit.default)} |" in manual
