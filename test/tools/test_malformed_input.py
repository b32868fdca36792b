"""One input for each kind of fault that `python -m bad_input` has found, and its message."""

import re
from pathlib import Path

import pytest


def refusal(command, text, *flags):
    Path("f.mlir").write_text(text)
    outcome = command("f.mlir", *flags)
    assert outcome.code == 1
    return outcome.err.splitlines()[0].removeprefix("f.mlir:")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "1:1: error: func.func: the body is empty; end it with func.return"),
        (
            "scf.for %i = %n to %end step %n { %end = arith.addi %i, %i : index }\nfunc.return",
            "2:20: error: %end is defined inside the scf.for that takes it",
        ),
        (
            "scf.for %i = %i to %n step %n {}\nfunc.return",
            "2:14: error: %i is defined inside the scf.for that takes it",
        ),
        (
            'scf.if %c { %c = arith.constant true } else { cf.assert %c, "" }\nfunc.return',
            "2:8: error: %c is defined inside the scf.if that takes it",
        ),
        (
            "%a = arith.addi %n, %a : index\nfunc.return",
            "2:6: error: %a is used before its definition",
        ),
        (
            "%a = arith.addi %n, %b : index\nfunc.return }\nfunc.func @g(%b: f32) { func.return",
            "2:21: error: %b is not defined here",
        ),
    ],
)
def test_a_body_that_xdsl_lets_through(run, opt, body, message):
    text = f"func.func @f(%n: index) {{\n{body} }}"
    assert refusal(run, text) == refusal(opt, text) == message
    assert refusal(opt, f"module {{ {text} }}").endswith(message.partition(" ")[2])


@pytest.mark.parametrize(("name", "type_", "last"), [("cmpi", "i32", 9), ("cmpf", "f32", 15)])
@pytest.mark.parametrize("predicate", [-1, 16])
def test_a_comparison_with_no_meaning(opt, name, type_, last, predicate):
    text = f"""func.func @f(%a: {type_}) {{
%c = "arith.{name}"(%a, %a) <{{predicate = {predicate}}}> : ({type_}, {type_}) -> i1
func.return }}"""
    assert refusal(opt, text) == f"2:6: error: arith.{name}: the predicate must be from 0 to {last}"


@pytest.mark.parametrize("flag", ["--inline-calls", "--partition-subgraphs", "-t=dot"])
def test_no_pass_of_ours_takes_branches(opt, flag):
    text = """func.func @f() { func.call @g() : () -> () func.return }
func.func private @g() { cf.br ^next ^next: func.return }"""
    assert "2:1: error: func.func: a function must be one block" in refusal(opt, text, flag)
    assert opt("f.mlir", "--cse").code == 0


@pytest.mark.parametrize("flag", ["-t=pto-cpp", "-t=pto-manifest", "-t=hivm", "--npu-schedule"])
def test_a_lowered_module_is_checked_again(opt, flag):
    text = """module attributes {npu.stages = ["converted"]} {
func.func @f() { "test.op"() : () -> () func.return } }"""
    assert refusal(opt, text, flag) == "2:18: error: test.op: this op is not supported"


@pytest.mark.parametrize("regions", ["", "({})", "({^a: ^b:})"])
def test_a_module_without_one_body(run, opt, regions):
    text = f'"builtin.module"() {regions} : () -> ()'
    assert refusal(run, text) == refusal(opt, text)
    assert refusal(opt, text).startswith("1:1: error: builtin.module: ")


WHILE = """"scf.while"(%n) ({ ^a(%i: index): "scf.condition"(%c, %i) : (i1, index) -> () },
{ ^b(%j: index): "scf.yield"(%j) : (index) -> () }) : (index) -> index"""
CALL = '"func.call"(%n, %c) <{callee = @f}> : (index, i1) -> () func.return'


@pytest.mark.parametrize(
    ("op", "edits", "message"),
    [
        (WHILE, {"(%n)": "()", "(index) -> index": "() -> index"}, "the operands must have"),
        (WHILE, {"(%n)": "(%c)", "(index) -> index": "(i1) -> index"}, "the operands must have"),
        (WHILE, {"(%c, %i) : (i1, index)": "(%c) : (i1)"}, "after the condition must have"),
        (WHILE, {"(%j) : (index)": "(%c) : (i1)"}, "the yielded values must have types (index)"),
        (WHILE, {"-> index": "-> i1"}, "the results must have types (index), not (i1)"),
        (WHILE, {"scf.condition": "scf.yield"}, "must end with scf.condition and scf.yield"),
        (CALL, {"= @f": "= 3"}, "takes a symbol as its 'callee'"),
        (CALL, {" func.return": ""}, "a terminator must follow"),
    ],
)
def test_what_only_the_generic_form_can_say(opt, op, edits, message):
    text = f"func.func @f(%n: index, %c: i1) {{\n{op}{' func.return' * (op is WHILE)} }}"
    for old, new in edits.items():
        text = text.replace(old, new)
    assert re.match(rf"2:1: error: .*{re.escape(message)}", refusal(opt, text))


def test_an_instruction_in_the_root_of_a_rank(run):
    text = "func.func @f() {\nnpu.barrier <V> func.return }"
    message = "2:1: error: npu.barrier: runs only in a leaf, which a tile.call starts"
    assert refusal(run, text, "--reference", "--ranks=2") == message
