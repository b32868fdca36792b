"""Updates in place, and results that overwrite arguments."""

import numpy as np
import pytest

import tilec.frontend as tl
from support import parse
from tilec.tools.opt import tile_opt

TYPES = """
!x = tensor<256x64xf32>
!row = tensor<1x64xf32>
"""
WHOLE, ROW = 256 * 64 * 4, 64 * 4
X = np.arange(256 * 64, dtype=np.float32).reshape(256, 64)
Y, NEW = -X[::-1].copy(), np.full((1, 64), 0.5, np.float32)
PUT = "%u = tile.assemble_ssa %new, %x[7, 0] : (!row, !x) -> !x"


def function(body, results, overwrites):
    names, types = (", ".join(column) for column in zip(*map(str.split, results.split(","))))
    return parse(f"""{TYPES}
        func.func @f(%x: !x, %y: !x, %new: !row) -> ({types})
            attributes {{tile.overwrites = array<i64: {overwrites}>}} {{
          {body}
          func.return {names} : {types}
        }}""")


def with_row(x, row, new):
    x = x.copy()
    x[row] = new
    return x


U = with_row(X, 7, NEW)
CASES = {
    "a row": (PUT, "%u !x", "0", [U], ROW),
    "an argument that is not given up": (PUT, "%u !x", "-1", [U], WHOLE + ROW),
    "another argument is given up": (PUT, "%u !x", "1", [U], WHOLE + ROW),
    "read afterwards": (
        f"{PUT}\n%s = tile.add %u, %y : (!x, !x) -> !x",
        "%s !x, %u !x",
        "-1, 0",
        [U + Y, U],
        WHOLE + ROW,
    ),
    "the old row is returned": (
        f"%old = tile.view %x[7, 0] : (!x) -> !row\n{PUT}",
        "%old !row, %u !x",
        "-1, 0",
        [X[7:8], U],
        3 * ROW,
    ),
    "all the old value is returned": (PUT, "%x !x, %u !x", "-1, 0", [X, U], WHOLE + ROW),
    "the old value stays": (PUT, "%x !x, %u !x", "0, -1", [X, U], WHOLE + ROW),
    "from its own row": (
        """%old = tile.view %x[7, 0] : (!x) -> !row
        %sum = tile.add %old, %new : (!row, !row) -> !row
        %u = tile.assemble_ssa %sum, %x[7, 0] : (!row, !x) -> !x""",
        "%u !x",
        "0",
        [with_row(X, 7, X[7] + NEW)],
        2 * ROW,
    ),
    "shifted by a row": (
        """%rest = tile.view %x[0, 0] : (!x) -> tensor<255x64xf32>
        %u = tile.assemble_ssa %rest, %x[1, 0] : (tensor<255x64xf32>, !x) -> !x""",
        "%u !x",
        "0",
        [with_row(X, slice(1, None), X[:-1])],
        2 * WHOLE,
    ),
    "elementwise": ("%u = tile.add %x, %y : (!x, !x) -> !x", "%u !x", "0", [X + Y], WHOLE),
    "transposed": (
        """%t = tile.transpose_vnchwconv %x : (!x) -> tensor<64x256xf32>
        %u = tile.reshape %t : (tensor<64x256xf32>) -> !x""",
        "%u !x",
        "0",
        [X.T.reshape(X.shape)],
        2 * WHOLE,
    ),
    "swapped": ("", "%y !x, %x !x", "0, 1", [Y, X], 3 * WHOLE),
    "carried by a loop": (
        """%c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c3 = arith.constant 3 : index
        %u = scf.for %i = %c0 to %c3 step %c1 iter_args(%state = %x) -> (!x) {
          %next = tile.assemble_ssa %new, %state[%i, 0] : (!row, !x) -> !x
          scf.yield %next : !x
        }""",
        "%u !x",
        "0",
        [with_row(X, slice(3), NEW)],
        3 * ROW,
    ),
    "anew in each iteration": (
        """%c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c2 = arith.constant 2 : index
        %u = scf.for %i = %c0 to %c2 step %c1 iter_args(%state = %y) -> (!x) {
          %next = tile.assemble_ssa %new, %x[%i, 0] : (!row, !x) -> !x
          scf.yield %next : !x
        }""",
        "%u !x",
        "0",
        [with_row(X, 1, NEW)],
        6 * WHOLE + 2 * ROW,
    ),
}


@pytest.mark.parametrize(
    ("body", "results", "overwrites", "due", "most"), CASES.values(), ids=CASES
)
def test_only_what_changes_is_written(body, results, overwrites, due, most):
    executable = tl.compile(function(body, results, overwrites))
    inputs = X.copy(), Y.copy(), NEW
    outputs, profile = executable.simulate(*inputs)
    assert len(outputs) == len(due)
    for output, expected in zip([*outputs, *inputs], [*due, X, Y]):
        np.testing.assert_array_equal(output, expected)
    assert profile.gm_write_bytes <= most


def test_the_compiled_function_returns_the_argument_and_runs_as_a_file():
    module = tl.compile(function(PUT, "%u !x", "0")).module
    (entry,) = (op for op in module.ops if op.sym_name.data == "f")
    assert tuple(entry.get_return_op().operands) == entry.args[:1]
    x = X.copy()
    for run in tl.run, tl.interpret:
        np.testing.assert_array_equal(run(parse(str(module)), x, Y, NEW), U)
        np.testing.assert_array_equal(x, X)


def test_every_pass_can_be_validated(tmp_path):
    (path := tmp_path / "f.mlir").write_text(str(function(PUT, "%u !x", "0")))
    assert not tile_opt.main([str(path), "-p", "tile-compile", "--validate-passes"])


def test_one_array_may_be_passed_twice():
    body = f"{PUT}\n%s = tile.sub %u, %y : (!x, !x) -> !x"
    difference, _ = tl.run(function(body, "%s !x, %u !x", "-1, 0"), x := X.copy(), x, NEW)
    np.testing.assert_array_equal(difference, U - X)


@pytest.mark.parametrize(
    ("results", "overwrites", "message"),
    [
        ("%x !x", "0, 1", "must be an array with an argument's number, or -1, per result"),
        ("%x !x", "3", "result 0 cannot overwrite argument 3: there is none"),
        ("%x !x", "-2", "there is none"),
        ("%x !x", "2", "tensor<256x64xf32> is not tensor<1x64xf32>"),
        ("%x !x, %y !x", "0, 0", "another result does"),
    ],
)
def test_a_wrong_pairing_is_refused(results, overwrites, message):
    with pytest.raises(tl.CompileError, match=message):
        function("", results, overwrites)


def test_consecutive_indices_share_a_store():
    executable = tl.compile(
        parse(f"""{TYPES}
        func.func @f(%x: !x, %y: !x, %at: tensor<256xi64>) -> !x
            attributes {{tile.overwrites = array<i64: 0>}} {{
          %u = tile.index_put %x, %y, %at : (!x, !x, tensor<256xi64>) -> !x
          func.return %u : !x
        }}""")
    )
    cycles = []
    for at in np.r_[100:256, 50:150], np.arange(256)[::-1]:
        (u,), profile = executable.simulate(X, Y, at)
        due = X.copy()
        for row, new in zip(at, Y):
            due[row] = new
        np.testing.assert_array_equal(u, due)
        cycles.append(profile.cycles)
    assert 2 * cycles[0] < cycles[1]
    with pytest.raises(tl.CompileError, match="out of bounds"):
        executable(X, Y, np.arange(1, 257))
