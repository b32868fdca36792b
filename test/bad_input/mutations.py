"""Ways to damage text and JSON. Most keep the syntax, so that they reach the code behind it."""

import re
from copy import deepcopy

from tilec.tile_dialect.registry import opcodes

NUMBERS = [-(2**63), -7, -1, 0, 0, 1, 1, 2, 3, 17, 64, 1000, 2**31, 2**40, 2**63 - 1, 10**30]
ELEMENTS = ["f32", "f16", "bf16", "f64", "i1", "i4", "i8", "ui8", "i32", "i64", "index", "f8E5M2"]
SPACES = ["gm", "ub", "l1", "l0a", "l0b", "l0c", "bias", "reg"]
TYPES = [
    *("index", "f32", "i1", "none", "!tile.token", "vector<4xf32>", "() -> ()", "i99999999999"),
    *("tensor<f32>", "tensor<0xf32>", "tensor<?xf32>", "tensor<*xf32>", "tensor<1x1x1x1x1x1xf32>"),
    *("memref<f32>", "memref<?x?xf32>", "memref<*xf32>", "memref<8xf32, strided<[2]>>"),
]
ATTRIBUTES = [
    *("unit", "true", '""', '"中\\0A\\FF"', "1.5", "0x7FC00000 : f32", "1.0e999", "[]", "[[0]]"),
    *("[1, 1]", "{}", "@f", "@a::@b", "f32", "array<i64>", "array<i64: -1, 0>", "array<f32: 1.0>"),
    *("dense<1> : tensor<999999x999999xi8>", "[dense<1> : tensor<2xi8>]", "-1", "-1 : index"),
    *("#tile.schedule<loops []>", "#tile.schedule<loops [i0 = ? tasks 3 tile 1], lag 1>"),
]
KEYS = [
    *("subgraph", "address", "axis", "scalar", "inplace", "label", "sub_block", "static_indices"),
    *("tile.arch", "tile.tuned", "tile.constants", "tile.outputs", "npu.stages", "l1_reuse"),
    *("schedule", "tile.schedules"),
]
_JSON = [None, True, 0.5, float("nan"), "", "x", "中\ud800\n", [], [0], [[]], {}, *NUMBERS]

_TOKEN = r'"[^"\n]*"|[%@#!^]?[\w.]+|->|\S'
_NUMBER = r"(?<![%\w.^#])-?\d+|(?<=\dx)\d+"
_TYPE = r"(?:tensor|memref)<(?:[^<>]|<[^<>]*>)*>|\bindex\b|!\w[\w.]*"
_ELEMENT = r"(?<=[x< ])(?:bf16|f\d+\w*|u?i\d+)\b"
_VALUE = r'(?<== )(?:array<[^>]*>|\[[^\]]*\]|"[^"]*"|-?\d[\w.+-]*(?: : \w+)?|true|false)(?=[,}])'


def damaged_text(text, chance):
    for _ in range(chance.choice([1, 1, 1, 2, 3])):
        text = _once(text, chance)
    return text


def _once(text, chance):
    def alike(pattern):
        return re.findall(pattern, text) or [""]

    names = [opcode.name for opcode in opcodes()]
    edits = [
        (_NUMBER, NUMBERS),
        (_NUMBER, NUMBERS),
        (_NUMBER, alike(_NUMBER)),
        (r"(?<=[<x])\d+(?=x)", ["?", 0, 1, 33, 2**20, 2**62]),
        (r"(?<=[<x])\d+x", ["", "1x1x", "2x3x"]),
        (_ELEMENT, ELEMENTS),
        (_TYPE, TYPES),
        (_TYPE, alike(_TYPE)),
        (r"\b(?:tensor|memref)\b", ["tensor", "memref"]),
        (r"(?<=space<)\w+", SPACES),
        (r"%\w+", alike(r"%\w+")),
        (r"%\w+", alike(r"%\w+")),
        (r"@\w+", alike(r"@\w+")),
        (r"\btile\.\w+(?![\w<])", names),
        (r"\b(?:npu|arith|scf)\.\w+", alike(r"\b(?:npu|arith|scf)\.\w+")),
        (r"\b[A-Z][A-Z_\d]*\b", [*alike(r"\b[A-Z][A-Z_\d]*\b"), "S", "M", "AIV0", "ALL"]),
        (_VALUE, ATTRIBUTES),
        (r"\{(?=[\w.]+ =)", [f"{{{chance.choice(KEYS)} = {x}, " for x in ATTRIBUTES]),
        (r"[\w.]+ = [^,{}\n]+(?:, |(?=}))", [""]),
        (r"\[[^\[\]]*\]", ["", "[]", "[0]", "[0, 0, 0]", *alike(r"\[[^\[\]]*\]")]),
        (r", %\w+(?:\[[^\]]*\])?|, (?:tensor|memref)<[^<>]*>", [""]),
        (r"(?m)^.*\n", [""]),
        (r"(?<=\{\n)[^{}]*(?=\})", [""]),
        (r"(?<=loc\()[^()]*", ["", "#loc", "unknown", "fused[]", '"a":0:0', '"in.mlir":9:99999']),
        (r"(?m)^", alike(r"(?m)^.*\n")),
        (_TOKEN, ["", "\\", "²", *alike(_TOKEN)]),
        (r"(?s)(?<=[ (\[]).*", [""]),
    ]
    chance.shuffle(edits)
    for pattern, choices in edits:
        if matches := list(re.finditer(pattern, text)):
            match, new = chance.choice(matches), str(chance.choice(choices))
            # The same change everywhere keeps the types consistent.
            is_everywhere = match[0] and chance.random() < 0.5
            for each in reversed(
                [x for x in matches if x[0] == match[0]] if is_everywhere else [match]
            ):
                text = text[: each.start()] + new + text[each.end() :]
            break
    return text


def damage_json(document, chance):
    places = list(_places(document))
    # Each kind of field is as likely as any other, however many there are of it.
    kinds = list(dict.fromkeys(kind for kind, _, _ in places))
    kind = chance.choice(kinds)
    alike = [(node, key) for other, node, key in places if other == kind]
    (node, key), (donor, place) = chance.choice(alike), chance.choice(alike)
    old, way = node[key], chance.randrange(6)
    if way == 0:
        del node[key]
    elif way == 1:
        node[key] = deepcopy(donor[place])
    elif way == 2 and isinstance(node, list):
        node.insert(key, deepcopy(old))
    else:
        new = chance.choice(NUMBERS if way > 3 and type(old) is int else _JSON)
        for holder, place in alike if way == 5 else [(node, key)]:
            if holder[place] == old:
                holder[place] = deepcopy(new)


def _places(node, kind=""):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        own = f"{kind}.{key}" if isinstance(node, dict) else f"{kind}[]"
        yield own, node, key
        if isinstance(value, dict | list):
            yield from _places(value, own)
