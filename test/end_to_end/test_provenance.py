"""Each task knows the user's ops that it was made from, whoever else shares its leaf."""

import pytest

from support import EXAMPLES, parse, show
from support.running import compiled
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.diagnostics import Position
from tilec.tile_dialect.ops.call import CallOp
from tilec.tile_dialect.origins import Origin, origins_of


def calls(module):
    return [op for op in module.walk() if isinstance(op, CallOp)]


def lines(call):
    return [(origin.op, origin.position.line) for origin in origins_of(call)]


TWO_LAYERS = """!x = tensor<256x256xf16>
func.func @f(%x: !x, %v: !x, %y: !x, %w: !x) -> (!x, !x) {
  %0 = tile.transpose_vnchwconv %v : (!x) -> !x
  %1 = tile.a_mul_b %x, %0 : (!x, !x) -> !x
  %2 = tile.relu %1 : (!x) -> !x
  %3 = tile.transpose_vnchwconv %w : (!x) -> !x
  %4 = tile.a_mul_b %y, %3 : (!x, !x) -> !x
  %5 = tile.relu %4 : (!x) -> !x
  func.return %2, %5 : !x, !x
}"""


def test_calls_of_one_leaf_name_their_own_ops_and_those_folded_into_them():
    module = compiled(TWO_LAYERS)
    first, second = calls(module)
    assert first.callee == second.callee
    assert lines(first) == [("tile.a_mul_b", 4), ("tile.transpose_vnchwconv", 3), ("tile.relu", 5)]
    assert lines(second) == [("tile.a_mul_b", 7), ("tile.transpose_vnchwconv", 6), ("tile.relu", 8)]
    assert "origins" not in show(module)


def test_a_fused_chain_is_known_by_its_reduction():
    x, half, sums = "tensor<64x512xf32>", "tensor<64x256xf32>", "tensor<64x1xf32>"
    (call,) = calls(
        compiled(f"""func.func @f(%x: {x}) -> {sums} {{
          %0 = tile.view %x[0, 256] : ({x}) -> {half}
          %1 = tile.exp %0 : ({half}) -> {half}
          %2 = tile.rowsum_single %1 {{axis = 1}} : ({half}) -> {sums}
          %3 = tile.sqrt %2 : ({sums}) -> {sums}
          func.return %3 : {sums}
        }}""")
    )
    principal, *others = lines(call)
    assert principal == ("tile.rowsum_single", 4)
    assert sorted(others) == [("tile.exp", 3), ("tile.sqrt", 5), ("tile.view", 2)]


@pytest.mark.parametrize("options", [{}, {"print_debuginfo": True}, {"print_generic_format": True}])
def test_a_front_ends_names_survive_any_dump(options):
    module = parse(TWO_LAYERS)
    ops = list(module.body.block.first_op.body.ops)[:-1]
    given = [
        Origin(f"layers.{n // 3}", f"aten.op{n % 3}", Position("m.py", n, 1)) for n in range(6)
    ]
    for op, origin in zip(ops, given):
        op.location = origin.location
    TileCompile().apply(new_context(), module)
    first, second = calls(parse(show(module, **options)))
    assert origins_of(first) == [given[1], given[0], given[2]]
    assert origins_of(second) == [given[4], given[3], given[5]]


@pytest.mark.parametrize("arch", [2201, 3510])
@pytest.mark.parametrize("name", ["attention", "swiglu", "kv_cache_update"])
def test_every_origin_is_an_op_of_the_source(name, arch):
    module = parse((EXAMPLES / f"{name}.mlir").read_text())
    module.attributes |= parse(f"builtin.module attributes {{tile.arch = {arch}}} {{}}").attributes
    written = {Origin("", op.name, Position.of(op)) for op in module.walk()}
    TileCompile().apply(new_context(), module)
    found = {origin for call in calls(module) for origin in origins_of(call)}
    assert found
    assert found <= written
