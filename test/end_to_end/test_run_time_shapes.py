"""Programs with `?` axes are compiled once, and then run at several sizes, zero included."""

import numpy as np
import pytest

from support import EXAMPLES, parse, reference
from support.running import compiled, profiled, simulated
from tilec.tile_dialect.diagnostics import CompileError

rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def runner(text, **tiles):
    source, module = parse(text), compiled(text, **tiles)

    def check(inputs, *expected, atol=1e-5):
        for outputs in (reference(source, *inputs), simulated(module, *inputs)):
            for output, due in zip(outputs, expected, strict=True):
                assert output.shape == due.shape
                np.testing.assert_allclose(output, due, rtol=1e-5, atol=atol)

    return check


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize("tiles", [{}, {"vec_tile": (3, 40)}])
@pytest.mark.parametrize(("rows", "columns"), [("?", "100"), ("7", "?"), ("?", "?")])
def test_softmax(rows, columns, tiles):
    text = (EXAMPLES / "softmax.mlir").read_text().replace("x1024x", f"x{columns}x")
    check = runner(text.replace("<1024x", f"<{rows}x"), **tiles)
    for size in (0, 1, 5, 131):
        x = normal(*(size if axis == "?" else int(axis) for axis in (rows, columns)))
        check([x], softmax(x))


def test_a_large_size_spreads_over_the_cores():
    module = compiled((EXAMPLES / "add.mlir").read_text().replace("<1024x", "<?x"))
    x, y = normal(2, 2000, 1024)
    (total,), report = profiled(module, x, y)
    np.testing.assert_array_equal(total, x + y)
    assert report.cores_used["AIV"] >= 40


@pytest.mark.parametrize("tiles", [{}, {"cube_tile": (16, 32, 48)}])
def test_a_batched_matmul_of_any_size(tiles):
    check = runner(
        """
        !x = tensor<?x?x?xf16>
        !w = tensor<?x?xf16>
        !y = tensor<?x?x?xf32>
        func.func @f(%x: !x, %w: !w) -> !y {
          %p = tile.a_mul_bt %x, %w : (!x, !w) -> !y
          %y = tile.relu %p : (!y) -> !y
          func.return %y : !y
        }""",
        **tiles,
    )
    for batch, m, n, k in [
        (2, 37, 70, 300),
        (1, 1, 1, 1),
        (3, 5, 4, 0),
        (0, 4, 4, 4),
        (1, 0, 3, 9),
    ]:
        x, w = normal(batch, m, k, dtype=np.float16), normal(n, k, dtype=np.float16)
        check([x, w], np.maximum(x.astype(np.float32) @ w.T.astype(np.float32), 0), atol=1e-4)


def test_views_reshapes_fills_and_sizes():
    check = runner("""
        !x = tensor<?x6xf32>
        !flat = tensor<?xf32>
        !row = tensor<1x6xf32>
        func.func @f(%x: !x) -> (!x, !flat, !row, !x) {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %n = tensor.dim %x, %c0 : !x
          %less = arith.subi %n, %c1 : index
          %tail = tile.view %x[1, 0] : (!x) -> !x
          %head = tile.view %x[0, 0] valid [%less, 6] : (!x) -> !x
          %step = tile.sub %tail, %head : (!x, !x) -> !x
          %flat = tile.reshape %head : (!x) -> !flat
          %running = tile.cum_sum %flat : (!flat) -> !flat
          %sum = tile.rowsum_single %x {axis = 0} : (!x) -> !row
          %mean = tile.divs %sum, %n : (!row, index) -> !row
          %ones = tile.vec_dup valid [%n, 6] {scalar = 1.0} : () -> !x
          %shifted = tile.assemble_ssa %head, %ones[1, 0] : (!x, !x) -> !x
          func.return %step, %running, %mean, %shifted : !x, !flat, !row, !x
        }""")
    for rows in (1, 2, 300):
        x = normal(rows, 6)
        shifted = np.concatenate([np.ones((1, 6)), x[:-1]])
        expected = np.diff(x, axis=0), x[:-1].cumsum(), x.mean(0, keepdims=True), shifted
        check([x], *expected, atol=1e-4)


