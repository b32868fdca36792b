"""A quick slice of `make fuzz`, and tests of the fuzzer itself."""

import re
from dataclasses import replace

import numpy as np
import pytest

from fuzz.checking import Outcome, check
from fuzz.choices import Choices
from fuzz.draft import Draft
from fuzz.elements import BF16, F16, I4, NARROW_FLOATS, SPELLING
from fuzz.moves import chains
from fuzz.program import finished, generate
from fuzz.shrinking import shrink
from fuzz.task_orders import Tasks, latest_first
from support.running import compiled
from tilec.tile_dialect.ops.call import CallOp
from tilec.tile_dialect.ops.index_lists import STATIC_INDICES
from tilec.tile_dialect.registry import FAMILIES, lookup

SLICE = range(30)


@pytest.mark.parametrize("seed", SLICE)
def test_every_level_gives_what_numpy_does(seed):
    program = generate(Choices(seed))
    outcome = check(program)
    assert not outcome.problem, f"{outcome.stage}: {outcome.problem}\n{program.text}"


@pytest.mark.parametrize(
    ("by_hand", "only"),
    [(["schedules"], ["cube"]), (["schedules"], ["axis_ops"]), (["kernels", "schedules"], [])],
    ids=["matmuls", "reductions", "kernels"],
)
@pytest.mark.parametrize("seed", range(5))
def test_what_is_made_by_hand_and_accepted_is_right(seed, by_hand, only):
    outcome = check(replace(generate(Choices(seed), only), by_hand=by_hand), is_quick=True)
    assert not outcome.problem, f"{outcome.stage}: {outcome.problem}\n{outcome.edited}"


@pytest.mark.parametrize("seed", [0, 4, 9, 11])
def test_attention_in_small_tiles_is_right(seed):
    program = generate(Choices(seed), ["attention"])
    outcome = check(program, is_quick=True)
    assert "tile.kernel" in program.text
    assert not outcome.problem, f"{outcome.stage}: {outcome.problem}\n{program.text}"


def test_the_programs_reach_every_single_rank_family_all_control_flow_and_special_values():
    text = "".join(generate(Choices(seed)).text for seed in range(300))
    opcodes = set(re.findall(r"(?<![#!{])tile\.(\w+)", text)) - {"get_data", "kernel", "yield"}
    assert {lookup(name).family for name in opcodes} == set(FAMILIES) - {"shmem", "moe"}
    control = "scf.for", "scf.while", "scf.if", "func.call"
    for feature in (*control, "x?x", "arch = 2201", "arch = 3510", "0xFF800000"):
        assert feature in text
    assert [dtype for dtype in (*NARROW_FLOATS, I4) if f"x{SPELLING[dtype]}>" not in text] == []


def test_a_record_of_choices_gives_the_same_program():
    for seed in range(30):
        text = generate(choices := Choices(seed)).text
        assert generate(Choices(seed, choices.record)).text == text


def test_one_wrong_element_is_noticed():
    program = generate(Choices(0))
    known, *others = program.expected
    data = known.data.copy()
    data.flat[-1] = 100
    outcome = check(replace(program, expected=[known._replace(data=data), *others]))
    assert outcome.problem.startswith("output 0 has 1 wrong")


@pytest.mark.parametrize("link", [chains.multiply_add, chains.cancellation, chains.overflow])
@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_a_skipped_rounding_is_noticed(dtype, link):
    d = Draft(Choices(0), 2201, room=1000)
    with np.errstate(all="ignore"):
        y = link(d, d.given(chains.numbers(d, (16, 32), dtype)))
    assert not check(finished(d, [y], {})).problem
    assert check(finished(d, [y], {"excess_precision": True})).kind == "auto-cast: wrong values"


def test_shrinking_keeps_little_more_than_what_fails():
    def judge(program):
        return Outcome(problem="a sum" if "rowsum" in program.text else "")

    texts = ((seed, generate(Choices(seed)).text) for seed in range(300))
    seed = next(seed for seed, text in texts if "rowsum" in text and text.count("tile.") > 20)
    program, outcome = shrink(seed, judge)
    assert outcome.problem == "a sum"
    assert program.text.count(" = tile.") <= 8
    assert program.inputs[0].size <= 8


def test_another_order_of_tasks_shows_a_missing_edge():
    module = compiled("""
        !x = tensor<16x16xf32>
        func.func @f(%x: !x) -> !x {
          %p = tile.a_mul_b %x, %x : (!x, !x) -> !x
          %y = tile.neg %p : (!x) -> !x
          func.return %y : !x
        }""")
    x = np.ones((16, 16), np.float32)
    assert (Tasks(module, [x]).outputs_in(latest_first)[0] == -16).all()
    *_, last = (op for op in module.walk() if isinstance(op, CallOp))
    stores = [window for window in last.windows if window.writes]
    last.attributes[STATIC_INDICES] = CallOp.get("", (), stores).attributes[STATIC_INDICES]
    assert np.isnan(Tasks(module, [x]).outputs_in(latest_first)[0]).all()
