"""Kernels and schedules that a user writes are obeyed, or refused with the reason."""

import numpy as np
import pytest

import tilec.frontend as tl
from support import parse, reference, show
from support.running import compiled, profiled, simulated
from support.schedules import compiled_with, kernels_of
from tilec.lowering.tile_compile import TileCompile
from tilec.transforms import (
    CompileError,
    KernelOp,
    Loop,
    Operand,
    Residence,
    Schedule,
    check_pass,
    rewrite,
)

X = np.arange(-300, 300, dtype=np.float32).reshape(20, 30)
NEG, ABS = (f"tile.{name} %x : (!x) -> !x" for name in ("neg", "abs"))
ADD = "tile.add %p, %q : (!x, !x) -> !x"


def program(body):
    return f"""!x = tensor<20x30xf32>
    func.func @f(%x: !x) -> !x {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      {body}
      func.return %y : !x
    }}"""


def kernel(body, yielded="%a", attributes=""):
    types = ", ".join(["!x"] * yielded.count("%"))
    end = f"tile.yield {yielded} : ({types}) -> ()"
    return f"tile.kernel {attributes} -> ({types}) {{ {body} {end} }}"


ODD = {
    "empty": (f"%y = {kernel('', '%x')}", X),
    "yields nothing": (f"{kernel(f'%a = {ABS}', '')} %y = {NEG}", -X),
    "dead last op": (f"%y = {kernel(f'%a = {NEG} %b = {ABS}')}", -X),
    "only dead ops": (f"%y = {kernel(f'%a = {NEG}', '%x')}", X),
    "unused result": (f"%y, %z = {kernel(f'%a = {NEG} %b = {ABS}', '%a, %b')}", -X),
    "unused result of a dead op": (
        f"%d = {ABS} %z, %y = " + kernel(f"%a = tile.neg %d : (!x) -> !x %b = {NEG}", "%a, %b"),
        -X,
    ),
    "a result twice": (
        f"%p, %q = {kernel(f'%a = {NEG}', '%a, %a')} %y = {ADD}",
        -2 * X,
    ),
    "an outer value": (
        f"%n = {NEG} %p, %q = {kernel(f'%a = {ABS}', '%n, %a')} %y = {ADD}",
        abs(X) - X,
    ),
    "an op that decomposes": (
        "%y = " + kernel("%a = tile.reduce_acc %x, %x : (!x, !x) -> !x"),
        2 * X,
    ),
    "only a view": ("%y = " + kernel("%a = tile.view %x[0, 0] : (!x) -> !x"), X),
    "in a loop": (
        f"""%y = scf.for %i = %c0 to %c3 step %c1 iter_args(%s = %x) -> (!x) {{
          %t = {kernel("%a = tile.add %s, %x : (!x, !x) -> !x")}
          scf.yield %t : !x
        }}""",
        4 * X,
    ),
    "a smaller result": (
        """%row, %y = tile.kernel -> (tensor<1x30xf32>, !x) {
          %r = tile.view %x[3, 0] : (!x) -> tensor<1x30xf32>
          %a = tile.expand %r : (tensor<1x30xf32>) -> !x
          tile.yield %r, %a : (tensor<1x30xf32>, !x) -> ()
        }""",
        X[[3] * 20],
    ),
}


@pytest.mark.parametrize("name", ODD)
def test_an_odd_kernel(name):
    body, expected = ODD[name]
    module = parse(program(body))
    np.testing.assert_array_equal(reference(module, X)[0], expected)
    for text, tile in ((show(module), ()), (show(module, print_generic_format=True), (4, 16))):
        np.testing.assert_array_equal(simulated(compiled(text, vec_tile=tile), X)[0], expected)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"%y = {kernel('%a = ' + kernel(f'%b = {NEG}', '%b'))}", "holds only opcodes"),
        (f"%y = {kernel('%a = tile.copy_in %x[0, 0] : (!x) -> !x')}", "move it out of the kernel"),
        (f"%y = {kernel(f'%a = {NEG}', '%a', '{schedule = 1}')}", "must be a #tile.schedule"),
        (f"%y = {kernel(f'%a = {NEG}', '%a', '{shedule}')}", "did you mean 'schedule'"),
        (f"%z = {kernel(f'%y = {NEG}', '%y')}", "%y"),
        (
            """%p, %y = tile.kernel -> (tensor<20x20xf32>, !x) {
              %s = tile.a_mul_bt %x, %x : (!x, !x) -> tensor<20x20xf32>
              %a = tile.neg %x : (!x) -> !x
              tile.yield %s, %a : (tensor<20x20xf32>, !x) -> ()
            }""",
            "cannot be in one kernel with the rest",
        ),
        (
            "%y = "
            + kernel(f"%n = {NEG} %m = {ABS} %a = tile.assemble_ssa %m, %n[0, 0] : (!x, !x) -> !x"),
            "cannot store into a tensor that it makes",
        ),
    ],
)
def test_a_kernel_that_is_refused(body, reason):
    with pytest.raises(CompileError, match=rf"test.mlir:\d+:\d+: error: .*{reason}"):
        compiled(program(body))


