"""Checks a model that is imported from PyTorch against PyTorch."""

import inspect

import torch
from torch.utils._pytree import tree_leaves

import tilec.frontend as tl
from tilec.frontend.pytorch.tensors import to_array

_TOLERANCE = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def normal(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(dtype)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(n for n, line in enumerate(lines) if text in line)


def imported(model, *inputs):
    return tl.from_torch(torch.export.export(model, inputs))


def interpreted(model, *inputs):
    """The outputs of the tensor graph, by the reference interpreter."""
    return tl.interpret(model.module, *map(to_array, inputs), *model.weights.values())


def assert_close(found, expected):
    """Equal shapes and types; equal integers; floats within a few roundings."""
    for n, (x, y) in enumerate(zip(tree_leaves(found), tree_leaves(expected), strict=True)):
        if not isinstance(x, torch.Tensor):
            due = to_array(y)
            assert (n, x.shape, x.dtype) == (n, due.shape, due.dtype)
            x = torch.tensor(x.astype(float) if y.is_floating_point() else x).to(y.dtype)
            x = x.reshape(y.shape)
        tolerance = _TOLERANCE.get(y.dtype, 0)
        options = {"rtol": tolerance, "atol": tolerance, "equal_nan": True}
        torch.testing.assert_close(x, y, **options, msg=lambda text, n=n: f"output {n}: {text}")
