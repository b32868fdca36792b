"""Mixed leaves that are written by hand: values, hazards and hand-calculated cycles on 3510."""

import numpy as np
import pytest

from support import parse
from support.npu_programs import buffer, flag, kinds, line_at, one_task, run, with_types
from tilec.simulator.state.hazard import HazardKind
from tilec.tile_dialect.chips import CHIP_2201, CHIP_3510
from tilec.tile_dialect.diagnostics import CompileError

XY = {"%x": "memref<16x64xf32>", "%y": "memref<32x64xf32>"}
SHARED = [
    buffer("%u", "16x64xf32", 0),
    buffer("%v", "16x64xf32", 0).replace("{", "{sub_block = 1, "),
    buffer("%t", "16x64xf32", 0, "l1"),
]
LOAD = "npu.copy copy_in ins(%x) outs(%t)\n" + flag("MTE2", "MTE1")
SEND = "npu.copy l1_copy_ub ins(%t) outs(%u)"
STORE = "npu.copy copy_out ins(%u) outs(%y size [16, 64])"
READY = "<AIC, MTE1, AIV0, MTE3, 0>"
SET, WAIT = f"npu.set_cross_flag {READY}", f"npu.wait_cross_flag {READY}"


def task(**programs):
    cores = (
        f"npu.core <{unit}> {{\n" + "\n".join(x) + "\nnpu.end\n}" for unit, x in programs.items()
    )
    return one_task(XY, *SHARED, *cores)


def mixed(**programs):
    return run(task(**programs), chip=CHIP_3510)


def test_a_flag_takes_the_chips_delay():
    done = mixed(AIC=[LOAD, SEND, SET], AIV0=[WAIT, STORE])
    assert done.hazards == []
    load, send, store = 4096 / 100 + 600, 30 + 4096 / 128, 4096 / 42 + 200
    # One cycle to issue the load, and one for each set and wait.
    assert done.report.cycles == np.ceil(1650 + 1320 + 1 + load + 2 + send + 2 + 100 + store)
    assert done.report.tasks == 1


def test_each_vector_core_has_its_own_ub():
    def fill(name, value, row):
        store = f"npu.copy copy_out ins({name}) outs(%y[{row}, 0] size [16, 64])"
        return [f"npu.vector vec_dup outs({name}) {{scalar = {value}}}"], [flag("V", "MTE3"), store]

    (first, upper), (second, lower) = fill("%u", 2.0, 0), fill("%v", 3.0, 16)
    # The first core stores only after the second has filled the same address.
    hop = "<AIV1, V, AIC, MTE3, 0>", "<AIC, MTE3, AIV0, V, 0>"
    text = task(
        AIV0=[*first, f"npu.wait_cross_flag {hop[1]}", *upper],
        AIV1=[*second, f"npu.set_cross_flag {hop[0]}", *lower],
        AIC=[f"npu.wait_cross_flag {hop[0]}", f"npu.set_cross_flag {hop[1]}"],
    )
    y = np.zeros((32, 64), np.float32)
    assert run(text, y[:16].copy(), y, chip=CHIP_3510).hazards == []
    np.testing.assert_array_equal(y[:, 0], [2] * 16 + [3] * 16)


def test_a_race_between_cores_names_both_lines():
    text = task(AIC=[LOAD, SEND], AIV0=[STORE])
    (race,) = run(text, chip=CHIP_3510).hazards
    shown = race.diagnostic.render()
    assert "AIV0's ub: copy_out on MTE3 of AIV0 reads them, and l1_copy_ub on MTE1 of AIC" in shown
    assert "npu.wait_cross_flag <AIC, MTE1, AIV0, MTE3, id>" in shown
    assert line_at(text, race.diagnostic.position) == STORE
    assert line_at(text, race.diagnostic.notes[0].position) == SEND


BACK = "<AIV0, MTE3, AIC, MTE1, 1>"
OTHER_PIPE = SET.replace("MTE1", "FIX")
FILL = "npu.vector vec_dup outs(%u) {scalar = 1.0}", flag("V", "MTE3"), STORE


