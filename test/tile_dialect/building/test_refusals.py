"""A fault is reported when it is made, at the caller's line."""

import pytest

import tilec.frontend as tl
from tilec.tile_dialect.building import NO_VALUE, Builder, CompileError

ONE_LINE = {
    "tile.add: shapes 8x16 and 4x4 do not broadcast": lambda b, x, m, n: x + b.full((4, 4), 0),
    "one element type": lambda b, x, m, n: x * b.cast(x, dtype="f16"),
    "did you mean 'EXP'": lambda b, x, m, n: b.op("expp", x),
    "unknown attribute 'axes'": lambda b, x, m, n: b.rowmax_single(x, axes=0),
    "takes 2 tensor operand": lambda b, x, m, n: b.add(x),
    "tile.cast: needs a dtype": lambda b, x, m, n: b.cast(x),
    "tile.reshape: needs a shape": lambda b, x, m, n: b.reshape(x),
    "must have shape 8x16, not 8x1": lambda b, x, m, n: b.exp(x, shape=(8, 1)),
    "either types, or a shape": lambda b, x, m, n: b.exp(x, types=[x.type], dtype="f32"),
    "no element type 'float64'": lambda b, x, m, n: b.cast(x, dtype=float),
    "no space 'sram'": lambda b, x, m, n: b.load(m, space="sram"),
    "no format 'NX'": lambda b, x, m, n: b.raw_tensor((4,), "f32", format="NX"),
    "no parameter has a size or a name 'k'": lambda b, x, m, n: b.raw_tensor(("k",), "f32"),
    "must be a sequence": lambda b, x, m, n: b.full(4, 0),
    "out of bounds": lambda b, x, m, n: b.window(m, (6, 0), (4, 16)),
    "needs 2 offsets": lambda b, x, m, n: x[0],
    "must be an integer, not f32": lambda b, x, m, n: x[0.5, 0],
    "not slice": lambda b, x, m, n: x[1:2, 0],
    "'axis' must be a number": lambda b, x, m, n: b.rowmax_single(x, axis=n),
    "does not fit in 64 bits": lambda b, x, m, n: x + 2**70,
    "'after' takes tokens": lambda b, x, m, n: b.exp(x, after=[x]),
    "built by the method `launch`": lambda b, x, m, n: b.op("call"),
    "as a condition": lambda b, x, m, n: 1 if n > 0 else 2,
    "as an integer": lambda b, x, m, n: range(n),
    "division by zero": lambda b, x, m, n: n % 0,
    "'//' takes integers": lambda b, x, m, n: n // 1.5,
    "300 does not fit in i8": lambda b, x, m, n: b.scalar(300, "i8"),
    "only a variable or a window": lambda b, x, m, n: b.assign(x, x),
    "expected a value of type index": lambda b, x, m, n: b.assign(b.variable(n), x),
    "no value yet": lambda b, x, m, n: b.variable(like=x) + 1,
    "a value is needed": lambda b, x, m, n: x + NO_VALUE,
    "only tensors and scalars": lambda b, x, m, n: b.variable(m),
    "a break must be in a loop": lambda b, x, m, n: b.break_(),
    "a yield must be in a loop or a branch": lambda b, x, m, n: b.yield_(x),
    "right after its if": lambda b, x, m, n: b.else_().__enter__(),
    "step must be positive": lambda b, x, m, n: b.for_(0, n, -1).__enter__(),
    "it must be a function": lambda b, x, m, n: b.while_(n > 0).__enter__(),
    "expected a scalar": lambda b, x, m, n: b.if_(x > 0).__enter__(),
    "another builder": lambda b, x, m, n: x + Builder().wrap(x.ssa),
}


def build(fault):
    b = Builder()
    with b.function("f") as f:
        fault(b, f.tensor("x", (8, 16), "f32"), f.raw_tensor("m", (8, 16), "f32"), f.scalar("n"))


@pytest.mark.parametrize("message", ONE_LINE)
def test_a_faulty_call_is_refused_at_its_line(message):
    fault = ONE_LINE[message]
    with pytest.raises(CompileError) as caught:
        build(fault)
    (diagnostic,) = caught.value.diagnostics
    assert message in diagnostic.message
    assert (diagnostic.position.file, diagnostic.position.line) == (
        __file__,
        fault.__code__.co_firstlineno,
    )


def escapes(b, x, m, n):
    with b.for_(n):
        y = x + 1
    b.exp(y)


def outlives(b, x, m, n):
    with b.for_(n):
        y = b.variable(x)
    b.exp(y)


def follows_a_jump(b, x, m, n):
    b.return_(x)
    b.exp(x)


def yields_in_one_arm(b, x, m, n):
    with b.if_(n):
        b.yield_(x)


def returns_on_one_path(b, x, m, n):
    with b.if_(n):
        b.return_(x)


def yields_too_few(b, x, m, n):
    with b.for_(n, carried=(x, n)):
        b.yield_(x)


def never_ends(b, x, m, n):
    with b.while_(True):
        b.store(x, m)


def leaves_a_subgraph(b, x, m, n):
    with b.for_(n), b.annotated(subgraph=0), b.if_(n):
        b.break_()


def calls_itself(b, x, m, n):
    with b.function("g") as g:
        b.call(g)


def jumps_too_often(b, x, m, n):
    for count in range(100):
        with b.if_(n == count):
            b.return_()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (escapes, "a region that has ended; yield it"),
        (outlives, "this variable belongs"),
        (follows_a_jump, "never reached"),
        (yields_in_one_arm, "the other must too"),
        (returns_on_one_path, "has no return"),
        (yields_too_few, "expected 2 value"),
        (never_ends, "never ends"),
        (leaves_a_subgraph, "cannot leave a subgraph"),
        (calls_itself, "has finished"),
        (jumps_too_often, "nest over 40 deep"),
    ],
)
def test_faulty_control_flow_is_refused(fault, message):
    with pytest.raises(CompileError, match=rf"test_refusals.py:\d+:\d+: error: .*{message}"):
        build(fault)


def test_a_refused_op_leaves_nothing_behind():
    b = Builder()
    with b.function("f") as f:
        x = f.tensor("x", (8, 16), "f32")
        with pytest.raises(CompileError):
            b.exp(x, axis=0)
        assert x.ssa.first_use is None
        b.return_(x)
    assert [op.name for op in b.module().walk()] == ["builtin.module", "func.func", "func.return"]


def test_an_op_outside_a_function_is_refused():
    with pytest.raises(CompileError, match="no function is being built"):
        Builder().full((4,), 0)


def test_an_unknown_method_gets_a_suggestion():
    with pytest.raises(AttributeError, match="did you mean 'return_'"):
        Builder().retrn_()


def test_a_loop_with_a_break_checks_its_step_when_it_runs():
    b = Builder()
    with b.function("f") as f:
        total = b.variable(0)
        with b.for_(0, 5, f.scalar("step")) as loop:
            total += loop.index
            with b.if_(total > 99):
                b.break_()
        b.return_(total)
    assert tl.run(b.module(), 2) == 6
    with pytest.raises(CompileError, match="the step must be positive"):
        tl.run(b.module(), -1)
