"""Ways to damage a module that is already parsed. What they give parses in the generic form."""

from xdsl.dialects import func
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block, Region
from xdsl.parser import Parser
from xdsl.rewriter import InsertPoint, Rewriter

from tilec.lowering.context import new_context
from tilec.lowering.stages import Stage

_INTEGERS = ["0", "1", "-1", "7", "99", f"{2**40}", f"{2**63 - 1}", "1 : i1", "3 : index"]
_LISTS = [f"array<i64{x}>" for x in ("", ": 0", ": 1, 1", ": -1", ": 0, 1, 2", f": {2**62}, 1")]
_FLOATS = ["0.0", "-1.0", "1.0e300", "0x7FF8000000000000 : f64", "0xFF800000 : f32"]
_OTHERS = [
    "unit",
    '""',
    '"x\\0A\\22*/<"',
    '"\\FF"',
    "[]",
    "[[]]",
    "{}",
    "@f",
    "f32",
    "array<f32: 1.0>",
]
_TYPES = [
    "index",
    "i1",
    "i32",
    "ui8",
    "f16",
    "f64",
    "none",
    "!tile.token",
    "vector<2xi1>",
    "tensor<f32>",
    "tensor<?xi1>",
    "memref<?xf32>",
    "memref<*xf32>",
    "memref<8xf32, 1>",
]
_ANY = [*_INTEGERS, *_LISTS, *_FLOATS, *_OTHERS]

_STAGES = [f'"{stage}"' for stage in Stage]
_ON_MODULES = {
    "tile.arch": ["2201", "3510", "2201 : i16", '"2201"'],
    "npu.stages": [
        *(f"[{', '.join(_STAGES[:count])}]" for count in range(5)),
        *(f"[{stage}, {stage}]" for stage in _STAGES),
    ],
    "tile.tuned": [f'{{"vector 8x8" = {x}, "cube 48x32x64" = {x}}}' for x in _LISTS],
    "sym_name": ['"m"'],
}
_ON_FUNCTIONS = {
    "tile.constants": [
        *('["w"]', '["", ""]', "[1]", "[dense<1> : tensor<i64>]", "[dense<1.0> : tensor<8x8xf32>]"),
        *("[dense<1> : tensor<8x8xi32>]", "[dense<> : tensor<0xf32>]"),
    ],
    "tile.weights": ['"in.mlir"', '"."', '".."', '"a\\00"'],
    "tile.outputs": _LISTS,
    "tile.vector_work": _FLOATS,
    "tile.cube_work": _FLOATS,
    "tile.subgraph_count": _INTEGERS,
    "tile.program_id": _INTEGERS,
    "tile.ready": _LISTS,
    "subgraph": _INTEGERS,
}
_ON_OPS = {"subgraph": _INTEGERS, "label": _OTHERS, "l1_reuse": _LISTS, "inplace": ["true"]}


def damage_module(module, chance):
    for _ in range(chance.choice([1, 1, 2])):
        ops = list(module.body.walk()) or [module]
        # Each kind of op is as likely as any other, however many there are of it.
        name = chance.choice(sorted({op.name for op in ops}))
        op = chance.choice([op for op in ops if op.name == name])
        chance.choice(_WAYS)(module, op, chance)


def _attribute(text):
    return Parser(new_context(), text).parse_attribute()


def _annotate(op, table, chance):
    name = chance.choice(list(table))
    op.attributes[name] = _attribute(chance.choice(table[name] if chance.random() < 0.8 else _ANY))


def _annotate_module(module, op, chance):
    _annotate(module, _ON_MODULES, chance)


def _annotate_function(module, op, chance):
    functions = [op for op in module.ops if isinstance(op, func.FuncOp)]
    _annotate(chance.choice(functions or [module]), _ON_FUNCTIONS, chance)


def _annotate_op(module, op, chance):
    _annotate(op, _ON_OPS, chance)


def _change_attribute(module, op, chance):
    if places := [(table, name) for table in (op.attributes, op.properties) for name in table]:
        table, name = chance.choice(places)
        if chance.random() < 0.3:
            del table[name]
        else:
            alike = [x.attributes[name] for x in module.walk() if name in x.attributes]
            table[name] = chance.choice([*alike[:3], _attribute(chance.choice(_ANY))])


def _change_operands(module, op, chance):
    operands = list(op.operands)
    values = [x for other in (op.parent_op() or op).walk() for x in other.operands]
    if operands and chance.random() < 0.8:
        place = chance.randrange(len(operands))
        alike = [x for x in values if x.type == operands[place].type]
        choices = [[], [chance.choice(values)], *[[chance.choice(alike)]] * 3]
        operands[place : place + 1] = chance.choice(choices)
    elif values:
        operands.append(chance.choice(values))
    op.operands = operands


def _retype(module, op, chance):
    values = [*op.results, *(x for r in op.regions for block in r.blocks for x in block.args)]
    if values := values or list(op.operands):
        types = [x.type for other in module.walk() for x in other.operands]
        new = chance.choice(
            [*chance.choices(types, k=bool(types)), _attribute(chance.choice(_TYPES))]
        )
        Rewriter.replace_value_with_new_type(chance.choice(values), new)


def _move(module, op, chance):
    places = [x for x in module.body.walk() if not op.is_ancestor(x)]
    near = [x for x in places if x.parent is op.parent]
    if places:
        place = chance.choice(near if near and chance.random() < 0.5 else places)
        op.detach()
        Rewriter.insert_op(op, InsertPoint.before(place))


def _repeat(module, op, chance):
    if op.parent is not None:
        Rewriter.insert_op(op.clone(), InsertPoint.after(op))


def _drop(module, op, chance):
    unused = [x for x in module.body.walk() if not any(value.uses for value in x.results)]
    if unused:
        chance.choice(unused).detach()


def _change_regions(module, op, chance):
    owner = chance.choice([op, *(x for x in module.body.walk() if x.regions)])
    way = chance.randrange(6)
    if not owner.regions or way == 0:
        owner.add_region(Region([Block()][: chance.randrange(2)]))
        return
    region = chance.choice(owner.regions)
    if way == 1:
        owner.detach_region(region)
    elif way == 2 or not region.blocks:
        region.add_block(Block())
    elif way == 3:
        region.detach_block(0)
    elif way == 4:
        region.blocks[0].insert_arg(IndexType(), 0)
    else:
        for inner in list(region.blocks[0].ops):
            inner.detach()


_WAYS = [
    *(_annotate_module, _annotate_function, _annotate_op, _change_attribute, _change_attribute),
    *(
        _change_operands,
        _change_operands,
        _move,
        _move,
        _repeat,
        _drop,
        _change_regions,
        _retype,
        _retype,
    ),
]
