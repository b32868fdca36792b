"""Inferred result types are those of the opcodes' own test programs."""

import runpy
from functools import cache

import pytest

from support import ROOT, parse
from tilec.tile_dialect.building import Builder, CompileError
from tilec.tile_dialect.ops.opcode import Opcode
from tilec.tile_dialect.registry import lookup
from tilec.tile_dialect.types.shaped import Shaped

FOLLOW_FROM_OPERANDS = {"unary", "binary", "binary_scalar", "scalar_pipe", "reduce"}


@cache
def uses():
    """One use of each opcode on whole tensors, and one on tiles, where there are such."""
    found = {}
    for path in sorted((ROOT / "test/opcodes/cases").glob("*.py")):
        cases = {case.opcode: case for case in runpy.run_path(str(path)).get("CASES", ())}
        for case in cases.values():
            for op in parse(case.text).walk():
                if isinstance(op, Opcode) and op.outputs and not op.regions:
                    found[op.opcode, Shaped.of(op.result).space] = op
    return list(found.values())


def rebuilt(op, **given):
    inputs, offsets, valid, _ = op.parts
    with Builder.before(op) as b:
        attributes = op.option_attributes()
        built = b.op(
            op.opcode, *inputs, offsets=offsets, valid=valid, attributes=attributes, **given
        )
    return [Shaped.of(value.type) for value in built.results]


def inferred(opcode, operands, given):
    b = Builder()
    with b.function("f") as f:
        spelled = (text.split("x") for text in operands)
        inputs = [f.tensor("x", list(map(int, sizes)), dtype) for *sizes, dtype in spelled]
        results = b.op(opcode, *inputs, **given).results
    return [str(Shaped.of(value.type)) for value in results]


def test_plain_families_need_no_help():
    plain = [op for op in uses() if lookup(op.opcode).family in FOLLOW_FROM_OPERANDS]
    assert len(plain) > 100
    for op in plain:
        assert rebuilt(op) == list(op.signature.results), op.name


def test_the_first_result_settles_the_others():
    for op in uses():
        shape, dtype, space = Shaped.of(op.result)
        found = rebuilt(op, shape=[max(size, -1) for size in shape], dtype=dtype, space=space)
        assert found == list(op.signature.results), op.name


def test_explicit_types_are_taken():
    for op in uses():
        assert rebuilt(op, types=[x.type for x in op.outputs]) == list(op.signature.results)


@pytest.mark.parametrize(
    ("opcode", "operands", "given", "due"),
    [
        ("a_mul_bt", ["2x8x32xf16", "16x32xf16"], {}, ["2x8x16xf32"]),
        ("a_mul_b", ["8x32xi8", "32x16xi8"], {}, ["8x16xi32"]),
        ("a_mul_b", ["8x32xf16", "32x16xf16"], {"dtype": "f16"}, ["8x16xf16"]),
        ("cmp", ["8x1xf32", "1x16xf32"], {"predicate": "lt"}, ["8x16xi1"]),
        ("cmp", ["8x16xf32", "8x16xf32"], {"predicate": "lt", "mode": "bit"}, ["8x2xui8"]),
        ("where_tt", ["8x16xi1", "8x1xf16", "8x16xf16"], {}, ["8x16xf16"]),
        ("concat", ["8x4xf32", "8x6xf32"], {"axis": 1}, ["8x10xf32"]),
        ("permute", ["2x3x8xf32"], {"perm": [1, 0, 2]}, ["3x2x8xf32"]),
        ("gather", ["9x8xf32", "2x3xi32"], {"axis": 0}, ["2x3x8xf32"]),
        ("topk", ["4x64xf32"], {"k": 5}, ["4x5xf32", "4x5xi32"]),
        ("pad", ["4x6xf32"], {"pad_right": 2, "scalar": 0}, ["4x8xf32"]),
        ("onehot", ["4xi32"], {"num_classes": 7}, ["4x7xi64"]),
        ("view_type", ["4x8xf32"], {"dtype": "f16"}, ["4x16xf16"]),
        ("conv2d", ["1x4x8x8xf16", "6x4x3x3xf16"], {}, ["1x6x6x6xf32"]),
        ("cube_conv_d2s", ["1x4x8x8xf16", "8x4x3x3xf16"], {"block": 2}, ["1x2x12x12xf32"]),
        ("rowargmaxwithvalue_single", ["4x64xf16"], {}, ["4x1xf16", "4x1xi32"]),
    ],
)
def test_result_types_that_are_worked_out_by_hand(opcode, operands, given, due):
    assert inferred(opcode, operands, given) == due


@pytest.mark.parametrize(
    ("opcode", "operands", "given", "message"),
    [
        ("reshape", ["4x8xf32"], {}, "needs a shape"),
        ("cast", ["4x8xf32"], {}, "needs a dtype"),
        ("a_mul_b", ["8x32xi8", "32x16xi8"], {"scale": 0.5}, "needs a dtype: one of i8, f16"),
        ("a_mul_b", ["8x32xf16", "16x16xf16"], {}, "K is 32 in one and 16 in the other"),
        ("where_tt", ["8x2xi8", "8x16xf32", "8x16xf32"], {}, "the condition must be i1"),
        ("topk", ["4x3xf32"], {"k": 5}, "cannot take 5 of 3 elements"),
        ("add", ["4x8xf32", "4x8xf32"], {"shape": [4, 9]}, "must have shape 4x8, not 4x9"),
    ],
)
def test_the_refusal_names_what_is_wrong(opcode, operands, given, message):
    with pytest.raises(CompileError, match=message):
        inferred(opcode, operands, given)
