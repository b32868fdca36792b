"""The unary, binary, scalar, broadcast and compare_select families."""

import operator

import numpy as np
from scipy import special

from ..draft import Value
from ..elements import F32, FLOATS, I32, U8, is_float
from ..oracle import arithmetic, continuous, exact, moved, require

_EXACT = {"abs": np.abs, "neg": np.negative, "relu": lambda x: np.maximum(x, 0)}
_ANYWHERE = {
    **{name: getattr(np, name) for name in ("tanh", "sin", "cos")},
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "erf": special.erf,
    "erfc": special.erfc,
}
_BELOW_ONE = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log1p", "sinh", "cosh")},
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atanh": np.arctanh,
}
_ABOVE_ONE = {
    "ln": np.log,
    "sqrt": np.sqrt,
    "acosh": np.arccosh,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: x**-0.5,
}
_DISCONTINUOUS = {
    **{name: getattr(np, name) for name in ("ceil", "floor", "trunc", "sign", "isfinite")},
    "round": np.rint,
    "logicalnot": lambda x: x == 0,
}
_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
_ON_INTEGERS = {
    "bitwiseand": operator.and_,
    "bitwiseor": operator.or_,
    "bitwisexor": operator.xor,
    "bitwiseleftshift": operator.lshift,
    "bitwiserightshift": operator.rshift,
    "gcd": np.gcd,
    "floordiv": operator.floordiv,
    "rem": operator.mod,
}
_PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge")


def with_number(d, opcode, x, function, number, **attributes):
    semantics = continuous(lambda x: function(x, number))
    return d.op(opcode, [x], semantics, scalar=number, **attributes)


def _above_one(d, x):
    x = d.op("abs", [d.floating(x)], continuous(np.abs))
    return with_number(d, "adds", x, np.add, 1.5)


def unary(d, x):
    opcode = d.pick(_EXACT)
    return d.op(opcode, [d.typed(x, opcode)], continuous(_EXACT[opcode]))


def transcendental(d, x):
    table = d.pick([_ANYWHERE, _BELOW_ONE, _ABOVE_ONE])
    opcode = d.pick(table)
    x = d.typed(d.floating(x), opcode)
    if table is _BELOW_ONE:
        x = with_number(d, "muls", x, np.multiply, 1 / 64)
    elif table is _ABOVE_ONE:
        x = _above_one(d, x)
    return d.op(opcode, [x], continuous(table[opcode], ulps=8))


def discontinuous(d, x):
    opcode = d.pick(_DISCONTINUOUS)
    x = d.typed(d.exactly(d.floating(x)), opcode)
    return d.op(opcode, [x], exact(_DISCONTINUOUS[opcode]))


def at_the_edges(d, x):
    """Where NaNs and infinities come from: a division by zero, or a function outside its domain."""
    x = d.exactly(d.floating(x))
    opcode = d.pick(["ln", "sqrt", "rsqrt", "reciprocal", "div"])
    # The sign of a computed zero is open, and would decide that of an infinity.
    if opcode in ("rsqrt", "reciprocal"):
        x = d.op("abs", [x], continuous(np.abs))
    if opcode == "div":
        return d.op(opcode, [x, d.argument(x.shape, x.dtype)], continuous(np.divide))
    return d.op(opcode, [x], continuous(_ABOVE_ONE[opcode], ulps=8))


def activation(d, x):
    x, slope = d.floating(x), d.integer(1, 4) / 8

    def leaky(x, slope):
        return np.where(x >= 0, x, slope * x)

    if x.rank < 2 or d.chance(0.5):
        return with_number(d, "lrelu", x, leaky, slope)
    semantics = continuous(lambda x, slopes: leaky(x, slopes.reshape(-1, *[1] * (x.ndim - 2))))
    return d.op("prelu", [x, d.argument([x.shape[1]], x.dtype, 0, 1)], semantics)


def binary(d, x):
    kind = d.pick(_ARITHMETIC)
    opcode = {"max": "maximum", "min": "minimum"}.get(kind, kind)
    x = d.typed(x, opcode)
    semantics = continuous if kind in ("max", "min") else arithmetic
    return d.op(opcode, d.shuffled([x, d.partner(x)]), semantics(_ARITHMETIC[kind]))


def rare_binary(d, x):
    x = d.floating(x)
    y = d.partner(x)
    match d.pick(["div", "hypot", "pow", "atan2", "axpy", "mod", "expandexpdif", "logicaland"]):
        case "div":
            return d.op("div", [x, _above_one(d, y)], continuous(np.divide))
        case "hypot":
            return d.op("hypot", [x, y], continuous(np.hypot, ulps=4))
        case "pow":
            exponent = d.argument(y.shape, x.dtype, -1, 1)
            return d.op("pow", [_above_one(d, x), exponent], continuous(np.power, ulps=8))
        case "atan2":
            return d.op("atan2", [x, _above_one(d, y)], continuous(np.arctan2, ulps=8))
        case "axpy":
            operands = [d.typed(x, "axpy"), d.typed(y, "axpy")]
            return d.op("axpy", operands, continuous(lambda a, b: a + b / 2), scalar=0.5)
        case "expandexpdif":
            column = d.argument([*x.shape[:-1], 1], x.dtype, 3, 4)
            semantics = continuous(lambda a, b: np.exp(a - b), ulps=40)
            return d.op("expandexpdif", [x, column], semantics)
        case "mod":
            return d.op("mod", [d.exactly(x), d.argument(y.shape, x.dtype, 1)], exact(np.fmod))
        case _:
            return d.op("logicaland", [d.exactly(x), d.exactly(y)], exact(np.logical_and))


