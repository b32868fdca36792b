"""Short programs on tiles and memrefs, for the opcodes that exist only on chip.

A type is written `l1<16x32xf16>`. The operands' types are left out, and looked up by name:

    %t = l1_copy_in %in0[0, 16] -> l1<16x32xf16>
    l1_copy_out %t, %in1[0, 0]
"""

import re

from . import memref_type

_SHORT_TYPE = re.compile(r"\b(ub|l1|l0\w+|bias|fixbuf|reg|tile)<([^>]+)>")
_LINE = re.compile(r"(?:(?P<results>%.*?) = )?(?P<op>.*?)(?: -> (?P<types>.*))?")


def _spelled(match):
    space, body = match.groups()
    return f"tensor<{body}>" if space == "tile" else f"tensor<{body}, #tile.space<{space}>>"


def in_full(text):
    return _SHORT_TYPE.sub(_spelled, text)


def leaf(body, arrays, subgraph=None):
    """The text of a function whose arguments `%in0`.. are memrefs shaped like `arrays`."""
    types = {f"%in{n}": memref_type(x) for n, x in enumerate(arrays)}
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
