"""A model's writes to its inputs and buffers touch only what they change."""

import pytest
import torch
import torch.nn.functional as F

import tilec.frontend as tl
from support.pytorch import Function, assert_close, normal

SHAPE = 2, 2, 3, 128, 32
"""Layers, sequences, heads, positions, features."""


def _assign(cache, key, new):
    cache[key] = new


def _each_sequence(cache, at, new):
    cache[1, torch.arange(2), :, at] = new[:, :, 0]


def _scatter(cache, at, new):
    cache[1].scatter_(2, at.view(2, 1, 1, 1).expand(2, 3, 1, 32), new[:, :, :1])


def _grow(cache, at, new):
    cache[1, :, :, 7:9] += new


WRITES = {
    "index_copy_": lambda c, at, new: c[1].index_copy_(2, at, new),
    "index_put_": lambda c, at, new: _assign(c, (1, slice(None), slice(None), at - 128), new),
    "index_add_": lambda c, at, new: c[1].index_add_(2, at // 64, new),
    "index_add_ of one": lambda c, at, new: c[0].index_add_(2, at[:1], new[:, :, :1], alpha=2),
    "each sequence": _each_sequence,
    "scatter_": _scatter,
    "slice": lambda c, at, new: _assign(c, (1, slice(None), slice(None), slice(7, 9)), new),
    "+=": _grow,
    "copy_": lambda c, at, new: c[0].narrow(2, 5, 2).copy_(new),
    "zero_": lambda c, at, new: c[:, 1, :, 9].zero_(),
    "some sequences": lambda c, at, new: c[1, :1].index_copy_(2, at, new[:1]),
    "view": lambda c, at, new: c[1].view(-1, 32).index_copy_(0, at * 5, new[0, 0]),
    "transpose": lambda c, at, new: c[1].transpose(1, 2).index_copy_(1, at, new.transpose(1, 2)),
}


def _step(write):
    def step(cache, at, new):
        write(cache, at, new)
        return new + 1

    return step


def _inputs(dtype):
    return normal(*SHAPE, dtype=dtype), torch.tensor([77, 70]), normal(2, 3, 2, 32, dtype=dtype)


@pytest.mark.parametrize("name", WRITES)
@pytest.mark.parametrize(
    ("arch", "dtype"), [(2201, torch.bfloat16), (3510, torch.float32)], ids=str
)
def test_an_exported_write_moves_only_its_rows(name, arch, dtype):
    step, inputs, due = _step(WRITES[name]), _inputs(dtype), _inputs(dtype)
    model = tl.from_torch(torch.export.export(Function(step), _inputs(dtype)), arch=arch)
    assert_close((model(*inputs), inputs), (step(*due), due))
    profile = model.time(*inputs)
    assert profile.gm_read_bytes + profile.gm_write_bytes < inputs[0].nbytes // 3


def test_torch_compile_writes_in_place_too():
    profiles, step = [], _step(WRITES["index_copy_"])
    inputs, due = _inputs(torch.float32), _inputs(torch.float32)
    options = {"on_profile": profiles.append}
    compiled = torch.compile(step, backend=tl.torch_backend, options=options, fullgraph=True)
    assert_close((compiled(*inputs), inputs), (step(*due), due))
    assert profiles[0].gm_write_bytes == 2 * inputs[2].nbytes


class _Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for name in "keys", "values":
            self.register_buffer(name, normal(1, 2, 256, 32, dtype=torch.float16) * len(name) / 8)

    def forward(self, q, k, v, at):
        keys, values = self.keys.index_copy_(2, at, k), self.values.index_copy_(2, at, v)
        return F.scaled_dot_product_attention(q, keys, values, torch.arange(256)[None] <= at)


def test_attention_reads_the_buffers_that_each_step_has_written():
    eager, tokens = _Decoder(), normal(3, 3, 1, 2, 1, 32, dtype=torch.float16)
    model = tl.from_torch(torch.export.export(_Decoder(), (*tokens[0].clone(), torch.tensor([0]))))
    for position, token in enumerate(tokens):
        inputs = *token, torch.tensor([position])
        assert_close(model(*inputs), eager(*inputs))
    assert_close([model.weights["keys"], model.weights["values"]], [eager.keys, eager.values])
    assert model.time(*inputs).gm_write_bytes < eager.keys.nbytes


@pytest.mark.parametrize("position", [128, -1])
def test_a_call_that_fails_writes_nothing(position):
    cache, at, new = _inputs(torch.float32)
    model = tl.from_torch(
        torch.export.export(Function(_step(WRITES["index_copy_"])), (cache, at, new))
    )
    with pytest.raises(tl.CompileError, match="out of bounds"):
        model(cache, torch.tensor([3, position]), new)
    assert torch.equal(cache, normal(*SHAPE))
