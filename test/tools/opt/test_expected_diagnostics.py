"""`--verify-diagnostics` enforces the `expected-*` comments of a file that has any."""

from pathlib import Path

import pytest

GOOD = "%y = tile.exp %x : (tensor<4xf32>) -> tensor<4xf32>"
BAD = "%y = tile.exp %x : (tensor<4xf32>) -> tensor<8xf32>"


def function(*lines):
    return "\n".join(["func.func @f(%x: tensor<4xf32>) {", *lines, "func.return", "}\n"])


@pytest.fixture
def verified(opt):
    def verified(*parts):
        Path("in.mlir").write_text("// -----\n".join(parts))
        return opt("in.mlir", "--verify-diagnostics", "--split-input-file", "-o", "out.mlir")

    return verified


@pytest.mark.parametrize(
    "lines",
    [
        [BAD + " // expected-error {{must have shape 4, not 8}}"],
        ["// expected-error@+1 {{must have shape}}", BAD],
        ["// expected-error @+2 {{}}", "", BAD],
        [BAD, "// expected-error @-1 {{shape 4}}"],
        ["// expected-error @below {{must have}}", BAD],
        [BAD, "// expected-error @above {{must have}}"],
        ["// expected-error-re @below {{shape {{[0-9]+}}, not {{8|9}}}}", BAD],
        ["%y = tile.expp %x // expected-error {{unknown op}}"],
    ],
)
def test_an_expected_error_passes(verified, lines):
    assert verified(function(*lines), function(GOOD)) == (0, "", "")
    assert "tile.exp" in Path("out.mlir").read_text()


@pytest.mark.parametrize(
    ("lines", "faults"),
    [
        ([GOOD + " // expected-error {{shape}}"], ['2:56: error: expected error "shape" was not']),
        ([BAD + " // expected-error {{rank}}"], ["unexpected error: tile.exp", '"rank" was not']),
        (["// expected-error {{shape}}", BAD], ["3:6: error: unexpected error", "was not"]),
        ([BAD + " // expected-warning {{shape}}"], ["unexpected error", "expected warning"]),
        ([BAD + " // expected-error {{sh.pe}}"], ["unexpected error", "was not"]),
        ([BAD + " // expected-error {{shape}}", "// expected-note @-1 {{x}}"], ["expected note"]),
        (["// expected-error @below {{shape}}"] * 2 + [BAD], ["3:4: error: expected error"]),
        ([BAD + " // expected-error: shape"], ["this must read as in"]),
        ([BAD + " // expected-error-re {{a {{(}}}}"], ["invalid regular expression"]),
    ],
)
def test_anything_else_fails(verified, lines, faults):
    outcome = verified(function(*lines))
    assert (outcome.code, outcome.err.count(": error: ")) == (1, len(faults))
    assert all(fault in outcome.err for fault in faults)
    assert not Path("out.mlir").exists()


def test_a_part_without_comments_must_have_no_error(verified):
    outcome = verified(function(BAD + " // expected-error {{shape}}"), function(BAD))
    assert outcome.code == 1
    assert outcome.err.startswith("in.mlir:7:6: error: unexpected error: tile.exp")


def test_a_note_at_a_line_must_be_expected_too(verified):
    use = "%z = tile.exp %y : (tensor<4xf32>) -> tensor<4xf32> // expected-error {{%y}}"
    assert "unexpected note: it is defined here" in verified(function(use, GOOD)).err
    assert verified(function(use, GOOD + " // expected-note {{defined here}}")).code == 0


def test_a_file_without_comments_prints_its_errors(verified):
    outcome = verified(function(BAD))
    assert (outcome.code, outcome.out.startswith("in.mlir:2:6: error: tile.exp")) == (0, True)
