"""Buffers that share bytes, with every access in order."""

import pytest

from support.npu_programs import buffer, kinds, one_task, run
from tilec.simulator.state.hazard import HazardKind


def load(name, column=0, width=16):
    window = f"size [4, {width}]"
    return f"npu.copy copy_in ins(%x {window}) outs({name}[0, {column}] {window})"


def store(name, width=16):
    return f"npu.copy copy_out ins({name} size [4, {width}]) outs(%y size [4, {width}])"


CASES = {
    "one after the other": ([load("%a"), store("%a"), load("%b"), store("%b")], False),
    "both live": ([load("%a"), load("%b"), store("%a")], True),
    "a part is lost": ([load("%a"), load("%b", 8, 8), store("%a")], True),
    "the lost part is not read": ([load("%a"), load("%b", 8, 8), store("%a", 8)], False),
    "it is written again": ([load("%a"), load("%b", 8, 8), load("%a", 8, 8), store("%a")], False),
    "not all of it": ([load("%a"), load("%b", 8, 8), load("%a", 8, 7), store("%a")], True),
    "filled in halves": ([load("%b"), load("%a", 0, 8), load("%a", 8, 8), store("%a")], False),
}


@pytest.mark.parametrize(("steps", "is_lost"), CASES.values(), ids=CASES)
def test_a_read_is_reported_if_another_buffer_has_its_bytes(steps, is_lost):
    text = one_task(
        {"%x": "memref<4x16xf32>", "%y": "memref<4x16xf32>"},
        *(buffer(name, "4x16xf32", 0) for name in ("%a", "%b")),
        *(line for step in steps for line in (step, "npu.barrier <ALL>")),
    )
    assert kinds(run(text, values=False)) == [HazardKind.OVERWRITTEN] * is_lost
