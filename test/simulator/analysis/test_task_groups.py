"""The folded task graph."""

from support.timelines import (
    CHAIN,
    program,
    recorded,
)
from tilec.simulator.analysis.task_groups import depths, leaf_of, task_groups


def test_groups_see_through_meeting_points_and_drop_implied_edges():
    # The last task overwrites %a, so it follows the first two as well as the third.
    timeline = recorded(program(*CHAIN, calls=["ab", "ac", "bd", "da"]))
    depth = depths(timeline)
    assert [depth[x.node.number] for x in timeline if x.cores] == [1, 1, 2, 3]
    groups = task_groups(timeline, lambda task: depth[task.node.number])
    assert [(len(x.tasks), x.after, x.column) for x in groups] == [
        (2, [], 0),
        (1, [0], 1),
        (1, [1], 2),
    ]
    (whole,) = task_groups(timeline, leaf_of)
    assert (len(whole.tasks), whole.after, whole.column) == (4, [0], 0)
