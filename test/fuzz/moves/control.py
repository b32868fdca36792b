"""Loops, branches and calls, whose bodies are any other moves."""

from itertools import pairwise

from ..draft import Value, mentions, names, run_block, text_of, types
from ..elements import BOOL, F32
from ..oracle import moved, require
from . import (
    addressing,
    attention,
    axis_ops,
    casts,
    chains,
    cube,
    elementwise,
    indexing,
    layout,
    memory,
    updates,
)

_DEEPEST = 2


def extended(d, x, extra=()):
    """The result of one move on x. If a few are unfit in a row, x."""
    for _ in range(6):
        if (y := d.attempt(d.pick([*d.moves, *extra]), x)) is not None:
            d.values.append(y)
            return y
    return x


def _like(d, x):
    """Some moves on x, whose result is then made to have its type."""
    y = x
    for _ in range(d.pick([0, 1, 1, 1, 2])):
        y = extended(d, y, [layout.slide] * 4)
    y = d.cast(y, x.dtype)
    if y.shape == x.shape:
        return y
    y = d.ranked(y, x.rank, x.rank)
    corner = tuple(slice(min(sizes)) for sizes in zip(x.shape, y.shape))
    semantics = moved(lambda part, x: layout.placed(x, corner, part))
    return d.op("assemble_ssa", [d.view(y, corner), x], semantics, [0] * x.rank)


def _renamed(d, values):
    return [x._replace(name=d.name()) for x in values]


def _assign(table, targets, sources):
    table.update({target.name: table[source.name] for target, source in zip(targets, sources)})


def loop(d, x):
    """A `for` or a `while`. It carries x, and perhaps a tensor that changes places with it."""
    require(len(d.counters) < _DEEPEST)
    x = d.cast(x, F32) if x.dtype == BOOL else x
    starts = [x, d.partner(x, broadcasts=False)] if d.chance(0.4) else [x]
    zero, one, iterations = d.index(0), d.index(1), d.index(d.pick([2, 0, 1, 2, 2, 3]))
    counter, carried, results = Value(d.name(), "index"), _renamed(d, starts), _renamed(d, starts)
    with d.nested() as body:
        _assign(d.table, [counter, *carried], [zero, *starts])
        d.values += carried
        d.counters.append(counter)
        yielded = d.shuffled([_like(d, carried[0]), *carried[1:]])

    def run(table):
        _assign(table, carried, starts)
        for count in range(table[iterations.name]):
            table[counter.name] = count
            run_block(body, table)
            _assign(table, carried, yielded)
        _assign(table, results, carried)

    def bound(parameters, values):
        return ", ".join(f"{a.name} = {b.name}" for a, b in zip(parameters, values))

    if d.chance(0.3):
        state, n = [counter, *carried], d.name()
        tested, kinds = _renamed(d, state), types(state)
        text = f"""{n}, {names(results)} = scf.while ({bound(tested, [zero, *starts])})
    : ({kinds}) -> ({kinds}) {{
  {n}_more = arith.cmpi slt, {tested[0].name}, {iterations.name} : index
  scf.condition({n}_more) {names(tested)} : {kinds}
}} do {{
^bb0({", ".join(f"{x.name}: {x.type}" for x in state)}):
{text_of(body)}
  {n}_next = arith.addi {counter.name}, {one.name} : index
  scf.yield {n}_next, {names(yielded)} : {kinds}
}}"""
    else:
        text = f"""{names(results)} = scf.for {counter.name} = {zero.name} to {iterations.name}
    step {one.name} iter_args({bound(carried, starts)}) -> ({types(carried)}) {{
{text_of(body)}
  scf.yield {names(yielded)} : {types(yielded)}
}}"""
    d.add(text, run)
    d.values += results[1:]
    return results[0]


def _condition(d, x):
    """On a loop's count, or on an element of x."""
    if d.counters and d.chance(0.6):
        counter, one = d.pick(d.counters), d.index(1)
        text = f"arith.cmpi ne, {counter.name}, {one.name} : index"
        return d.scalar(text, "i1", lambda count: count != 1, counter)
    x = d.cast(x, F32)
    at = [d.integer(0, size - 1) for size in x.shape]

    def is_positive(x):
        value, error = x.data[*at], x.bound[*at]
        require(error == 0 or abs(value) > error)
        return value > 0

    element = d.scalar(f"tile.get_data {x.name}{at} : ({x.type}) -> f32", "f32", lambda: None)
    zero = d.scalar("arith.constant 0.0 : f32", "f32", lambda: 0.0)
    return d.scalar(f"arith.cmpf ogt, {element.name}, {zero.name} : f32", "i1", is_positive, x)


def branch(d, x):
    x = d.cast(x, F32) if x.dtype == BOOL else x
    condition, (result,), arms = _condition(d, x), _renamed(d, [x]), []
    for _ in range(2):
        with d.nested() as body:
            arms.append((body, _like(d, x)))

    def run(table):
        body, y = arms[0 if table[condition.name] else 1]
        run_block(body, table)
        _assign(table, [result], [y])

    texts = (f"{{\n{text_of(body)}\n  scf.yield {y.name} : {y.type}\n}}" for body, y in arms)
    d.add(f"{result.name} = scf.if {condition.name} -> ({x.type}) {' else '.join(texts)}", run)
    return result


def call(d, x):
    """A private function that takes all that its body uses. It may get its own result again."""
    x = d.cast(x, F32) if x.dtype == BOOL else x
    first, *results = _renamed(d, [x] * d.integer(2, 3))
    with d.nested() as body:
        _assign(d.table, [first], [x])
        y = _like(d, first)
    used, symbol = mentions(f"{text_of(body)} {y.name}"), f"@g{first.name[2:]}"
    rest = [z for z in dict.fromkeys([*d.arguments, *d.values, *d.counters]) if z.name in used]
    parameters = ", ".join(f"{z.name}: {z.type}" for z in [first, *rest])
    d.functions.append(f"""func.func private {symbol}({parameters}) -> {x.type} {{
{text_of(body)}
  func.return {y.name} : {x.type}
}}
""")
    for given, result in pairwise([x, *results]):

        def run(table, given=given, result=result):
            _assign(table, [first], [given])
            run_block(body, table)
            _assign(table, [result], [y])

        signature = f"({types([given, *rest])}) -> {x.type}"
        d.add(f"{result.name} = func.call {symbol}({names([given, *rest])}) : {signature}", run)
    return results[-1]


MOVES = [
    *(*elementwise.MOVES, *casts.MOVES, *axis_ops.MOVES, *layout.MOVES, *indexing.MOVES),
    *(*cube.MOVES, *memory.MOVES, *[chains.chain] * 10, *[loop] * 4, *[branch] * 3, call, call),
    *(*addressing.MOVES, *updates.MOVES, *attention.MOVES),
]