def with_scalar(d, x):
    kind = d.pick(_ARITHMETIC)
    opcode = "s_" * (x.size < 3000 and d.chance(0.2)) + kind + "s"
    x, reverse, function = d.typed(x, opcode), d.chance(0.3), _ARITHMETIC[kind]
    if d.counters and x.dtype in (F32, I32) and d.chance(0.5):

        def semantics(x, number):
            return continuous(lambda x: function(x, number))(x)

        return d.op(opcode, [x, d.pick(d.counters)], semantics)
    ordered = (lambda x, s: function(s, x)) if reverse else function
    return with_number(d, opcode, x, ordered, d.number(x.dtype), reverse=reverse)


def rare_scalar(d, x):
    x, number = d.floating(x), d.pick([2.0, 0.5, 3.0])
    match opcode := d.pick(["divs", "s_divs", "pows", "mods", "rems"]):
        case "mods" | "rems":
            function = np.fmod if opcode == "mods" else np.remainder
            return with_number(d, opcode, d.exactly(x), function, number)
        case "pows":
            semantics = continuous(lambda x: x**number, ulps=8)
            return d.op(opcode, [_above_one(d, x)], semantics, scalar=number)
        case _:
            require(opcode == "divs" or x.size < 3000)
            if d.chance(0.5):
                return with_number(d, opcode, x, np.divide, number)
            return with_number(
                d, opcode, _above_one(d, x), lambda x, s: s / x, number, reverse=True
            )


def with_run_time_scalar(d, x):
    kind, x = d.pick(_ARITHMETIC), d.floating(x)
    number = d.parameter(Value(f"%in{len(d.arguments)}", "f32"), d.number(F32))

    def semantics(x, number):
        return continuous(lambda x: _ARITHMETIC[kind](x, number))(x)

    return d.op(f"{kind}s", [x, number], semantics)


def on_scalar_pipe(d, x):
    require(x.size < 3000)
    kind = d.pick(_ARITHMETIC)
    x = d.typed(x, f"s_{kind}")
    return d.op(f"s_{kind}", [x, d.partner(x, broadcasts=False)], continuous(_ARITHMETIC[kind]))


def on_integers(d, x):
    opcode = d.pick(_ON_INTEGERS)
    x, function = d.exactly(x), _ON_INTEGERS[opcode]
    x = d.typed(d.cast(x, I32) if is_float(x.dtype) else x, opcode)
    require(x.dtype not in FLOATS)
    if d.chance(0.5):
        return with_number(d, f"{opcode}s", x, function, d.integer(1, 6))
    return d.op(opcode, [x, d.argument(x.shape, x.dtype, 1, 6)], continuous(function))


def by_column(d, x):
    kind = d.pick(_ARITHMETIC)
    x = d.typed(d.ranked(x, 2, 4), f"{kind}_brc")
    column = d.argument([*x.shape[:-1], 1], x.dtype)
    return d.op(f"{kind}_brc", [x, column], continuous(_ARITHMETIC[kind]))


def expand(d, x):
    require(d.unknown is None)
    if 1 not in x.shape:
        axis = d.integer(0, x.rank - 1)
        x = d.view(x, tuple(slice(1 if n == axis else None) for n in range(x.rank)))
    shape = list(x.shape)
    shape[shape.index(1)] = d.size(min(40, d.room // x.size))
    return d.op("expand", [x], moved(lambda x: np.broadcast_to(x, shape)))


def compare(d, x):
    """A mask of bools, or of bits."""
    x, predicate = d.exactly(d.typed(d.floating(x), "cmp")), d.pick(_PREDICATES)
    is_packed = x.shape[-1] % 8 == 0 and d.unknown is None and d.chance(0.5)

    def mask(a, b):
        holds = getattr(operator, predicate)(a, b)
        return np.packbits(holds, -1, bitorder="little") if is_packed else holds

    if d.chance(0.5):
        return d.op("cmp", [x, d.exactly(d.partner(x))], exact(mask), predicate=predicate)
    number = d.number(x.dtype)
    return d.op("cmps", [x], exact(lambda x: mask(x, number)), predicate=predicate, scalar=number)


def select(d, x):
    x = d.floating(x)
    mask = compare(d, x)

    def where(c, a, b):
        c = np.unpackbits(c, -1, bitorder="little") if c.dtype == U8 else c
        return np.where(c, a, b)

    number = d.number(x.dtype)
    fill = x.dtype.type(number)
    match d.pick(["where_tt", "where_ts", "where_st"]):
        case "where_tt":
            return d.op("where_tt", [mask, x, d.partner(x)], moved(where))
        case "where_ts":
            return d.op("where_ts", [mask, x], moved(lambda c, a: where(c, a, fill)), scalar=number)
        case _:
            return d.op("where_st", [mask, x], moved(lambda c, b: where(c, fill, b)), scalar=number)


def fused(d, x):
    x = d.floating(x)
    t, a, b, c, e = x.type, *(d.name() for _ in range(4))
    region = f""" {{
^bb0({a}: {t}, {b}: {t}):
  {c} = tile.maximum {a}, {b} : ({t}, {t}) -> {t}
  {e} = tile.sub {c}, {a} : ({t}, {t}) -> {t}
  tile.yield {e} : ({t}) -> ()
}}"""

    def semantics(a, b):
        return continuous(np.subtract)(continuous(np.maximum)(a, b), a)

    return d.op("fused_op", [x, d.partner(x, broadcasts=False)], semantics, region=region)


MOVES = [
    *(unary, transcendental, discontinuous, at_the_edges, activation, binary, binary, binary),
    *(rare_binary, with_scalar, with_scalar, rare_scalar, with_run_time_scalar, on_scalar_pipe),
    *(on_integers, by_column, expand, compare, select, fused),
]
