"""What a jitted function promises besides its values: caching, lowering and mutation."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest

import tilec.frontend as tl
from support import ROOT
from support.tracing import assert_same, check, compilations, floats, integers
from tilec.tile_dialect.diagnostics import Position
from tilec.tools.run.tile_run import main as tile_run

X, WEIGHTS = floats(4, 8), floats(8, 3)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize("arch", [2201, 3510])
def test_softmax_is_five_ops_at_their_lines(arch):
    kernel = tl.jit(arch=arch)(softmax)
    assert_same(kernel(X), softmax(X))
    assert kernel.profile(X).arch == arch
    first = softmax.__code__.co_firstlineno
    ops = [op for op in kernel.lower(X).walk() if op.name.startswith("tile.")]
    assert [(op.name, Position.of(op).line - first) for op in ops] == [
        ("tile.rowmax_single", 1),
        ("tile.sub", 1),
        ("tile.exp", 1),
        ("tile.rowsum_single", 2),
        ("tile.div", 2),
    ]
    assert {Position.of(op).file for op in ops} == {__file__}


def test_it_is_compiled_once_for_each_graph(monkeypatch):
    compiled = compilations(monkeypatch)

    @tl.jit
    def scale(x, factor=2):
        return x * factor

    calls = [
        (X,),
        (X + 1, 2),
        (X, 2.0),
        (X[1:],),
        (X, np.float32(3)),
        (X, np.float32(4)),
        (X, 0.0),
        (X, -0.0),
    ]
    counts = []
    for arguments in calls:
        found = scale(*arguments)
        counts.append(len(compiled))
        assert found.tobytes() == np.multiply(*(*arguments, 2)[:2]).tobytes()
    assert counts == [1, 1, 1, 2, 3, 3, 4, 5]


def test_nested_arguments_results_and_jitted_functions():
    inner = tl.jit(softmax)

    def layer(x, params, *, axis):
        return {"y": inner(x @ params["w"][0]), "rest": [x.sum(axis), None, 3]}

    kernel, params = tl.jit(layer), {"w": (np.asfortranarray(WEIGHTS).astype(">f4"),)}
    assert_same(kernel(X, params, axis=0), layer(X, params, axis=0))


class Scale:
    def __init__(self, weights):
        self.weights = weights

    @tl.jit
    def apply(self, x):
        return x * self.weights


def test_a_method_captures_the_arrays_of_its_object():
    for weights in (X[0], X[1]):
        assert_same(Scale(weights).apply(X), X * weights)


def test_a_method_is_lowered_and_profiled_with_its_object():
    scale = Scale(X[0])
    assert_same(tl.interpret(scale.apply.lower(X), X), X * X[0])
    assert scale.apply.profile(X).gm_write_bytes == X.nbytes
    assert_same(scale.apply.__wrapped__(X), X * X[0])


def test_results_are_scalars_or_arrays_of_their_own():
    same, again, total = tl.jit(lambda x: (x, x, x.sum()))(X)
    assert not np.shares_memory(same, X)
    assert not np.shares_memory(same, again)
    assert type(total) is np.float32


def test_tile_run_takes_the_lowered_module_and_reports_the_same_figures(tmp_path):
    kernel = tl.jit(lambda x: x @ WEIGHTS + np.arange(3, dtype=np.float32))
    module, inputs = kernel.lower(X), [X]
    expected = kernel.__wrapped__(X)
    assert_same(tl.run(module, *inputs), expected)
    assert_same(tl.interpret(module, *inputs), expected)
    assert str(module) == str(kernel.lower(X))

    (tmp_path / "f.mlir").write_text(str(module))
    flags = ["--output", tmp_path / "y.npy", "--json", tmp_path / "report.json"]
    for number, array in enumerate(inputs):
        np.save(tmp_path / f"{number}.npy", array)
        flags += ["--input", tmp_path / f"{number}.npy"]
    assert tile_run(list(map(str, [tmp_path / "f.mlir", *flags]))) == 0
    assert_same(np.load(tmp_path / "y.npy"), expected)
    report, profile = json.loads((tmp_path / "report.json").read_text()), kernel.profile(X)
    assert (profile.cycles, profile.peak_bytes) == (report["cycles"], report["peak_bytes"])
    assert set(vars(profile)) == set(report)


def test_a_compiled_module_runs_at_any_size_and_counts_its_inputs():
    executable = tl.compile(tl.jit(softmax, dynamic={"x": 0}).lower(X), arch=3510)
    for rows in (0, 9):
        assert_same(executable(floats(rows, 8)), softmax(floats(rows, 8)))
    with pytest.raises(tl.CompileError, match=r"has 1 argument.*0 inputs"):
        executable()


def test_changes_in_place_reach_every_name_and_view():
    def mutate(x):
        y = x * 2
        alias, row = y, y[1]
        y += 1
        y[:, ::2] = x[:, 1::2]
        y[2:, :3] *= x[0, :3]
        y[y < 0] = 0.5
        row -= 3
        y[::-2, 7] = 9
        np.exp(y, out=y)
        return alias, row

    check(mutate, X)


def test_float64_is_kept_where_it_is_exact_and_demoted_on_request():
    check(lambda x: np.maximum(x, np.float64(0.5)).max(0), X)
    check(lambda x, i: (x / np.sqrt(8), i / 3, i.mean()), X, integers(4), demote_float64=True)
    check(softmax, X.astype(float), demote_float64=True)


def test_float64_that_creeps_in_is_demoted_with_a_warning_or_refused_on_request():
    def scaled(x):
        return x / np.sqrt(8) * np.sqrt(3)

    with pytest.warns(RuntimeWarning, match="computed in f32") as caught:
        check(scaled, X)
    assert [(w.filename, w.lineno) for w in caught] == [
        (__file__, scaled.__code__.co_firstlineno + 1)
    ]
    with pytest.raises(tl.CompileError, match=r"operator /: .*float64"):
        tl.jit(scaled, demote_float64=False)(X)


def test_the_package_imports_nothing_until_it_is_used():
    code = (
        "import sys, tilec.frontend as tl; assert 'numpy' not in sys.modules; "
        "import tilec.tools.run.tile_run; assert all(callable(getattr(tl, n)) for n in tl.__all__)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["layer_norm", "rope"])
def test_examples_check_themselves(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert "simulated cycles" in capsys.readouterr().out


@pytest.mark.parametrize("function", [np.exp, np.sum])
def test_a_function_of_numpy_itself(function):
    check(function, X)
