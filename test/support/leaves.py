"""Short programs on tiles and memrefs, for the opcodes that exist only on chip.

A type is written `l1<16x32xf16>`. The operands' types are left out, and looked up by name:

    %t = l1_copy_in %in0[0, 16] -> l1<16x32xf16>
    l1_copy_out %t, %in1[0, 0]
"""

import re

import numpy as np

from . import tensor_type
from .opcode_cases import Case

_SHORT_TYPE = re.compile(r"\b(ub|l1|l0\w+|bias|fixbuf|reg|tile)<([^>]+)>")
_LINE = re.compile(r"(?:(?P<results>%.*?) = )?(?P<op>.*?)(?: -> (?P<types>.*))?")


def _spelled(match):
    space, body = match.groups()
    return f"tensor<{body}>" if space == "tile" else f"tensor<{body}, #tile.space<{space}>>"


def leaf(body, arrays, subgraph=None):
    """The text of a function whose arguments `%in0`.. are memrefs shaped like `arrays`."""
    types = {f"%in{n}": tensor_type(x).replace("tensor", "memref") for n, x in enumerate(arrays)}
    lines = [f"func.func @f({', '.join(f'{name}: {type_}' for name, type_ in types.items())}) {{"]
    for line in filter(None, map(str.strip, body.splitlines())):
        results, op, given = _LINE.fullmatch(line).groups()
        made = [_spelled(match) for match in _SHORT_TYPE.finditer(given or "")]
        operands = ", ".join(types[name] for name in re.findall(r"%\w+", op))
        if subgraph is not None:
            op = f"{op[:-1]}, " if op.endswith("}") else f"{op} {{"
            op += f"subgraph = {subgraph}}}"
        start = f"{results} = " if results else ""
        lines.append(f"  {start}tile.{op} : ({operands}) -> ({', '.join(made)})")
        types.update(zip(re.findall(r"%\w+", results or ""), made))
    return "\n".join([*lines, "  func.return", "}"])


def in_leaf(opcode, body, inputs, expected, subgraph=0, **options):
    """The case of a program that writes its last arguments, which `expected` gives in full.

    They start as -7 throughout.
    """
    expected = list(expected) if isinstance(expected, tuple) else [expected]
    arrays = [
        *map(np.ascontiguousarray, inputs),
        *(np.full(x.shape, -7).astype(x.dtype) for x in expected),
    ]
    return Case(opcode, leaf(body, arrays, subgraph), arrays, expected, **options)


def placed(x, shape, *offsets):
    """An output of `in_leaf` after `x` has been stored at the offsets."""
    whole = np.full(shape, -7).astype(x.dtype)
    whole[tuple(slice(at, at + size) for at, size in zip(offsets, x.shape, strict=True))] = x
    return whole


def misuse(opcode, operands, results, message, attributes="", offsets=()):
    """One op on function arguments. Types are short ones, or `gm<..>` for a memref."""
    given, due = (
        [_SHORT_TYPE.sub(_spelled, type_).replace("gm<", "memref<") for type_ in types.split()]
        for types in (operands, results)
    )
    names = [f"%a{n}" for n in range(len(given))]
    used = ", ".join(name + at for name, at in zip(names, [*offsets, *[""] * len(names)]))
    start = f"%r:{len(due)} = " if due else ""
    text = f"""
        func.func @f({", ".join(f"{name}: {type_}" for name, type_ in zip(names, given))}) {{
          {start}tile.{opcode} {used} {attributes} : ({", ".join(given)}) -> ({", ".join(due)})
          func.return
        }}"""
    return text, message
