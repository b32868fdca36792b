"""`tl.from_torch`: whole models, their leaves, and the files that they are saved as."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import tilec.frontend as tl
from support import ROOT
from support.pytorch import Function, assert_close, imported, normal
from tilec.tools import tile_opt, tile_run


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_minilm_embeds_sentences_as_pytorch_does():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    encoder = transformers.AutoModel.from_pretrained(name).eval()
    sentences = [
        "A heron waits in the shallows for a fish.",
        "The compiler cuts tensors into tiles",
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(sentences, padding=True, return_tensors="pt")
    inputs = tokens["input_ids"], tokens["attention_mask"]
    assert not inputs[1].all()

    def embed(ids, mask):
        states = encoder(ids, mask).last_hidden_state * mask[..., None]
        return nn.functional.normalize(states.sum(1) / mask.sum(1, keepdim=True))

    found = torch.compile(embed, backend=tl.torch_backend, fullgraph=True)(*inputs)
    assert nn.functional.cosine_similarity(found, embed(*inputs)).min() >= 0.9999


def test_identical_layers_share_their_leaves():
    def leaves(layers):
        layer = nn.TransformerEncoderLayer(32, 2, 48, activation="gelu", batch_first=True)
        encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False).eval()
        return imported(encoder, x).profile(x).leaves

    x = normal(1, 8, 32)
    assert leaves(6) <= 1.2 * leaves(2)


def test_a_llama_in_bf16():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 50, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, **heads, use_cache=False, initializer_range=0.1)
    llama = transformers.LlamaForCausalLM(config).to(torch.bfloat16).eval()
    tokens = torch.tensor([[3, 41, 7, 7, 0, 22]])
    assert_close(imported(llama, tokens)(tokens).logits, llama(tokens).logits)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4, dtype=torch.bfloat16)
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x, *, scale):
        self.calls += 1
        x.mul_(scale)
        return {"y": self.layer(x)[:, [2, 0, 3]] * self.calls, "none": None}


@pytest.fixture(scope="module")
def program():
    return torch.export.export(Counter(), (normal(2, 4, dtype=torch.bfloat16),), {"scale": 2})


@pytest.fixture(scope="module")
def model(program):
    return tl.from_torch(program)


def test_a_call_keeps_its_nesting_and_its_writes(program):
    model, eager = tl.from_torch(program), Counter()
    eager.load_state_dict(program.state_dict)
    x, y = (normal(2, 4, dtype=torch.bfloat16) for _ in range(2))
    for _ in range(2):
        found = model(x, scale=2)
        assert found.pop("none") is None
        assert_close([found["y"], x], [eager(y, scale=2)["y"], y])
    assert (model.weights["calls"], program.state_dict["calls"]) == (2, 0)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (3, {"scale": 2}, "with 2x4 of torch.bfloat16 for 'x', not 3x4 of"),
        (2, {"scale": 3}, "with 2 for 'scale', not 3"),
        (2, {}, r"with the arguments \('x',\) and \{'scale'"),
    ],
)
def test_a_call_must_be_like_the_example(model, rows, options, message):
    with pytest.raises(tl.CompileError, match=message):
        model(normal(rows, 4, dtype=torch.bfloat16), **options)


def test_a_saved_model_runs_from_any_level(program, tmp_path, capsys):
    model, x = tl.from_torch(program), normal(2, 4, dtype=torch.bfloat16)
    graph, lowered, given, output = (str(tmp_path / x) for x in ("m.mlir", "n", "x.npy", "y.npy"))
    model.save(graph)
    np.save(given, x.float().numpy())
    expected = model(x, scale=2)["y"].float().numpy()
    assert tile_opt.main([graph, "--tile-compile", "-o", lowered]) == 0
    for file in graph, lowered:
        assert tile_run.main([file, "--input", given, "--output", output, "--check"]) == 0
        np.testing.assert_array_equal(np.load(output), expected)
    assert f'loc("{__file__}":' in (tmp_path / "m.mlir").read_text()
    (tmp_path / "m.npz").unlink()
    assert tile_run.main([graph]) == 1
    assert "m.npz': No such file" in capsys.readouterr().err


def test_dynamic_shapes_are_refused():
    shapes = (({0: torch.export.Dim("rows")},),)
    program = torch.export.export(Function(torch.exp), (normal(3, 4),), dynamic_shapes=shapes)
    with pytest.raises(tl.CompileError, match="dynamic shapes are not supported"):
        tl.from_torch(program)


def test_a_model_must_be_exported_first():
    with pytest.raises(tl.CompileError, match="not a ReLU"):
        tl.from_torch(nn.ReLU())


def test_pytorch_is_needed_only_for_a_call():
    script = (
        "import sys; sys.modules['torch'] = None; from tilec.frontend import *; from_torch(None)"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert "ModuleNotFoundError: tl.from_torch needs PyTorch" in run.stderr


def test_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/pytorch.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert tile_run.main(["model.mlir", "--check"]) == 0
