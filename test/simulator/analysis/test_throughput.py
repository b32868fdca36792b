"""Traffic over time against a hand calculation."""

import pytest

from support.timelines import (
    CHAIN,
    PICKUP,
    TASK_CYCLES,
    TILE,
    program,
    recorded,
)
from tilec.simulator.analysis.throughput import throughput


def test_traffic_over_time():
    interval, read, written = throughput(recorded(program(*CHAIN)), 100)
    assert interval == pytest.approx(TASK_CYCLES / 100)
    assert (sum(read) * interval, sum(written) * interval) == pytest.approx((TILE, TILE))
    assert (max(read), max(written)) == pytest.approx((110, 64))
    assert not any(read[: int(PICKUP / interval)])
