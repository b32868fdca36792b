"""Whole models of transformers, which only the worker that runs them imports."""

import runpy

import pytest
import torch
from torch.nn import functional as F
from xdsl.context import Context

import tilec.frontend as tl
from support import EXAMPLES
from support.pytorch import assert_close, imported
from tilec.transforms.simplify_tensors import SimplifyTensors

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A heron waits in the shallows for a fish.", "The compiler cuts tensors into tiles"]


def leaves_of_checked_minilm(layers):
    """A hazard would raise, and so would anything that the one graph could not hold."""
    from transformers import AutoModel, AutoTokenizer

    encoder = AutoModel.from_pretrained(MINILM, num_hidden_layers=layers).eval()
    tokens = AutoTokenizer.from_pretrained(MINILM)(SENTENCES, padding=True, return_tensors="pt")
    inputs = tokens["input_ids"], tokens["attention_mask"]
    assert not inputs[1].all()

    def embed(ids, mask):
        states = encoder(ids, mask).last_hidden_state * mask[..., None]
        return F.normalize(states.sum(1) / mask.sum(1, keepdim=True))

    runs = []
    options = {"on_profile": runs.append}
    found = torch.compile(embed, backend=tl.torch_backend, fullgraph=True, options=options)(*inputs)
    assert F.cosine_similarity(found, embed(*inputs)).min() >= 0.9999
    (run,) = runs
    return run.leaves


def test_minilm_embeds_as_pytorch_does_and_its_layers_share_their_leaves():
    assert leaves_of_checked_minilm(6) <= 1.2 * leaves_of_checked_minilm(2)


@pytest.mark.exhaustive
def test_a_llama_in_bf16():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 50, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(**sizes, **heads, use_cache=False, initializer_range=0.1)
    llama = LlamaForCausalLM(config).to(torch.bfloat16).eval()
    tokens = torch.tensor([[3, 41, 7, 7, 0, 22]])
    assert_close(imported(llama, tokens)(tokens).logits, llama(tokens).logits)


def test_a_mixtral_with_a_sliding_window():
    from transformers import MixtralConfig, MixtralForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 50, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "sliding_window": 5}
    config = MixtralConfig(**sizes, **heads, use_cache=False, initializer_range=0.1)
    mixtral, tokens = MixtralForCausalLM(config).eval(), torch.arange(3, 39, 3)[None]
    model = imported(mixtral, tokens)
    assert_close(model(tokens).logits, mixtral(tokens).logits)
    # Its mask ends up as comparisons of ranges.
    SimplifyTensors().apply(Context(), module := model.module.clone())
    up_to_softmax = str(module).partition("tile.rowmax_single")[0]
    assert up_to_softmax.count("tile.gather") == 1
    assert "tile.where_ts" in up_to_softmax.splitlines()[-2]


def test_the_example_times_a_llama_without_its_weights(capsys):
    from transformers import LlamaConfig

    llama = runpy.run_path(str(EXAMPLES / "time_llama.py"))
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 50, "num_hidden_layers": 2}
    config = LlamaConfig(**sizes, num_attention_heads=2, num_key_value_heads=1)
    for model, arguments in llama["prefill"](config, 16), llama["decode"](config, 16, 32):
        profile = llama["timed"](llama["exported"](model, arguments), arguments)
        assert not profile.stand_ins
        rows = {(row.scope.rpartition("model.")[2], row.op) for row in profile.ops}
        assert rows >= {
            ("layers.1.mlp.down_proj", "aten.linear"),
            ("layers.0.self_attn", "aten.scaled_dot_product_attention"),
        }
        llama["show"]("A step", profile)
        assert "layers.*.self_attn " in capsys.readouterr().out
