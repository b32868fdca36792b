"""Cube and vector work on 3510, as mixed kernels and as kernels of their own, in simulated time.

Exits with 1 if attention's scores reach global memory, or if a mixed kernel is the slower.
"""

import sys

from harness import example, heading, row, simulated

MIB = 2**20

# Heads, queries, keys and width. The values of the first and of the last two are checked.
ATTENTION = [
    (4, 512, 512, 128),
    (32, 512, 512, 128),
    (64, 128, 128, 64),
    (12, 1024, 1024, 64),
    (2, 2048, 2048, 128),
    (1, 4096, 4096, 128),
    (3, 200, 333, 80),
    (1, 2000, 2100, 64),
]

EPILOGUE = """
!a = tensor<4096x256xf16>
!b = tensor<256x2048xf16>
!c = tensor<4096x2048xf32>
func.func @epilogue(%a: !a, %b: !b, %rest: !c) -> !c {
  %c = tile.a_mul_b %a, %b : (!a, !b) -> !c
  %e = tile.exp %c : (!c) -> !c
  %sum = tile.add %e, %rest : (!c, !c) -> !c
  func.return %sum : !c
}"""


def attention(heads, queries, keys, width):
    kv = f"tensor<{heads}x{keys}x{width}xf16>"
    text = example("attention")
    text = text.replace("%k: tensor<4x512x128xf16>, %v: tensor<4x512x128xf16>", "%k: KV, %v: KV")
    text = text.replace(", tensor<4x512x128xf16>) ->", ", KV) ->")
    for old, new in (("512", keys), ("128", width), ("1", 1)):
        text = text.replace(f"<4x512x{old}x", f"<ROWS{new}x")
    return text.replace("ROWS", f"{heads}x{queries}x").replace("KV", kv)


def compare(name, text, *, check=False):
    fused, apart = simulated(text, 3510, check=check), simulated(text, 3510, mix_cores=False)
    row(
        name,
        f"{fused.cycles:,}",
        f"{apart.cycles:,}",
        f"{apart.cycles / fused.cycles:.2f}",
        *(f"{x.gm_write_bytes / MIB:.1f}" for x in (fused, apart)),
        "right" if check else "",
    )
    return fused, apart


def main():
    heading("Program", "Mixed cycles", "Apart", "Gain", "Mixed MiB written", "Apart", "Values")
    met = True
    for shape in ATTENTION:
        heads, queries, _, width = shape
        name = "attention " + ", ".join(map(str, shape))
        check = shape in (ATTENTION[0], *ATTENTION[-2:])
        fused, apart = compare(name, attention(*shape), check=check)
        only_the_result = fused.gm_write_bytes == 4 * heads * queries * width
        met &= only_the_result and fused.workspace_bytes == 0 and fused.cycles < apart.cycles
    for name, text in (("swiglu", example("swiglu")), ("exp(a @ b) + c", EPILOGUE)):
        fused, apart = compare(name, text)
        met &= fused.cycles <= apart.cycles
    return met


if __name__ == "__main__":
    sys.exit(not main())
