"""The opcodes that PTO-ISA can express. The types are those that its manual gives for each chip."""

from __future__ import annotations

from ....tile_dialect.dtypes import BYTES, FLOATS, FP8, INTS, UINTS, DType
from .. import composed
from ..writer import Rule, by_opcode
from . import masks, moves, vector
from .expressions import ELEMENT_TYPES
from .kernel import KernelWriter
from .vector import Binary, WithScalar

_NONE = frozenset[DType]()
_F32 = frozenset({DType.F32})
_REAL = _F32 | {DType.F16}
_NUMBERS = _REAL | INTS
_WIDER = UINTS | {DType.BF16}
_WIDEST = _WIDER | BYTES
_BITS = BYTES | INTS | UINTS
_ANY = frozenset(ELEMENT_TYPES) - FP8
_NARROW = _ANY - {DType.I64, DType.U64}
_SUMS = _F32 | {DType.I32}
_FACTORS = FLOATS | {DType.I8}

_Rule = Rule[KernelWriter]


def _unary(function: str, types: frozenset[DType]) -> _Rule:
    return Rule(function, vector.unary(function), types)


def _arithmetic(stem: str, types: frozenset[DType], more: frozenset[DType]) -> _Rule:
    write = Binary(stem, combines=True, commutes=stem not in ("SUB", "DIV"))
    return Rule(f"T{stem}, TROWEXPAND{stem}, TCOLEXPAND{stem}", write, types, more)


def _binary(write: Binary, types: frozenset[DType], more: frozenset[DType] = _NONE) -> _Rule:
    return Rule(f"T{write.stem}", write, types, more)


def _scalar(write: WithScalar, types: frozenset[DType], more: frozenset[DType] = _NONE) -> _Rule:
    return Rule(write.function, write, types, more)


def _reduction(stem: str) -> _Rule:
    return Rule(f"TROW{stem}, TCOL{stem}", vector.reduce_with(stem), _NUMBERS)


def _move(functions: str, types: frozenset[DType] = _ANY) -> _Rule:
    return Rule(functions, moves.move, types, FP8)


