"""What the alloc, sync and print ops do besides leaving values alone."""

import numpy as np
import pytest

from support import parse, reference, show
from support.running import compiled, simulated, simulation
from tilec.lowering import npu
from tilec.simulator.state.hazard import HazardKind
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.hardware.units import Pipe

X = np.arange(16, dtype=np.float32).reshape(2, 8)
HEADER = """
    !gm = memref<2x8xf32>
    !ub = tensor<2x8xf32, #tile.space<ub>>
    func.func @f(%x: !gm, %n: index) {
"""


def program(*lines, subgraph=0):
    body = "\n".join(line.replace("}", f", subgraph = {subgraph}}}", 1) for line in lines)
    return HEADER + body.replace("{,", "{") + "\nfunc.return }"


LOAD = "%t = tile.copy_in %x[0, 0] valid [%n, 8] {} : (!gm) -> !ub"
NEGATE = "%r = tile.neg %t {} : (!ub) -> !ub"
STORE = "tile.copy_out %r, %x[0, 0] {} : (!ub, !gm) -> ()"
SET = 'tile.sync_src {src_pipe = "MTE2", dst_pipe = "V", event_id = 0} : () -> ()'
WAIT = SET.replace("sync_src", "sync_dst")


def test_flags_and_barriers_stay_where_they_are_written():
    module = compiled(program(LOAD, SET, WAIT, NEGATE, "tile.bar_all {} : () -> ()", STORE))
    ops = [op for op in module.walk() if isinstance(op, npu.Instruction | npu.SyncOp)]
    own = [
        op.name.removeprefix("npu.")
        for op in ops
        if not isinstance(op, npu.FlagOp) or op.flag == (Pipe.MTE2, Pipe.V, 0)
    ]
    assert own == ["copy", "set_flag", "wait_flag", "vector", "barrier", "copy"]


@pytest.mark.parametrize(("half", "kind"), [(SET, "FLAG_LEFT_SET"), (WAIT, "DEADLOCK")])
def test_half_a_flag_is_a_hazard(half, kind):
    _, run = simulation(compiled(program(LOAD, half, NEGATE, STORE)), X, 2)
    assert [hazard.kind for hazard in run.hazards] == [HazardKind[kind]]
    assert run.hazards[0].diagnostic.position.line == 6


def test_subgraphs_with_a_barrier_in_different_places_share_no_leaf():
    barrier = "tile.bar_v {} : () -> ()"
    first = program(LOAD, barrier, NEGATE, STORE).removesuffix("func.return }")
    second = program(LOAD, NEGATE, barrier, STORE, subgraph=1).removeprefix(HEADER)
    text = first + second.replace("%t", "%u").replace("%r", "%s")
    assert show(compiled(text)).count("func.func private") == 2


def test_a_flag_needs_a_subgraph():
    with pytest.raises(CompileError, match="needs a subgraph id"):
        compiled(HEADER + SET + " func.return }")


def test_half_a_handshake_is_refused():
    line = SET.replace("sync_src {", 'cv_sync_src {src_core = "AIC", dst_core = "AIV", ')
    with pytest.raises(CompileError, match=r"unbalanced: no tile\.cv_sync_dst"):
        compiled(program(line))


def test_an_allocated_tile_is_unwritten():
    _, run = simulation(compiled(program("%r = tile.ub_alloc {} : () -> !ub", STORE)), X, 2)
    assert [hazard.kind for hazard in run.hazards] == [HazardKind.UNWRITTEN_READ]


def test_print_shows_the_valid_part_and_saves_it(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = program(LOAD, NEGATE).replace(
        "func.return",
        """tile.print %r {format = "step {S}: {T}", scalars = [7], filename = "r", subgraph = 0}
             : (!ub) -> ()
           tile.print %x {format = "never", condition = false} : (!gm) -> ()
           func.return""",
    )
    for run, module in ((reference, parse(text)), (simulated, compiled(text))):
        run(module, X, 1)
        assert capsys.readouterr().out == f"step 7: {-X[:1]}\n"
        np.testing.assert_array_equal(np.load("r.npy"), -X[:1])
        (tmp_path / "r.npy").unlink()
