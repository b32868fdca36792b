"""Times Llama-3-8B on a 910B2 without its weights, and shows where the time goes.

It needs PyTorch and transformers, and downloads nothing.
"""

import re
from collections import defaultdict

import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import tilec.frontend as tl

LLAMA_3_8B = LlamaConfig(
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=8192,
    rope_theta=500000.0,
)
PART, PROMPT, CACHE = "910B2", 2048, 4096
ROWS = 12


def without_weights(config):
    with torch.device("meta"):
        return LlamaForCausalLM(config).to(torch.bfloat16).eval()


def prefill(config=LLAMA_3_8B, tokens=PROMPT):
    """A model and its arguments, for the logits that follow a prompt."""
    ids = torch.randint(config.vocab_size, (1, tokens), generator=torch.Generator().manual_seed(0))
    return without_weights(config), {"input_ids": ids, "use_cache": False, "logits_to_keep": 1}


def decode(config=LLAMA_3_8B, position=PROMPT, cache=CACHE):
    """Likewise for one more token, which is written to a static cache."""
    model = without_weights(config)
    model.generation_config.cache_implementation = "static"
    step = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=cache)
    return step, {"input_ids": torch.tensor([[7]]), "cache_position": torch.tensor([position])}


def exported(model, arguments):
    """PyTorch wants the inputs on the model's device. `time` gets the real ones."""
    like = {name: x.to("meta") if torch.is_tensor(x) else x for name, x in arguments.items()}
    with torch.no_grad():
        return torch.export.export(model, (), like)


def timed(program, arguments):
    return tl.from_torch(program, arch=PART).time(**arguments)


def show(title, profile):
    """The costliest ops, each summed over the layers."""
    groups = defaultdict(list)
    for row in profile.ops:
        groups[re.sub(r".*layers\.\d+", "layers.*", row.scope), row.op].append(row)
    cycles = {key: sum(row.cycles for row in rows) for key, rows in groups.items()}
    print(f"\n{title} on a {PART}: {profile.time_us / 1000:,.2f} ms simulated")
    print(f"{'share':>6} {'ms':>8} {'/bound':>7} {'GB':>8}  {'module':35} op")
    for key in sorted(groups, key=cycles.get, reverse=True)[:ROWS]:
        share, rows = cycles[key] / profile.cycles, groups[key]
        ratio = cycles[key] / max(sum(row.bound_cycles for row in rows), 1)
        moved = sum(row.gm_bytes for row in rows) / 1e9
        figures = f"{share:6.1%} {share * profile.time_us / 1000:8.2f} {ratio:7.2f} {moved:8.2f}"
        print(f"{figures}  {key[0]:35} {key[1]}")


if __name__ == "__main__":
    for title, step in (f"Prefill of {PROMPT:,} tokens", prefill), ("Decode step", decode):
        model, arguments = step()
        show(title, timed(exported(model, arguments), arguments))