@pytest.mark.parametrize("tiles", [{}, {"vec_tile": (3, 16)}])
def test_transposes_and_concatenations(tiles):
    check = runner(
        """
        !x = tensor<?x5x?xf32>
        !kept = tensor<5x?x?xf32>
        !moved = tensor<?x?x5xf32>
        func.func @f(%x: !x) -> (!kept, !kept, !moved, !moved, !x, tensor<?x10x?xf32>) {
          %a = tile.permute %x {perm = array<i64: 1, 0, 2>} : (!x) -> !kept
          %b = tile.transpose_moveout %x {axes = array<i64: 0, 1>} : (!x) -> !kept
          %c = tile.permute_element %x {perm = array<i64: 2, 0, 1>} : (!x) -> !moved
          %d = tile.transpose_vnchwconv %x : (!x) -> !moved
          %e = tile.concat %x, %x {axis = 2} : (!x, !x) -> !x
          %f = tile.concat %x, %x : (!x, !x) -> tensor<?x10x?xf32>
          func.return %a, %b, %c, %d, %e, %f : !kept, !kept, !moved, !moved, !x, tensor<?x10x?xf32>
        }""",
        **tiles,
    )
    for rows, columns in ((0, 3), (1, 1), (2, 0), (7, 35) if tiles else (70, 130)):
        x = normal(rows, 5, columns)
        moved = [x.transpose(order) for order in ((1, 0, 2), (1, 0, 2), (2, 0, 1), (0, 2, 1))]
        check([x], *moved, np.concatenate([x, x], 2), np.concatenate([x, x], 1), atol=0)


@pytest.mark.parametrize(
    ("table", "indices"), [("?x70", "?"), ("9x3", "?x2"), ("?x?", "5"), ("9x?", "?x?")]
)
@pytest.mark.parametrize("axis", [0, 1])
def test_gathers(table, indices, axis):
    axes = table.split("x")
    axes[axis] = indices
    check = runner(f"""
        !x = tensor<{table}xf32>
        !i = tensor<{indices}xi32>
        !y = tensor<{"x".join(axes)}xf32>
        func.func @f(%x: !x, %i: !i) -> !y {{
          %y = tile.gather %x, %i {{axis = {axis}}} : (!x, !i) -> !y
          func.return %y : !y
        }}""")
    for size, count in ((1, 1), (4, 0), (11, 7)):
        x = normal(*map(int, table.replace("?", str(size)).split("x")))
        shape = tuple(map(int, indices.replace("?", str(count)).split("x")))
        i = rng.integers(x.shape[axis], size=shape, dtype=np.int32)
        check([x, i], np.take(x, i, axis), atol=0)


def test_sizes_that_must_agree_are_checked():
    text = (EXAMPLES / "add.mlir").read_text().replace("<1024x", "<?x")
    inputs = normal(3, 1024), normal(4, 1024)
    for run, module in ((reference, parse(text)), (simulated, compiled(text))):
        with pytest.raises(CompileError, match=r"test.mlir:3:10: .*'\?' axes differ"):
            run(module, *inputs)


def test_a_while_loop_that_calls_a_function_on_tensors():
    check = runner("""
        !x = tensor<?x50xf32>
        !column = tensor<?x1xf32>
        !one = tensor<1x1xf32>
        func.func @halve(%x: !x) -> !x {
          %half = tile.muls %x {scalar = 0.5} : (!x) -> !x
          func.return %half : !x
        }
        func.func @f(%start: !x) -> !x {
          %limit = arith.constant 1.0 : f32
          %end = scf.while (%x = %start) : (!x) -> !x {
            %rows = tile.rowmax_single %x : (!x) -> !column
            %all = tile.rowmax_single %rows {axis = 0} : (!column) -> !one
            %top = tile.get_data %all[0, 0] : (!one) -> f32
            %large = arith.cmpf ogt, %top, %limit : f32
            scf.condition(%large) %x : !x
          } do {
          ^bb0(%y: !x):
            %next = func.call @halve(%y) : (!x) -> !x
            scf.yield %next : !x
          }
          func.return %end : !x
        }""")
    for rows, scale in ((0, 1), (3, 0.01), (90, 30)):
        x = expected = normal(rows, 50) * np.float32(scale)
        while expected.max(initial=0) > 1:
            expected = expected / 2
        check([x], expected)