_ROWS: dict[str, _Rule] = {
    "copy_in ub_copy_in l1_copy_in l1_copy_in_dma permute transpose_movein": _move("TLOAD"),
    "copy_out ub_copy_out l0c_copy_out transpose_moveout assemble atomic_rmw": _move("TSTORE"),
    "copy_ub_to_ub register_copy view assemble_ssa reshape ub_copy_nd2nz": _move("TMOV, TOR"),
    "l1_to_l0a l1_to_l0b l1_to_l0_at l1_to_l0_bt": _move("TEXTRACT", _FACTORS),
    "l1_to_bt l1_to_fix_quant_pre": Rule("TMOV", moves.move, _ANY),
    "l0c_to_l1": Rule("TINSERT", moves.move, _SUMS),
    "l0c_copy_ub": Rule("TEXTRACT", moves.move, _NONE, _SUMS),
    "l0c_copy_ub_dual_dst": Rule("TEXTRACT", moves.halve, _NONE, _SUMS),
    "ub_copy_l1 ub_copy_l1_nd": Rule("TINSERT", moves.move, _NONE, _FACTORS | FP8),
    "a_mul_b a_mul_bt at_mul_b at_mul_bt": Rule(
        "TMATMUL, TMATMUL_BIAS", moves.multiply, _FACTORS, FP8
    ),
    "a_mulacc_b a_mulacc_bt": Rule("TMATMUL_ACC", moves.multiply, _FACTORS, FP8),
    "abs": _unary("TABS", _REAL),
    "exp": _unary("TEXP", _REAL),
    "ln": _unary("TLOG", _REAL),
    "neg": _unary("TNEG", _NUMBERS),
    "relu": _unary("TRELU", _REAL),
    "rsqrt": Rule("TRSQRT", vector.reciprocal_root, _REAL),
    "sqrt": _unary("TSQRT", _REAL),
    "bitwisenot": _unary("TNOT", frozenset({DType.I16, DType.U16})),
    "reciprocal": Rule("TDIVS", vector.reciprocal, _REAL),
    "cast": Rule("TCVT", vector.cast, _ANY - {DType.BOOL}, FP8),
    **{mode: Rule("TCVT", composed.round_with(mode), _F32) for mode in ("ceil", "floor", "trunc")},
    "round": Rule("TCVT", composed.round_with("rint"), _F32),
    "add add_brc": _arithmetic("ADD", _NUMBERS, _WIDEST),
    "sub sub_brc": _arithmetic("SUB", _NUMBERS, _WIDEST),
    "mul mul_brc": _arithmetic("MUL", _NUMBERS, _WIDER),
    "div div_brc": _arithmetic("DIV", _REAL, _NONE),
    "maximum max_brc": _arithmetic("MAX", _NUMBERS, _WIDEST),
    "minimum min_brc": _arithmetic("MIN", _NUMBERS, _WIDEST),
    "bitwiseand": _binary(Binary("AND"), _BITS),
    "bitwiseor": _binary(Binary("OR"), _BITS),
    "bitwisexor": _binary(Binary("XOR", takes_scratch=True), _NONE, _BITS),
    "bitwiseleftshift": _binary(Binary("SHL"), _NONE, _BITS),
    "bitwiserightshift": _binary(Binary("SHR"), _NONE, _BITS),
    "mod": _binary(Binary("FMOD", algorithm="Fmod"), _NONE, _F32),
    "pow": _binary(Binary("POW", takes_scratch=True, algorithm="Pow"), _NONE, _REAL),
    "axpy": Rule("TAXPY", vector.add_scaled, _REAL),
    "expandexpdif": Rule("TSUB, TEXP", composed.exp_of_difference, _REAL),
    "adds": _scalar(WithScalar("TADDS"), _NUMBERS, _WIDEST),
    "subs": Rule("TSUBS, TADDS", vector.subtract_scalar, _NUMBERS, _WIDEST),
    "muls": _scalar(WithScalar("TMULS"), _NUMBERS, _WIDER),
    "divs": Rule("TDIVS", vector.divide_scalar, _REAL),
    "maxs": _scalar(WithScalar("TMAXS"), _NUMBERS, _WIDEST),
    "mins": _scalar(WithScalar("TMINS"), _NUMBERS, _WIDEST),
    "lrelu": _scalar(WithScalar("TLRELU"), _REAL),
    "bitwiseands": _scalar(WithScalar("TANDS", spoils_result=True), _BITS),
    "bitwiseors": _scalar(WithScalar("TORS", spoils_result=True), _BITS),
    "bitwisexors": _scalar(WithScalar("TXORS", takes_scratch=True), _NONE, _BITS),
    "bitwiseleftshifts": _scalar(WithScalar("TSHLS"), INTS | UINTS, BYTES),
    "bitwiserightshifts": _scalar(WithScalar("TSHRS"), INTS | UINTS, BYTES),
    "mods": _scalar(WithScalar("TFMODS", commutes=False, algorithm="FmodS"), _NONE, _F32),
    "pows": _scalar(
        WithScalar("TPOWS", commutes=False, takes_scratch=True, algorithm="Pow"), _NONE, _REAL
    ),
    "cmp cmps": Rule("TCMP, TCMPS", masks.compare, _REAL),
    "where_tt": Rule("TSEL", masks.select_tiles, FLOATS | INTS),
    "where_ts": Rule("TSELS", masks.select_tile_or_scalar, _NUMBERS),
    "where_st": Rule("TNOT, TSELS", masks.select_scalar_or_tile, _NUMBERS),
    "where_ss": Rule("TEXPANDS, TSELS", masks.select_scalars, _NUMBERS),
    "rowsum_single rowsumline": _reduction("SUM"),
    "rowprod_single rowprodline": _reduction("PROD"),
    "rowmax_single rowmaxline": _reduction("MAX"),
    "rowmin_single rowminline": _reduction("MIN"),
    "rowargmax_single rowargmaxwithvalue_single": Rule(
        "TROWARGMAX", vector.find_with("MAX"), _NONE, _REAL
    ),
    "rowargmin_single rowargminwithvalue_single": Rule(
        "TROWARGMIN", vector.find_with("MIN"), _NONE, _REAL
    ),
    "pairsum": Rule("TADD", composed.combine_with("add"), _NUMBERS),
    "pairprod": Rule("TMUL", composed.combine_with("mul"), _NUMBERS),
    "pairmax": Rule("TMAX", composed.combine_with("maximum"), _NUMBERS),
    "pairmin": Rule("TMIN", composed.combine_with("minimum"), _NUMBERS),
    "vec_dup": Rule("TEXPANDS", vector.fill, _NARROW),
    "range": Rule("TCI", vector.count_up, _F32 | {DType.I32}),
    "expand brcb": Rule("TROWEXPAND, TCOLEXPAND", vector.expand, _NARROW),
    "transpose_vnchwconv": Rule("TTRANS", vector.transpose, _NARROW),
    "concat": Rule("TMOV, TOR", composed.concatenate, _ANY),
}

RULES = by_opcode(_ROWS)
