"""`torch.compile(model, backend=tl.torch_backend)`: what runs, and that nothing falls back."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import tilec.frontend as tl
from support.pytorch import assert_close, line_of, normal


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(model, runs=None, **options):
    chosen = {} if runs is None else {"on_profile": runs.append}
    return torch.compile(model, backend=tl.torch_backend, options=chosen | options)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"mode": "max-autotune"}, "has no mode 'max-autotune'"),
        ({"options": {"ach": 3510}}, "has no option 'ach'; did you mean 'arch'"),
        ({"options": {"arch": 910}}, "no architecture 910"),
    ],
)
def test_bad_settings_are_refused_in_our_own_words(settings, words):
    model = torch.compile(lambda x: x + 1, backend=tl.torch_backend, **settings)
    with pytest.raises(tl.CompileError, match=words):
        model(torch.ones(4))


def test_fast_path_of_an_encoder_layer():
    layer, runs = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval(), []
    x, padding = normal(2, 5, 16), torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    with torch.no_grad():
        found = compiled(layer, runs, arch=3510)(x, src_key_padding_mask=padding)
        assert_close(found, layer(x, src_key_padding_mask=padding))
    assert [profile.arch for profile in runs] == [3510]


def test_other_sizes_numbers_and_weights_on_later_calls():
    layer, runs = nn.Linear(4, 3), []

    def model(x, scale):
        return layer(x).reshape(x.shape[0] * 3) * scale / x.shape[0], x.shape[0] + 1

    function = compiled(model, runs)
    for rows, scale in (2, 0.5), (5, 1.5), (7, 2.5), (7, 2.5):
        x = normal(rows, 4)
        found, count = function(x, scale)
        assert_close(found, model(x, scale)[0])
        assert count == rows + 1
        nn.init.normal_(layer.weight)
    assert len(runs) == 4


def test_writes_reach_inputs_and_buffers():
    def model(norm, x, alias):
        x[:, 0] += 1
        return norm(alias)

    ours = nn.BatchNorm1d(3)
    theirs, x, y = copy.deepcopy(ours), normal(4, 3), normal(4, 3)
    found = compiled(model)(ours, x, x[1:])
    assert_close([found, x, ours.state_dict()], [model(theirs, y, y[1:]), y, theirs.state_dict()])


def test_a_view_of_an_input_stays_one():
    x = normal(4, 3)
    view, doubled = compiled(lambda x: (x.T[1:], (x.T * 2)[1:]))(x)
    assert_close([view, doubled], [x.T[1:], x.T[1:] * 2])
    assert view.data_ptr() == x.T[1:].data_ptr()


def test_constants_that_the_model_makes():
    def model(x):
        return torch.cat([torch.tensor([]), x * torch.tensor([2, 7, 1]) / np.sqrt(len(x))])

    with torch.inference_mode():
        assert_close(compiled(model)(normal(3)), model(normal(3)))


def test_a_backward_pass_is_refused():
    y = compiled(nn.Linear(4, 3))(normal(2, 4))
    with pytest.raises(tl.CompileError, match="is for inference"):
        y.sum().backward()


def test_unsupported_ops_are_listed_together_with_their_lines():
    def model(x):
        y = torch.lgamma(x) + torch.lgamma(x + 1)
        y = nn.functional.dropout(y)
        return torch.cummax(y, 0)[0], x.double() + 1

    with torch._dynamo.config.patch(suppress_errors=True), pytest.raises(tl.CompileError) as caught:
        compiled(model)(normal(4))
    found = [(x.position.file, x.position.line, x.message) for x in caught.value.diagnostics]
    assert [entry[:2] for entry in found] == [
        (__file__, line_of(model, text)) for text in ("lgamma", "dropout", "cummax", "double")
    ]
    for (*_, message), text in zip(found, ("aten.lgamma", "dropout", "aten.cummax", "float64")):
        assert text in message
    assert "model.eval()" in str(caught.value)


@pytest.mark.parametrize(
    ("first", "last"),
    [(torch.exp, torch.neg), (lambda x: x, torch.neg)],
    ids=["later", "at once"],
)
def test_an_op_that_cannot_be_captured_is_refused(first, last):
    def model(x):
        return last(first(x).nonzero())

    with pytest.raises(tl.CompileError, match=r"aten\.nonzero.* not supported") as caught:
        compiled(model)(normal(4))
    assert caught.value.diagnostics[0].position.line == line_of(model, "nonzero")


def test_ops_that_depend_on_data_are_named_in_a_full_graph():
    def model(x):
        return x.nonzero() + 1, x * x.argmax().item(), x[x > 0].sum(), x.lgamma()

    with pytest.raises(tl.CompileError) as caught:
        torch.compile(model, backend=tl.torch_backend, fullgraph=True)(normal(4))
    for name in "aten.nonzero", "(from item)", "(from getitem): shapes that", "aten.lgamma":
        assert name in str(caught.value)


def test_a_float_item_stays_on_the_chip_in_a_full_graph():
    def model(x):
        return x * x.sum().item()

    function = torch.compile(model, backend=tl.torch_backend, fullgraph=True)
    for x in normal(4), normal(4) + 1:
        assert_close(function(x), model(x))


def test_layers_that_are_left_out_around_a_captured_one_warn():
    class Printing(nn.Module):
        def forward(self, x):
            print()
            return x

    class Doubling(nn.Module):
        def forward(self, x):
            return 2 * x

    runs = []
    with pytest.warns(RuntimeWarning, match="runs on the host"):
        compiled(nn.Sequential(nn.Linear(2, 2), Printing(), Doubling()), runs)(normal(2))
    assert len(runs) == 1


def test_another_graph_break_warns():
    def model(x):
        return x + 1 if x.sum() > 0 else x - 1

    x, runs = normal(4), []
    with pytest.warns(RuntimeWarning, match="breaks the graph") as caught:
        assert_close(compiled(model, runs)(x), model(x))
    assert {(x.filename, x.lineno) for x in caught} == {(__file__, line_of(model, "sum"))}
    assert len(runs) == 2


def test_a_function_that_is_given_up_on_warns():
    def double(x):
        return x * 2

    def model(x):
        for _ in range(2):
            torch._dynamo.graph_break()
            x = double(x.exp())
        return x

    with pytest.warns(RuntimeWarning, match="runs on the host"):
        compiled(model)(normal(4))


def test_a_backend_may_wrap_ours():
    def wrapping(graph, inputs):
        return tl.torch_backend(graph, inputs)

    x = normal(4)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert_close(torch.compile(lambda x: x + 1, backend=wrapping)(x), x + 1)


@pytest.mark.parametrize("token", [5, -1, 2**32])
def test_a_bad_index_is_reported_at_its_line(token):
    table = nn.Embedding(5, 4)

    def model(tokens):
        return table(tokens)

    with pytest.raises(tl.CompileError, match="out of bounds") as caught:
        compiled(model)(torch.tensor([1, token]))
    position = caught.value.diagnostics[0].position
    assert (position.file, position.line) == (__file__, line_of(model, "table("))


def test_inputs_that_overlap_in_part_of_their_storage():
    def bump(a, b):
        a.add_(1)
        return a * b

    for size in (6, 9):
        ours, theirs = torch.arange(float(size)), torch.arange(float(size))
        assert_close(compiled(bump)(ours[:3], ours[1:4]), bump(theirs[:3], theirs[1:4]))
        assert_close(ours, theirs)


def test_a_write_through_unfold_is_refused():
    def bump(x):
        y = x * 1
        y.unfold(0, 2, 3).add_(1)
        return y

    with pytest.raises(tl.CompileError, match="unfold_backward"):
        compiled(bump)(normal(6))