def test_a_branch_gives_a_tensor_whose_size_it_works_out():
    check = runner("""
        !x = tensor<?x6xf32>
        func.func @f(%x: !x, %c: i1) -> !x {
          %r = scf.if %c -> (!x) {
            %c0 = arith.constant 0 : index
            %c1 = arith.constant 1 : index
            %n = tensor.dim %x, %c0 : !x
            %less = arith.subi %n, %c1 : index
            %head = tile.view %x[0, 0] valid [%less, 6] : (!x) -> !x
            scf.yield %head : !x
          } else {
            %tail = tile.view %x[1, 0] : (!x) -> !x
            scf.yield %tail : !x
          }
          func.return %r : !x
        }""")
    x = normal(70, 6)
    check([x, True], x[:-1])
    check([x, False], x[1:])


def test_the_arms_of_a_branch_give_different_sizes():
    check = runner("""
        !x = tensor<?x?xf32>
        func.func @f(%x: !x, %y: !x, %z: !x, %c: i1) -> (!x, !x) {
          %r = scf.if %c -> (!x) {
            %zero = arith.constant 0.0 : f32
            %first = tile.get_data %x[0, 0] : (!x) -> f32
            %positive = arith.cmpf ogt, %first, %zero : f32
            %chosen = scf.if %positive -> (!x) { scf.yield %x : !x } else { scf.yield %z : !x }
            %negated = tile.neg %chosen : (!x) -> !x
            scf.yield %negated : !x
          } else {
            scf.yield %y : !x
          }
          %twice = tile.add %r, %r : (!x, !x) -> !x
          func.return %r, %twice : !x, !x
        }""")
    x, y, z = abs(normal(3, 70)), normal(9, 20), normal(12, 5)
    check([x, y, z, True], -x, -2 * x)
    check([-x, y, z, True], -z, -2 * z)
    check([x, y, z, False], y, 2 * y)


def test_a_carried_tensor_is_updated_in_place():
    text = """
        !x = tensor<64x512xf32>
        !row = tensor<1x512xf32>
        func.func @f(%x: !x, %n: index) -> !x {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %all = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> (!x) {
            %row = tile.view %x[%i, 0] : (!x) -> !row
            %negated = tile.neg %row : (!row) -> !row
            %next = tile.assemble_ssa %negated, %y[%i, 0] : (!row, !x) -> !x
            scf.yield %next : !x
          }
          func.return %all : !x
        }"""
    x = normal(64, 512)
    module = compiled(text)
    (y,), report = profiled(module, x, 40)
    np.testing.assert_array_equal(y, np.concatenate([-x[:40], x[40:]]))
    assert report.gm_write_bytes == x.nbytes + x[:40].nbytes
    with pytest.raises(CompileError, match="out of bounds"):
        simulated(module, x, 65)


def test_recursion_is_refused():
    with pytest.raises(CompileError, match="recursion cannot be compiled: @f > @f"):
        compiled("func.func @f() { func.call @f() : () -> () func.return }")


def test_an_op_that_needs_static_shapes_is_refused_by_name():
    text = """
        func.func @f(%x: tensor<?x64xf32>) -> tensor<?x64xi32> {
          %i = tile.argsort %x : (tensor<?x64xf32>) -> tensor<?x64xi32>
          func.return %i : tensor<?x64xi32>
        }"""
    with pytest.raises(CompileError, match=r"tile\.argsort.*'\?'"):
        compiled(text)


def test_the_table_of_a_gather_survives_a_dump():
    x, y = "tensor<4x?x7xf32>", "tensor<4x?x2xf32>"
    module = compiled(f"""func.func @f(%x: {x}, %at: tensor<2xi32>) -> {y} {{
      %y = tile.gather %x, %at {{axis = 2}} : ({x}, tensor<2xi32>) -> {y}
      func.return %y : {y}
    }}""")
    table, at = normal(4, 3, 7), np.array([5, 1], np.int32)
    np.testing.assert_array_equal(simulated(parse(str(module)), table, at)[0], table[..., at])
