"""The opcodes that HIVM can express. The types are those that `bishengir-opt` 1.2.0 accepts."""

from __future__ import annotations

from ....tile_dialect.dtypes import BYTES, FLOATS, INTS, UINTS, DType
from .. import composed
from ..writer import Rule, by_opcode
from . import moves, vector
from .function import FunctionWriter
from .memrefs import ELEMENT_TYPES

_F32 = frozenset({DType.F32})
_REAL = _F32 | {DType.F16}
_NUMBERS = _REAL | INTS
_BITS = BYTES | INTS | UINTS
_ANY = ELEMENT_TYPES - {DType.I4}
_SUMS = _F32 | {DType.I32}
_FACTORS = FLOATS | {DType.I8}

_Rule = Rule[FunctionWriter]


def _each(op: str, types: frozenset[DType], *, broadcasts: bool = True) -> _Rule:
    return Rule(op, vector.elementwise(op, broadcasts=broadcasts), types)


def _scalar(op: str, types: frozenset[DType], *, is_ordered: bool = False) -> _Rule:
    return Rule(op, vector.with_scalar(op, is_ordered=is_ordered), types)


def _reduction(kind: str, types: frozenset[DType] = _NUMBERS) -> _Rule:
    return Rule("vreduce", vector.reduce_with(kind), types)


def _select(*arms: str | None) -> _Rule:
    return Rule("vsel", vector.select(*arms), FLOATS | INTS)


_ROWS: dict[str, _Rule] = {
    "copy_in ub_copy_in l1_copy_in l1_copy_in_dma permute transpose_movein": Rule(
        "load, nd2nz", moves.move, _ANY
    ),
    "copy_out ub_copy_out l0c_copy_out transpose_moveout assemble atomic_rmw": Rule(
        "store, fixpipe", moves.move, _ANY
    ),
    "copy_ub_to_ub register_copy view assemble_ssa reshape ub_copy_nd2nz": Rule(
        "copy", moves.move, _ANY
    ),
    "l1_to_l0a l1_to_l0b l1_to_l0_at l1_to_l0_bt": Rule("mmadL1", moves.within_matmul, _FACTORS),
    "l1_to_bt": Rule("mmadL1", moves.within_matmul, FLOATS | {DType.I32}),
    "l0c_to_l1": Rule("fixpipe", moves.move, _SUMS),
    "l0c_copy_ub_dual_dst": Rule("fixpipe", moves.halve, frozenset(), _SUMS),
    "ub_copy_l1 ub_copy_l1_nd": Rule("copy", moves.move, frozenset(), _FACTORS),
    "a_mul_b a_mul_bt at_mul_b at_mul_bt a_mulacc_b a_mulacc_bt": Rule(
        "mmadL1", moves.multiply, _FACTORS
    ),
    **{
        name: _each(f"v{name}", _REAL)
        for name in ("abs", "cos", "erf", "exp", "ln", "relu", "rsqrt", "sin", "sqrt", "tanh")
    },
    "reciprocal": _each("vrec", _REAL),
    "neg": Rule("vmul", vector.negate, _NUMBERS),
    "bitwisenot": _each("vnot", _BITS),
    "cast": Rule("vcast", vector.cast, vector.CAST_SOURCES),
    **{mode: Rule("vcast", composed.round_with(mode), _F32) for mode in ("ceil", "floor", "trunc")},
    "round": Rule("vcast", composed.round_with("rint"), _F32),
    "add add_brc": _each("vadd", _NUMBERS),
    "sub sub_brc": _each("vsub", _NUMBERS),
    "mul mul_brc": _each("vmul", _NUMBERS),
    "div div_brc": _each("vdiv", _REAL),
    "maximum max_brc": _each("vmax", _NUMBERS),
    "minimum min_brc": _each("vmin", _NUMBERS),
    "bitwiseand": _each("vand", _BITS),
    "bitwiseor": _each("vor", _BITS),
    "bitwisexor": _each("vxor", _BITS, broadcasts=False),
    "pow": _each("vpow", frozenset({DType.I32}), broadcasts=False),
    "expandexpdif": Rule("vsub, vexp", composed.exp_of_difference, _REAL),
    "adds": _scalar("vadd", _NUMBERS),
    "subs": _scalar("vsub", _NUMBERS, is_ordered=True),
    "muls": _scalar("vmul", _NUMBERS),
    "divs": _scalar("vdiv", _REAL, is_ordered=True),
    "maxs": _scalar("vmax", _NUMBERS),
    "mins": _scalar("vmin", _NUMBERS),
    "bitwiseleftshifts": _scalar("vshl", INTS),
    "bitwiserightshifts": Rule("vshr", vector.with_scalar("vshr", clause="round : false"), INTS),
    "cmp cmps": Rule("vcmp", vector.compare, _NUMBERS),
    "where_tt": _select(None, None),
    "where_ts": _select(None, "scalar"),
    "where_st": _select("scalar", None),
    "where_ss": _select("true_value", "false_value"),
    "rowsum_single rowsumline": _reduction("sum"),
    "rowprod_single rowprodline": _reduction("prod"),
    "rowmax_single rowmaxline": _reduction("max"),
    "rowmin_single rowminline": _reduction("min"),
    "rowargmaxwithvalue_single rowargmaxwithvalue_line": _reduction("max_with_index_left", _REAL),
    "rowargminwithvalue_single rowargminwithvalue_line": _reduction("min_with_index_left", _REAL),
    "cum_sum": Rule("vcumsum", vector.scan("vcumsum"), _NUMBERS | {DType.I64}),
    "cum_prod": Rule("vcumprod", vector.scan("vcumprod"), _REAL),
    "pairsum": Rule("vadd", composed.combine_with("add"), _NUMBERS),
    "pairprod": Rule("vmul", composed.combine_with("mul"), _NUMBERS),
    "pairmax": Rule("vmax", composed.combine_with("maximum"), _NUMBERS),
    "pairmin": Rule("vmin", composed.combine_with("minimum"), _NUMBERS),
    "vec_dup": Rule("vbrc", vector.fill, FLOATS | INTS | {DType.BOOL, DType.I8, DType.I64}),
    "range": Rule("varange", vector.count_up, _F32 | {DType.I32}),
    "expand brcb": Rule("vbrc", vector.expand, _ANY),
    "transpose_vnchwconv": Rule("vtranspose", vector.transpose, _ANY),
    "gather_element": Rule("vgather", vector.gather, FLOATS | INTS),
    "concat": Rule("copy", composed.concatenate, _ANY),
}

RULES = by_opcode(_ROWS)
