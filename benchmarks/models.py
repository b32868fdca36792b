"""Pretrained models on the simulator, against PyTorch: `python benchmarks/models.py [NAME]...`

It needs the extra `torch` and transformers, and loads the weights from Hugging Face.
"""

import gc
import sys
from dataclasses import dataclass

import torch
import transformers
from harness import heading, row
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

import tilec.frontend as tl

SENTENCES = [
    "A heron waits in the shallows for a fish.",
    "The compiler cuts tensors into tiles",
    "Rain is due before the ferry leaves.",
]
PROMPT = "In the morning she poured herself a cup of"
LEAST_COSINE = 0.9999
MOST_LEAVES = 1.2
"""Of an encoder with six layers, for each leaf of one with two."""


@dataclass(frozen=True)
class Row:
    given: str
    outcome: str
    is_met: bool
    profile: tl.Profile


def simulated(function, *inputs):
    """What it gives on the simulator and in PyTorch, and its figures."""
    profiles = []
    options = {"on_profile": profiles.append}
    torch.compiler.reset()
    compiled = torch.compile(function, backend=tl.torch_backend, fullgraph=True, options=options)
    with torch.no_grad():
        return compiled(*inputs), function(*inputs), *profiles


def minilm(layers=6):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    encoder = transformers.AutoModel.from_pretrained(name, num_hidden_layers=layers).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")

    def embed(ids, mask):
        states = encoder(ids, mask).last_hidden_state * mask[..., None]
        return nn.functional.normalize(states.sum(1) / mask.sum(1, keepdim=True))

    found, expected, profile = simulated(embed, tokens["input_ids"], tokens["attention_mask"])
    cosine = nn.functional.cosine_similarity(found.double(), expected.double()).min().item()
    given = "{} sentences of {} tokens".format(*tokens["input_ids"].shape)
    return Row(given, f"least cosine 1 - {1 - cosine:.0e}", cosine >= LEAST_COSINE, profile)


def distilgpt2():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(PROMPT, return_tensors="pt")["input_ids"]
    *logits, profile = simulated(lambda x: model(x, use_cache=False, logits_to_keep=1).logits, ids)
    return _choice(f"{ids.numel()} tokens", logits, lambda n: repr(tokenizer.decode(n)), profile)


class Block(nn.Module):
    """The attributes here and in `ResNet18` have the names of the weights."""

    def __init__(self, inputs, width):
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = (
            nn.Conv2d(inputs, width, 3, stride, 1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x):
        y = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(y)) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


def resnet18():
    model = ResNet18().eval()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    line = torch.linspace(-1, 1, 224)
    radius, angle = torch.hypot(line, line[:, None]), torch.atan2(line, line[:, None])
    spiral = torch.sin(30 * radius + angle + torch.tensor([0, 0.5, 1])[:, None, None])
    *logits, profile = simulated(model, 2 * spiral[None])
    return _choice("a spiral of 224x224", logits, "class {}".format, profile)


def _choice(given, logits, name_of, profile):
    found, expected = (x.argmax().item() for x in logits)
    gap = torch.sub(*logits).abs().max()
    outcome = f"{name_of(found)}, PyTorch {name_of(expected)}; logits within {gap:.0e}"
    return Row(given, outcome, found == expected, profile)


MODELS = {
    "minilm": minilm,
    "minilm-2-layers": lambda: minilm(2),
    "distilgpt2": distilgpt2,
    "resnet18": resnet18,
}


def main(names):
    if unknown := set(names) - set(MODELS):
        sys.exit(f"no model {min(unknown)}; there are {', '.join(MODELS)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    gc.set_threshold(100_000)
    heading(
        "Model", "Input", "Result", "Leaves", "Tasks", "Simulated µs", "Compile s", "Simulate s"
    )
    rows = {}
    for name in names or MODELS:
        rows[name] = found = MODELS[name]()
        run, outcome = found.profile, found.outcome + " (missed)" * (not found.is_met)
        times = f"{run.time_us:.0f}", f"{run.compile_s:.1f}", f"{run.simulate_s:.1f}"
        row(name, found.given, outcome, run.leaves, run.tasks, *times)
    is_met = all(found.is_met for found in rows.values())
    if {"minilm", "minilm-2-layers"} <= set(rows):
        ratio = rows["minilm"].profile.leaves / rows["minilm-2-layers"].profile.leaves
        print(f"\nSix layers have {ratio:.2f} times the leaves of two; the limit is {MOST_LEAVES}.")
        is_met &= ratio <= MOST_LEAVES
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