@pytest.mark.parametrize(("blocks", "tasks"), [((20, 30), 1), ((7, 30), 3), ((1, 8), 80)])
def test_each_block_is_a_task(blocks, tasks):
    schedule = "loops [i0 = 20 block {} tile 1, i1 = 30 block {} tile 8]".format(*blocks)
    (y,), report = profiled(compiled_with(program(f"%y = {NEG}"), schedule), X)
    np.testing.assert_array_equal(y, -X)
    assert report.tasks == tasks


@pytest.mark.parametrize("loop", ["? tile 3", "? tasks 7 tile 3", "? tasks 1000 tile 50"])
@pytest.mark.parametrize("rows", [0, 1, 20])
def test_a_size_that_is_known_at_run_time(loop, rows):
    text = program(f"%y = {NEG}").replace("20x", "?x")
    module = compiled_with(text, f"loops [i1 = 30 tile 16, i0 = {loop}]")
    np.testing.assert_array_equal(simulated(module, X[:rows])[0], -X[:rows])


def test_results_that_share_a_loop_of_run_time_length_must_be_as_long():
    run = tl.compile(
        parse(f"""!x = tensor<?x30xf32>
        func.func @f(%x: !x, %w: !x) -> (!x, !x) {{
          %y, %z = {kernel(f"%p = {NEG} %q = tile.abs %w : (!x) -> !x", "%p, %q")}
          func.return %y, %z : !x, !x
        }}""")
    )
    np.testing.assert_array_equal(run(X[:5], X[5:10]), (-X[:5], abs(X[5:10])))
    for rows in (4, 6):
        with pytest.raises(CompileError, match=r"the sizes of its results' '\?' axes differ"):
            run(X[:5], X[:rows])


@pytest.mark.parametrize(
    ("rows", "second", "reason"),
    [
        (32, "tile.a_mul_bt %x, %w : (!x, !w)", "on the cube cores alone has one result"),
        (32, "tile.neg %x : (!x)", "on the cube cores alone has one result"),
        ("?", "tile.neg %p : (!x)", "cannot mix cube and vector work"),
    ],
)
def test_what_cannot_stand_beside_a_matmul(rows, second, reason):
    text = f"""!x = tensor<{rows}x32xf32>
    !w = tensor<32x32xf32>
    func.func @f(%x: !x, %w: !w) -> (!x, !x) {{
      %y, %z = {kernel(f"%p = tile.a_mul_b %x, %w : (!x, !w) -> !x %q = {second} -> !x", "%p, %q")}
      func.return %y, %z : !x, !x
    }}"""
    with pytest.raises(CompileError, match=reason):
        compiled(text)


@pytest.mark.parametrize("arch", [2201, 3510])
def test_a_product_that_goes_straight_into_a_matmul(arch):
    product = "tile.a_mul_b {}, %x : (!x, !x) -> !x".format
    text = program("%y = " + kernel(f"%p = {product('%x')} %a = {product('%p')}"))
    x = X[:, :20] % 5
    module = tl.compile(parse(text.replace("20x30", "20x20")), arch=arch)
    np.testing.assert_array_equal(module(x), x @ x @ x)


def test_a_schedule_from_python_is_normalised_or_refused():
    given = Schedule([Loop("k", *np.array([64, 64, 32, 16]))], [Operand("resident", gradual=1)])
    assert given == Schedule.parse("loops [k = 64 tile 32 step 16], operands [resident gradual]")
    assert given.operands[0].residence is Residence.RESIDENT
    for sizes, error in (
        ({"tile": 0}, ValueError),
        ({"step": -1}, ValueError),
        ({"tile": 1.5}, TypeError),
    ):
        with pytest.raises(error):
            given.with_loop("k", **sizes)
    with pytest.raises(ValueError, match="no loop 'm'; one of k"):
        given.with_loop("m", tile=1)
    with pytest.raises(ValueError, match="more after its end"):
        Schedule.parse("loops []> junk")


@pytest.mark.parametrize("after", ["fuse-kernels", "schedule-kernels"])
def test_a_plug_in_rewrites_inside_a_kernel_and_sets_its_schedule(after):
    @rewrite("neg")
    def by_product(op, b):
        return b.muls(op.inputs[0], -1.0)

    @rewrite(KernelOp)
    def small_tiles(op, b):
        op.schedule = Schedule([Loop("i0", 20, 20, 3), Loop("i1", 30, 30, 16)])
        return op

    pipeline = TileCompile().pipeline.insert_after(after, by_product, small_tiles)
    module = check_pass(pipeline, program(f"%y = {NEG}"), X)
    assert kernels_of(module) == []
    assert "npu.vector muls" in show(module)
    assert "memref<3x16xf32, #tile.space<ub>>" in show(module)
    np.testing.assert_array_equal(tl.run(module, X), -X)
