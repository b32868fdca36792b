"""Names in exported code stay readable, never collide, and cannot become code."""

import re

import pytest

from tilec.lowering.export.names import Names

HOSTILE = ["", "int", "while", "TADD", "0day", "__gm__", "a b;c", "*/\n#error", "größe", "名", "_"]


@pytest.mark.parametrize(
    ("hint", "role", "name"),
    [
        ("x", "ub", "x_ub"),
        ("x", "", "x_0"),
        (None, "ptr", "v_ptr"),
        ("Row.Max", "gm", "row_max_gm"),
        ("3rd", "", "rd_0"),
        ("__a__b__", "l1", "a_b_l1"),
        ("y" * 100, "ub", "y" * 48 + "_ub"),
    ],
)
def test_a_value_keeps_its_hint(hint, role, name):
    assert Names().of_value(hint, role) == name


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("f_leaf12", "f_leaf12"),
        ("main", "main_leaf"),
        ("MyNet.fc", "MyNet_fc_leaf"),
        ("?", "kernel_leaf"),
    ],
)
def test_a_kernel_ends_in_leaf(given, name):
    assert Names().of_kernel(given) == name


def test_a_repeated_name_is_numbered():
    names = Names()
    assert [names.of_value("x", "ub") for _ in range(3)] == ["x_ub", "x_ub_0", "x_ub_1"]
    assert [names.of_kernel(x) for x in ("a.b", "a-b")] == ["a_b_leaf", "a_b_leaf_0"]


def test_a_hint_cannot_take_a_name_that_was_made():
    names = Names()
    asked = [("x", "ub"), ("x", "ub"), ("x_ub", ""), ("x", ""), ("X", ""), ("x_ub_0", "")] * 2
    assert len({names.of_value(*x) for x in asked}) == len(asked)


@pytest.mark.parametrize("hint", HOSTILE)
def test_no_name_is_a_keyword_a_macro_or_reserved(hint):
    """C++ reserves a leading underscore and a double one. No keyword or macro has these endings."""
    names = Names()
    assert re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*_0", names.of_value(hint))
    assert re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*_leaf", names.of_kernel(hint))
