from tilec.simulator.analysis.op_totals import op_totals
from tilec.simulator.report import OpRow


def row(scope, op="aten.linear", gm_bytes=100):
    return OpRow(scope, op, None, 10, 4, gm_bytes, ())


def totals(*rows):
    return [(total.row.scope, total.members) for total in op_totals(rows)]


def test_figures_add_up():
    (total,) = op_totals([row("layers.0.mlp"), row("layers.10.mlp", gm_bytes=50)])
    assert total.row == OpRow("layers.*.mlp", "aten.linear", None, 20, 8, 150, ())


def test_only_the_indices_that_differ_become_stars():
    assert totals(row("a.0.experts.1.up"), row("a.0.experts.2.up"), row("a.3.out")) == [
        ("a.0.experts.*.up", [0, 1]),
        ("a.3.out", [2]),
    ]


def test_unlike_ops_stay_apart():
    rows = [row(f"{n}.mlp.{part}", gm_bytes=part) for n in range(2) for part in (0, 2)]
    assert totals(*rows, row("0.mlp.2", "aten.add", 2)) == [
        ("*.mlp.0", [0, 2]),
        ("*.mlp.2", [1, 3]),
        ("0.mlp.2", [4]),
    ]