@pytest.mark.parametrize(
    ("programs", "expected"),
    [
        # A wait holds only the pipe that it names.
        ({"AIC": [LOAD, SEND, SET], "AIV0": [WAIT, "npu.vector abs ins(%u) outs(%u)"]}, "race"),
        ({"AIC": [LOAD, SEND, SET], "AIV0": [WAIT.replace("MTE3", "S"), STORE]}, None),
        ({"AIV0": FILL, "AIV1": [line.replace("%u", "%v") for line in FILL]}, "race"),
        ({"AIC": [SET]}, "flag left set"),
        ({"AIV0": [WAIT]}, "deadlock"),
        (
            {
                "AIC": [f"npu.wait_cross_flag {BACK}", SET],
                "AIV0": [WAIT, f"npu.set_cross_flag {BACK}"],
            },
            "deadlock",
        ),
        (
            {
                "AIC": [f"npu.wait_cross_flag {BACK}", OTHER_PIPE],
                "AIV0": [WAIT, f"npu.set_cross_flag {BACK}"],
            },
            None,
        ),
        ({"AIC": [SET] * 15, "AIV0": [WAIT] * 15}, None),
        ({"AIC": [SET] * 16, "AIV0": [WAIT] * 16}, "flag set too often"),
        (
            {
                "AIC": [*[SET] * 15, f"npu.wait_cross_flag {BACK}", SET],
                "AIV0": [WAIT, f"npu.set_cross_flag {BACK}", *[WAIT] * 15],
            },
            None,
        ),
        ({"AIC": [SET, OTHER_PIPE], "AIV0": [WAIT, WAIT]}, "race"),
        ({"AIC": [flag("V", "MTE3")]}, "missing pipe"),
        # Both waits for the inner flag are issued, though their pipe is held.
        ({"AIV0": [WAIT, flag("V", "MTE3"), flag("V", "MTE3")], "AIC": [SET]}, None),
    ],
)
def test_hazards(programs, expected):
    assert kinds(mixed(**programs))[:1] == ([HazardKind(expected)] if expected else [])


@pytest.mark.parametrize(
    ("programs", "message"),
    [
        ({"AIV1": [STORE]}, "%u is on AIV0, and must be on AIV1"),
        ({"AIC": [STORE]}, "needs an AIV, and stands in the program of AIC"),
        ({"AIV0": [SET]}, "belongs in the program of AIC"),
        ({"AIC": [SET.replace("0>", "11>")]}, "ids run from 0 to 10"),
        ({"AIC": [SET.replace("MTE1", "S")]}, "scalar unit cannot signal"),
        ({"AIV1": [SET.replace("AIC, MTE1", "AIV1, V")]}, "not two cores of one kind"),
        ({"AIV2": []}, "'unit' must be one of"),
        (
            {"AIV0": ["%e = tile.get_data %y[0, 0] : (memref<32x64xf32>) -> f32", *FILL]},
            "task writes",
        ),
    ],
)
def test_refusals(programs, message):
    with pytest.raises(CompileError, match=message):
        mixed(**programs)


def test_where_programs_may_stand():
    with pytest.raises(CompileError, match="two programs for AIV0"):
        parse(task(AIV0=[], AIV1=[]).replace("AIV1", "AIV0"))
    with pytest.raises(CompileError, match="only buffers and programs"):
        parse(with_types(task(AIV0=[]).replace("npu.core", f"{STORE}\nnpu.core")))
    with pytest.raises(CompileError, match=r"only in an npu\.core"):
        run(one_task(XY, SET), chip=CHIP_3510)


def both(kind, event=0):
    """The cube core's one instruction for its two vector cores, on 2201."""
    if kind == "set":
        return [f"npu.set_cross_flag <AIC, FIX, AIV{n}, S, {event}>" for n in (0, 1)]
    return [f"npu.wait_cross_flag <AIV{n}, MTE3, AIC, S, {event}>" for n in (0, 1)]


def test_on_2201_a_cube_core_addresses_both_vector_cores_and_a_wait_holds_the_scalar_unit():
    waits = {f"AIV{n}": [x.replace("set", "wait")] for n, x in enumerate(both("set"))}
    done = run(task(AIC=both("set"), **waits), chip=CHIP_2201)
    assert done.hazards == []
    # The second set is issued after two cycles and takes one, as does the wait.
    assert done.report.cycles == 11100 + 1480 + 2 + 1 + CHIP_2201.cross_core_delay + 1
    assert kinds(run(task(AIC=both("set"), AIV0=waits["AIV0"]), chip=CHIP_2201)) == [
        HazardKind.FLAG_LEFT_SET
    ]
    for alone in (both("set")[:1], both("set")[::-1], both("wait")[1:]):
        with pytest.raises(CompileError, match="cannot address one vector core alone"):
            run(task(AIC=alone), chip=CHIP_2201)
    with pytest.raises(CompileError, match="holds the scalar unit"):
        run(task(AIV0=[WAIT]), chip=CHIP_2201)


def test_on_2201_no_instruction_passes_a_tile_between_cores():
    send = "npu.copy ub_copy_l1 ins(%u) outs(%t) {ring}"
    with pytest.raises(CompileError, match=r"2201 (lacks|has no path)"):
        run(task(AIV0=[*FILL, send]), chip=CHIP_2201)
