"""The order between tasks. Tasks that an edge orders share one core, and the others take two."""

import numpy as np
import pytest

from support.npu_programs import buffer, flag, kinds, line_at, run
from tilec.simulator.state.hazard import HazardKind as Kind

ANY = "memref<?x?xf32>"
GM = "memref<8x16xf32>"
TYPES = {"%a": GM, "%b": GM, "%c": GM, "%new": GM, "%flat": "memref<16x8xf32>"}


def leaf(name, attributes):
    return f"""
func.func private @{name}(%from: {ANY}, %to: {ANY}, %row: index, %column: index) {{
  {buffer("%t", "4x8xf32", 0)}
  npu.copy copy_in ins(%from[%row, %column] size [4, 8]) outs(%t)
  {flag("MTE2", "MTE3")}
  npu.copy {attributes[0]} ins(%t) outs(%to[%row, %column] size [4, 8]) {attributes[1]}
  func.return
}}"""


def program(*calls):
    constants = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 4, 8))
    body = "\n".join(calls)
    return f"""{leaf("move", ("copy_out", ""))}
{leaf("add", ("copy_out", "{atomic_add}"))}
{leaf("max", ("atomic_rmw", '{mode = "max"}'))}
func.func @main(%a: {GM}, %b: {GM}, %c: {GM}) {{
{constants}
%new = memref.alloc() : {GM}
%flat = tile.reshape %b : ({GM}) -> memref<16x8xf32>
{body}
func.return
}}"""


def call(source, target, row=0, column=0, name="move", clauses=None, after="", token=""):
    window = f"[{row}, {column}] size [4, 8]"
    if clauses is None:
        clauses = f"reads [{source}{window}] writes [{target}{window}]"
    return (
        f"{token and token + ' = '}tile.call @{name}({source}, {target}, %c{row}, %c{column}) "
        f"{clauses} {after and f'after [{after}]'} "
        f": ({TYPES[source]}, {TYPES[target]}, index, index) -> {'!tile.token' if token else '()'}"
    )


FIRST = call("%a", "%b")
LIAR = call("%a", "%b", clauses="reads [%a] writes [%b[4, 0]]", token="%done")
APART = call("%a", "%c")

ORDERS = {
    "read after write": ([FIRST, call("%b", "%c")], True),
    "write after read": ([FIRST, call("%c", "%a")], True),
    "write after write": ([FIRST, call("%c", "%b")], True),
    "two reads": ([FIRST, APART], False),
    "other columns": ([FIRST, call("%b", "%c", column=8)], False),
    "the same bytes through a reshape": ([FIRST, call("%flat", "%c", row=4)], True),
    "other bytes through a reshape": ([call("%a", "%b", row=4), call("%flat", "%c", row=4)], False),
    "no windows mean whole memrefs": ([FIRST, call("%b", "%c", column=8, clauses="")], True),
    "a window is cut at both ends": (
        [FIRST, call("%b", "%c", row=4, clauses="reads [%b[4, -3] size [99, 99]] writes [%c]")],
        False,
    ),
    "atomic stores of one kind": ([call("%a", "%b", name="add")] * 2, False),
    "atomic stores of two kinds": ([call("%a", "%b", name=name) for name in ("add", "max")], True),
    "a token": ([call("%a", "%b", token="%done"), call("%a", "%c", after="%done")], True),
    "a nop after a memref": (
        [FIRST, f"%done = tile.nop %b : ({GM}) -> !tile.token", call("%a", "%c", after="%done")],
        True,
    ),
    "a scalar that a task wrote": (
        [FIRST, f"%s = tile.get_data %b[0, 0] : ({GM}) -> f32", APART],
        True,
    ),
    "a scalar that none wrote": (
        [FIRST, f"%s = tile.get_data %b[7, 0] : ({GM}) -> f32", APART],
        False,
    ),
    "an undeclared write that a token orders": ([LIAR, call("%b", "%c", after="%done")], True),
}


@pytest.mark.parametrize(("calls", "ordered"), ORDERS.values(), ids=ORDERS)
def test_order(calls, ordered):
    simulation = run(program(*calls))
    assert simulation.hazards == []
    assert simulation.report.cores_used["AIV"] == (1 if ordered else 2)


def test_an_undeclared_access_races_with_an_unordered_task():
    text = program(LIAR, call("%b", "%c"))
    (hazard,) = run(text).hazards
    error = hazard.diagnostic
    assert hazard.kind is Kind.TASK_RACE
    assert "bytes 0 to 224 of %b in gm" in error.message
    assert line_at(text, error.position).startswith("npu.copy copy_out")
    assert line_at(text, error.notes[0].position).startswith("npu.copy copy_in")
    assert line_at(text, error.notes[1].position) == LIAR


HAZARDS = {
    "an undeclared read": ([FIRST, call("%b", "%c", clauses="writes [%c]")], [Kind.TASK_RACE]),
    "undeclared and unshared": ([LIAR, call("%b", "%c", column=8)], []),
    "a root read": ([LIAR, f"%s = tile.get_data %b[0, 0] : ({GM}) -> f32"], [Kind.TASK_RACE]),
    "a written allocation": ([call("%a", "%new"), call("%new", "%b")], []),
    "an unwritten part": ([call("%a", "%new"), call("%new", "%b", row=4)], [Kind.UNWRITTEN_READ]),
    "an atomic store reads": ([call("%a", "%new", name="add")], [Kind.UNWRITTEN_READ]),
}


@pytest.mark.parametrize(("calls", "expected"), HAZARDS.values(), ids=HAZARDS)
def test_hazards(calls, expected):
    assert kinds(run(program(*calls))) == expected


def test_atomic_stores_add_up():
    a, b, c = np.arange(3 * 128, dtype=np.float32).reshape(3, 8, 16)
    expected = b.copy()
    expected[:4, :8] += a[:4, :8] + c[:4, :8]
    run(program(call("%a", "%b", name="add"), call("%c", "%b", name="add")), a, b, c)
    np.testing.assert_array_equal(b, expected)


def test_a_task_inherits_nothing_on_chip():
    text = program(FIRST, call("%b", "%c", name="add"))
    load = "npu.copy copy_in ins(%from[%row, %column] size [4, 8]) outs(%t)"
    head, tail = text.split("@add(%from")
    a, b, c = np.ones((3, 8, 16), np.float32)
    simulation = run(f"{head}@add(%from{tail.replace(load, '', 1)}", a, b, c)
    assert kinds(simulation) == [Kind.UNWRITTEN_READ]
    assert np.isnan(c[:4, :8]).all()
