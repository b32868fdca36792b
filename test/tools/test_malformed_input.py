"""One input for each kind of fault that `python -m bad_input` has found, and its message."""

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


@pytest.mark.parametrize("target", ["pto-cpp", "pto-manifest", "hivm"])
def test_a_finished_module_is_checked_before_export(opt, target):
    text = """module attributes {npu.stages = ["synchronised"]} {
func.func @f() { cf.br ^next ^next: func.return } }"""
    assert "2:1: error: func.func: a function must be one block" in refusal(opt, text, "-t", target)
