"""An exported program is made functional, and its repeated ops are decomposed once."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

import tilec.frontend as tl
from support.pytorch import Function, assert_close, imported, interpreted, normal


def test_ops_that_only_look_alike_keep_their_own_values():
    def alike(x, y):
        first, second = F.silu(x), F.silu(x)
        second[0].mul_(3)
        before = first * second
        first.T[1] = 7
        products = x * x, x * y, y * x.T, first * second
        return before, *products, 1 / (x * 0.0), 1 / (x * -0.0), x.int() + 1, x.int() + 1.0

    x, y = normal(3, 3), normal(3, 3).exp()
    assert_close(interpreted(imported(Function(alike), x, y), x, y), alike(x, y))


def test_a_repeated_op_that_writes_though_its_schema_does_not_say_so():
    norm, x = nn.BatchNorm1d(3), normal(4, 3)
    twice = nn.Sequential(norm, norm)
    model = imported(twice, x)
    assert_close(model(x), twice(x))
    (mean,) = (y for name, y in model.weights.items() if name.endswith("running_mean"))
    assert_close(mean, norm.running_mean)


def test_autocast_changes_an_op_that_was_seen_without_it():
    def both(x):
        y = x @ x
        with torch.autocast("cpu", torch.bfloat16):
            return y, x @ x

    x = normal(4, 4)
    assert_close(interpreted(imported(Function(both), x), x), both(x))


class Running(nn.Module):
    def __init__(self, is_buffer):
        super().__init__()
        self.state = {"total": torch.ones(3)}
        if is_buffer:
            self.total = self.state["total"] = nn.Buffer(torch.ones(3))

    def forward(self, x):
        return self.state["total"].add_(x.neg_()) * 2


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(file)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_buffer", [False, True])
def test_a_tensor_that_the_model_merely_holds_keeps_its_writes(is_buffer):
    model, eager = imported(Running(is_buffer), normal(3)), Running(is_buffer)
    for _ in range(2):
        assert_close(model(normal(3)), eager(normal(3)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("changed", [reloaded, lambda program: program.run_decompositions()])
def test_a_program_may_be_loaded_or_functional_already(changed):
    class Sums(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.ones(3))

        def forward(self, x):
            return self.total.add_(x.neg_()) * 2

    model, eager = tl.from_torch(changed(torch.export.export(Sums(), (normal(3),)))), Sums()
    ours, theirs = normal(3), normal(3)
    for _ in range(2):
        assert_close([model(ours), ours], [eager(theirs), theirs])


@pytest.mark.filterwarnings("ignore")
def test_an_lstm_is_decomposed_in_inference_mode_too():
    lstm, x = nn.LSTM(4, 4).eval(), normal(2, 4)
    with torch.inference_mode():
        assert_close(interpreted(imported(lstm, x), x), lstm(x))


def test_a_weight_that_wraps_other_tensors_is_unwrapped():
    model, x, w = Function(lambda x: x @ model.pair.b), normal(2, 4), normal(4, 4)
    model.pair = nn.Parameter(TwoTensor(w, w * 2))
    assert_close(interpreted(imported(model, x), x), x @ (w * 2))


class Pair(nn.Module):
    def __init__(self, a, b):
        super().__init__()
        self.register_buffer("a", a)
        self.register_buffer("b", b)

    def forward(self):
        old = self.b.clone()
        self.b.copy_(self.a)
        self.a.copy_(old)
        return self.a * 2 - self.b


@pytest.mark.filterwarnings("ignore")
def test_a_functional_program_makes_its_writes_at_once():
    eager = Pair(normal(3), normal(3).exp())
    model = tl.from_torch(torch.export.export(eager, ()).run_decompositions())
    for _ in range(2):
        assert_close(model(), eager())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("changed", [reloaded, lambda program: program])
def test_written_buffers_may_not_share_their_memory(changed):
    both = normal(4)
    with pytest.raises(tl.CompileError, match="shares its memory"):
        tl.from_torch(changed(torch.export.export(Pair(both[1:], both[:3]), ())))


def test_an_input_may_not_be_reshaped_in_place():
    with pytest.raises(tl.CompileError, match="reshapes 'inputs_0' in place"):
        imported(Function(lambda x: x.t_() + 1), normal(2, 3))
