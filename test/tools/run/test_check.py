"""`--check`, `--check-against` and `check_pass` pass right programs, and only on evidence."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest

import tilec.frontend as tl
from support import EXAMPLES
from tilec.transforms import CompileError, WrongPassError, check_pass, rewrite


def program(arguments, result, *lines, attributes=""):
    listed = ", ".join(f"%{name}: {type_}" for name, type_ in arguments.items())
    body = "\n".join(lines)
    return f"""!f = tensor<16x64xf32>
    !i = tensor<16x64xi32>
    func.func @f({listed}) -> {result} {attributes} {{
      {body}
      func.return %r : {result}
    }}"""


def chain(*ops):
    """Each op takes the result of the last as `%_`."""
    names = ["x", *(f"t{n}" for n in range(len(ops) - 1)), "r"]
    lines = (
        f"%{new} = tile.{op.replace('%_', '%' + old)} : ({', '.join(['!f'] * op.count('%'))}) -> !f"
        for op, old, new in zip(ops, names, names[1:])
    )
    return program({"x": "!f", "y": "!f"}, "!f", *lines)


def lookup(length, change="adds %i {scalar = 0}"):
    table = f"tensor<{length}xf32>"
    return program(
        {"t": table, "i": "!i"},
        "!f",
        f"%j = tile.{change} : (!i) -> !i",
        f"%r = tile.gather_from_ub %t, %j : ({table}, !i) -> !f",
    )


def head(length="%n"):
    """The first rows of `%x`, and nothing in the others."""
    return f"""!gm = memref<16x64xi32>
    !ub = tensor<16x64xi32, #tile.space<ub>>
    func.func @f(%x: !gm, %n: index) -> !gm {{
      %c4 = arith.constant 4 : index
      %few = arith.minsi %n, %c4 : index
      %r = memref.alloc() : !gm
      %t = tile.copy_in %x[0, 0] valid [{length}, 64] {{subgraph = 0}} : (!gm) -> !ub
      tile.copy_out %t, %r[0, 0] {{subgraph = 0}} : (!ub, !gm) -> ()
      func.return %r : !gm
    }}"""


NEVER_FINITE = chain("abs %_", "adds %_ {scalar = 1.0}", "neg %_", "sqrt %_")
MATMUL = """!a = tensor<32x256xf16>
!b = tensor<256x32xf16>
func.func @f(%a: !a, %b: !b) -> tensor<32x32xf32> {
  %r = tile.a_mul_b %a, %b : (!a, !b) -> tensor<32x32xf32>
  func.return %r : tensor<32x32xf32>
}"""


@pytest.fixture
def check(run):
    def call(text, *flags, against=None):
        Path("p.mlir").write_text(text)
        if against is not None:
            Path("other.mlir").write_text(against)
        mode = ["--check"] if against is None else ["--check-against", "other.mlir"]
        return run("p.mlir", *mode, "--json", "report.json", *flags)

    return call


@pytest.fixture
def compiled(opt):
    def call(text, pipeline="tile-compile"):
        Path("source.mlir").write_text(text)
        return opt("source.mlir", "-p", pipeline).out

    return call


def report():
    return json.loads(Path("report.json").read_text())


@pytest.mark.parametrize(
    "ops",
    [
        ["ln %_"],
        ["acosh %_"],
        ["subs %_ {scalar = 10.0}", "ln %_"],
        ["neg %_", "sqrt %_"],
        ["muls %_ {scalar = 1000.0}", "exp %_"],
        ["muls %_ {scalar = 50.0}", "asin %_", "ln %_"],
        ["adds %y {scalar = -9.0}", "mul %x, %_", "ln %_"],
    ],
)
def test_inputs_are_found_that_give_finite_values_at_every_level(check, compiled, ops):
    outputs = []
    for text in (chain(*ops), compiled(chain(*ops))):
        assert check(text, "--output", "r.npy").code == 0
        outputs.append(np.load("r.npy"))
    assert np.isfinite(outputs[0]).all()
    np.testing.assert_array_equal(*outputs)


def test_arguments_may_need_different_domains(check):
    text = program(
        {"x": "!f", "y": "!f"},
        "!f",
        "%a = tile.acosh %x : (!f) -> !f",
        "%b = tile.asin %y : (!f) -> !f",
        "%p = tile.add %a, %b : (!f, !f) -> !f",
        "%s = tile.rowsum_single %p : (!f) -> tensor<16x1xf32>",
        "%r = tile.expand %s : (tensor<16x1xf32>) -> !f",
    )
    assert check(text, "--output", "r.npy").code == 0
    assert np.isfinite(np.load("r.npy")).all()


def test_a_fault_behind_nans_shows_and_so_does_one_on_negative_inputs(check):
    assert check(chain("acosh %_", "neg %_"), against=chain("acosh %_")).code == 3
    right, wrong = (chain("ln %x", "mul %_, %y", last) for last in ("relu %_", "relu %y"))
    assert check(wrong, against=right).code == 3
    assert check(chain("abs %_", "ln %_"), against=chain("ln %_")).code == 3


def test_an_integer_made_of_nans_is_no_evidence(check):
    def argmax(op):
        return program(
            {"x": "!f"},
            "tensor<16x1xi32>",
            f"%l = tile.ln %x : (!f) -> !f\n%m = tile.{op} %l : (!f) -> !f",
            "%r = tile.rowargmax_single %m : (!f) -> tensor<16x1xi32>",
        )

    assert check(argmax("exp"), against=argmax("neg")).code == 3


@pytest.mark.parametrize("given", [[], ["--input", "x.npy", "--input", "x.npy"]])
def test_nothing_but_nans_is_no_match(check, given):
    np.save("x.npy", np.ones((16, 64), np.float32))
    outcome = check(NEVER_FINITE, *given)
    assert (outcome.code, outcome.out, Path("report.json").exists()) == (1, "", False)
    assert re.search(r"p.mlir:3.*prove nothing: result 0.*1,024 NaN(.|\n)*--input", outcome.err)


def test_infinities_may_be_the_right_answer(check):
    assert check(chain("sign %_", "relu %_", "subs %_ {scalar = 0.0}", "ln %_")).code == 0
    np.save("x.npy", np.zeros((16, 64), np.float32))
    outcome = check(chain("ln %_"), "--input", "x.npy", "--input", "x.npy")
    assert (outcome.code, "1,024 infinite of 1,024" in outcome.out) == (0, True)
    assert check(chain("adds %_ {scalar = 1000.0}", "exp %_")).code == 1


def test_a_check_leaves_inputs_that_give_finite_values_as_they_are(check, run):
    check(lookup(100), "--output", "checked.npy")
    run("p.mlir", "--output", "plain.npy")
    np.testing.assert_array_equal(np.load("checked.npy"), np.load("plain.npy"))


@pytest.mark.parametrize("length", [3, 100, 4097])
def test_indices_reach_the_end_of_their_table(check, length):
    assert check(lookup(length)).code == 0
    assert any(f"integers 0 to {length - 1:,}" in x for x in report()["compared"]["inputs"])
    assert (
        check(lookup(length, f"mins %i {{scalar = {length - 2}}}"), against=lookup(length)).code
        == 3
    )


def test_an_index_into_a_table_of_one(check):
    assert check(lookup(1)).code == 0


@pytest.mark.parametrize("wrong", ["maxs %x {scalar = 0}", "mins %x {scalar = 1000000}"])
def test_integer_data_covers_its_type(check, wrong):
    def of(op):
        return program({"x": "!i"}, "!i", f"%r = tile.{op} : (!i) -> !i")

    assert check(of(wrong), against=of("adds %x {scalar = 0}")).code == 3


@pytest.mark.parametrize("lengths", [(), (4, 1)])
def test_a_length_that_only_makes_a_mask_falls_inside_its_row(check, lengths):
    def masking(change):
        def masked(x, n):
            return np.where(np.arange(128, dtype=np.int32) < change(n), x, 0)

        return str(tl.jit(masked).lower(np.ones((4, 128), np.float32), np.ones(lengths, np.int32)))

    right = masking(lambda n: n)
    assert check(right).code == 0
    assert (
        check(masking(lambda n: np.where(n > 127, n, np.minimum(n, 16))), against=right).code == 3
    )


@pytest.mark.parametrize(
    "ops",
    [["subs %_ {scalar = 10.0}", "relu %_"], ["adds %_ {scalar = 10.0}", "neg %_", "relu %_"]],
)
def test_floats_cross_a_threshold_that_hides_them(check, ops):
    assert check(chain(*ops, "neg %_"), against=chain(*ops)).code == 3


def test_a_divisor_is_never_zero(check):
    text = program({"x": "!i", "y": "!i"}, "!i", "%r = tile.floordiv %x, %y : (!i, !i) -> !i")
    assert check(text).code == 0
    assert any("without 0" in x for x in report()["compared"]["inputs"])


def test_a_length_fills_its_buffer(check):
    assert check(head()).code == 0
    assert check(head("%few"), against=head()).code == 3


def test_the_bounds_of_ragged_rows_ascend(check):
    def ragged(op):
        return f"""!gm = memref<40x64xf32>
        !ub = tensor<40x64xf32, #tile.space<ub>>
        func.func @f(%x: !gm, %bounds: memref<9xi32>, %y: !gm) {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c8 = arith.constant 8 : index
          scf.for %k = %c0 to %c8 step %c1 {{
            %next = arith.addi %k, %c1 : index
            %start = tile.get_data %bounds[%k] : (memref<9xi32>) -> index
            %end = tile.get_data %bounds[%next] : (memref<9xi32>) -> index
            %n = arith.subi %end, %start : index
            %t = tile.copy_in %x[%start, 0] valid [%n, 64] {{subgraph = 0}} : (!gm) -> !ub
            %u = tile.{op} %t {{subgraph = 0}} : (!ub) -> !ub
            tile.copy_out %u, %y[%start, 0] {{subgraph = 0}} : (!ub, !gm) -> ()
          }}
          func.return
        }}"""

    assert check(ragged("neg")).code == 0
    assert any("0 to 40 in order" in x for x in report()["compared"]["inputs"])
    assert check(ragged("abs"), against=ragged("neg")).code == 3


def test_inputs_are_found_on_which_a_loop_ends(check):
    text = program(
        {"step": "index"},
        "index",
        "%c0 = arith.constant 0 : index\n%c9 = arith.constant 9 : index",
        "%c1 = arith.constant 1 : index\n%half = arith.shrsi %step, %c1 : index",
        "%r = scf.while (%a = %c0) : (index) -> index {",
        "%more = arith.cmpi slt, %a, %c9 : index\nscf.condition(%more) %a : index } do {",
        "^bb0(%b: index):\n%c = arith.addi %b, %half : index\nscf.yield %c : index }",
    )
    assert check(text, "--max-while-steps=100").code == 0


def test_a_trip_count_stays_affordable(check):
    text = program(
        {"x": "!f", "n": "index"},
        "!f",
        "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index",
        "%r = scf.for %k = %c0 to %n step %c1 iter_args(%a = %x) -> (!f) {",
        "%b = tile.adds %a {scalar = 1.0} : (!f) -> !f\nscf.yield %b : !f }",
    )
    assert check(text).code == 0
    counts = re.findall(r"the integer ([\d,]+)", " ".join(report()["compared"]["inputs"]))
    assert 7 < max(int(x.replace(",", "")) for x in counts) < 10_000


@pytest.mark.parametrize("mode", [[], ["--check"]])
def test_the_summary_counts_nans_and_unwritten_elements(run, mode):
    x = np.ones((16, 64), np.float32)
    x[0, :3], x[1, :2] = np.nan, np.inf
    np.save("n.npy", 5)
    for element, given, counts in [
        ("i32", np.full((16, 64), -1), "704 unwritten"),
        ("f32", x, "3 NaN, 2 infinite, 704 unwritten"),
    ]:
        np.save("x.npy", given)
        Path("p.mlir").write_text(head().replace("i32", element))
        outcome = run("p.mlir", "--input=x.npy", "--input=n.npy", "--json=report.json", *mode)
        assert f"result 0: {counts} of 1,024" in outcome.out
        assert report()["outputs"][0]["unwritten"] == 11 * 64


def test_an_integer_result_that_nothing_wrote_is_no_match(check):
    outcome = check(head("0"))
    assert (outcome.code, "1,024 unwritten" in outcome.err) == (1, True)


def test_a_compiled_file_says_that_it_was_compared_with_itself(check, compiled):
    whole = compiled(MATMUL, "tile-compile{cube-tile=32,32,128}")
    half = MATMUL.replace(
        "%r = tile.a_mul_b %a, %b : (!a, !b)",
        """%p = tile.view %a[0, 0] : (!a) -> tensor<32x128xf16>
        %q = tile.view %b[0, 0] : (!b) -> tensor<128x32xf16>
        %r = tile.a_mul_b %p, %q : (tensor<32x128xf16>, tensor<128x32xf16>)""",
    )
    half = compiled(half)
    outcome = check(half)
    assert (outcome.code, report()["compared"]["with"]) == (0, "same instructions")
    assert "--check-against" in outcome.out
    assert "the reference" not in outcome.out

    assert "--check-against" in check(compiled(MATMUL, "expand-to-tiles")).out

    assert check(half, against=MATMUL).code == 3
    assert (report()["matches"], report()["compared"]["file"]) == (False, "other.mlir")
    assert check(whole, against=MATMUL).code == 0
    assert check(MATMUL, against=whole).code == 0


def test_ranks_are_compared_with_their_source(check, compiled):
    source = (EXAMPLES / "all_reduce.mlir").read_text()
    assert check(compiled(source), "--ranks", 4, against=source).code == 0
    assert {x["unwritten"] + x["kept"] for x in report()["outputs"]} == {0}


def test_a_pypto_dump_is_compared_with_mlir_either_way(run):
    packed = Path(__file__).parents[2] / "frontend/pypto/data" / "ragged_loop.program.json.gz"
    Path("dump.json").write_bytes(gzip.decompress(packed.read_bytes()))
    for op, code in (("add", 0), ("sub", 3)):
        text = chain(f"{op} %x, %y").replace("16x64", "40x32")
        Path("p.mlir").write_text(text)
        assert run("-f", "pypto", "dump.json", "--check-against", "p.mlir").code == code
        assert run("p.mlir", "--check-against", "dump.json").code == code


@pytest.mark.parametrize("flags", [["p.mlir", "--reference"], ["p.mlir", "--timing-only"], ["-"]])
def test_what_does_not_go_with_another_program(run, flags):
    assert run(*flags, "--check-against", "-").code == 2


def test_no_output_replaces_the_other_program(check):
    text = chain("neg %_")
    assert check(text, "--output", "other.mlir", against=text).code != 0
    assert Path("other.mlir").read_text() == text


def test_each_program_has_its_own_constants_and_lends_them(check):
    def scaled(factor):
        value = f"attributes {{tile.constants = [dense<{factor}> : tensor<16x64xf32>]}}"
        line = "%r = tile.mul %x, %w : (!f, !f) -> !f"
        return program({"x": "!f", "w": "!f"}, "!f", line, attributes=value if factor else "")

    doubled = program({"x": "!f"}, "!f", "%r = tile.add %x, %x : (!f, !f) -> !f")
    assert check(scaled(2.0), against=scaled(3.0)).code == 3
    assert check(scaled(2.0), against=doubled).code == 0
    assert check(scaled(2.0), against=scaled(None)).code == 0
    assert check(scaled(None), against=scaled(2.0)).code == 0


def test_a_static_shape_settles_the_other_programs_dynamic_one(check):
    static = chain("exp %_")
    dynamic = static.replace("16x64xf32", "?x64xf32")
    assert check(static, against=dynamic).code == check(dynamic, against=static).code == 0


def test_a_store_that_only_one_program_makes_is_a_mismatch(check):
    store = "tile.copy_out %t, %x[8, 0] {subgraph = 0} : (!ub, !gm) -> ()\nfunc.return"
    reads, writes = head("8"), head("8").replace("func.return", store)
    assert check(reads, against=writes).code == check(writes, against=reads).code == 3


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (
            chain("neg %_").replace("f32", "f16"),
            "argument 0 (%x) is 16x64 of f32 here, and 16x64 of f16",
        ),
        (chain("neg %_").replace("16x", "8x"), "is 16x64 of f32 here, and 8x64 of f32 there"),
        (chain("neg %_").replace(", %y: !f", ""), "number of arguments is 2 here, and 1 there"),
        ("func.func", "other.mlir:1:"),
    ],
)
def test_programs_that_cannot_be_compared(check, other, message):
    outcome = check(chain("neg %_"), against=other)
    assert (outcome.code, message in outcome.err) == (1, True), outcome.err


def test_check_pass_uses_the_same_inputs():
    drop_neg, drop_mins = (rewrite(name)(lambda op, b: op.inputs[0]) for name in ("neg", "mins"))
    with pytest.raises(CompileError, match="prove nothing"):
        check_pass(drop_mins, NEVER_FINITE)
    with pytest.raises(WrongPassError):
        check_pass(drop_neg, chain("adds %_ {scalar = -1.0}", "ln %_", "neg %_"))
    with pytest.raises(WrongPassError):
        check_pass(drop_mins, lookup(1000, "mins %i {scalar = 998}"))
