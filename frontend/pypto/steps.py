"""Translates an op of PyPTO's into one of our opcodes, and refuses what it does not understand."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from xdsl.ir import Attribute

from ...tile_dialect.diagnostics import OpError, format_shape
from ...tile_dialect.ops import copy, view
from ...tile_dialect.ops.matmul import MatmulOp
from ...tile_dialect.ops.opcode import OPCODES, Opcode, Signature
from ...tile_dialect.ops.options import OptionValue, check_names, read_options, to_attribute
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.types.rounding import MODES
from .expressions import Expressions, Reader
from .graph import WHICH_DUMP, LogicalTensor, Op, look_up
from .records import Record, checked

RENAMINGS = (view.ViewOp, view.AssembleOp, view.ReshapeOp)
"""After PyPTO has placed its buffers, these move nothing: operand and result share their bytes."""

_COPIES = (
    copy.CopyInOp,
    copy.CopyOutOp,
    copy.L1ToL0aOp,
    copy.L1ToL0bOp,
    copy.L1ToL0AtOp,
    copy.L1ToL0BtOp,
)

# PyPTO prints names with capitals and underscores of its own: `L1_TO_L0Bt` is `l1_to_l0_bt`.
_KNOWN = {
    name.replace("_", ""): opcode
    for name, opcode in OPCODES.items()
    if issubclass(opcode, VectorOp | MatmulOp) or opcode in (*_COPIES, *RENAMINGS)
}

_BOOKKEEPING = frozenset(
    {
        "GmTensorParamIdxInCallFunc",
        "INPLACE_IDX",
        "IS_CUBE",
        "isInplace",
        "last_use",
        "remain_redundant_op_flag",
        "row_pad",
    }
)
_REPEATED_ELSEWHERE = frozenset(
    {"EXPANDDIM", "l1_to_l0_offset", "l1_to_l0_tile", "shape", "validShape"}
)
_ONLY_WHEN_OFF = frozenset(
    {
        "act_k",
        "act_m",
        "act_n",
        "cmp_mode",
        "copy_in_l1_padding_mode",
        "curH",
        "curW",
        "flag",
        "gm_acc",
        "has_bias",
        "inner_value",
        "is_nz",
        "matmul_nz_attr",
        "outer_value",
        "relu_type",
        "scale_value",
        "trans_mode",
        "whereBitMode",
    }
)
_PREDICATES = dict(enumerate(("eq", "ne", "lt", "le", "gt", "ge")))


@dataclass(frozen=True)
class Step:
    opcode: type[Opcode]
    attributes: Mapping[str, Attribute]
    inputs: tuple[LogicalTensor, ...]
    results: tuple[LogicalTensor, ...]
    """For a store, the tensor that it writes into."""
    scratch: tuple[LogicalTensor, ...]
    offsets: Expressions = ()
    """For a copy or a view: into the larger of its two ends."""
    valid: Expressions = ()

    @property
    def is_store(self) -> bool:
        return self.opcode is copy.CopyOutOp

    @property
    def renames_global_tensor(self) -> bool:
        return self.opcode in RENAMINGS and not self.results[0].shaped.on_chip

    @property
    def signature(self) -> Signature:
        inputs, results = (tuple(x.shaped for x in group) for group in (self.inputs, self.results))
        options = read_options(self.opcode.options, self.attributes)
        if self.is_store:
            return Signature((*inputs, *results), (), options)
        return Signature(inputs, results, options)


def step_of(op: Op) -> Step:
    """Raises `OpError`."""
    opcode = _KNOWN.get(op.opcode.lower().replace("_", ""))
    if opcode is None:
        raise OpError("this opcode is not supported")
    inputs = [tensor.shaped for tensor in op.inputs]
    count = opcode.result_count(inputs)
    is_transfer = issubclass(opcode, TransferOp)
    if len(op.outputs) < count or (is_transfer and (len(inputs), len(op.outputs)) != (1, 1)):
        raise OpError(f"{len(inputs)} operand(s) and {len(op.outputs)} result(s) are not supported")
    attributes = {name: to_attribute(value) for name, value in _options(op, opcode)}
    check_names(opcode.options, attributes, ())
    step = Step(opcode, attributes, op.inputs, op.outputs[:count], op.outputs[count:])
    positional = op.record.entries("attr")
    if opcode in RENAMINGS:
        return _renaming(step, Reader(positional))
    opcode.check_signature(step.signature, ())
    if is_transfer:
        return _copy(step, Reader(positional))
    if positional or not step.results[0].shaped.on_chip:
        raise OpError("only its form on tiles, with no 'attr', is supported")
    return step


def _options(op: Op, opcode: type[Opcode]) -> Iterator[tuple[str, OptionValue]]:
    named = op.record.get("op_attr", Record, replace(op.record, fields={}))
    for key, given in named.fields.items():
        value = given.fields.get("value") if isinstance(given, Record) else given
        match key.removeprefix("op_attr_"), value:
            case "shape", _ if opcode.opcode == "transpose_vnchwconv" and op.inputs:
                last = op.inputs[0].shaped.rank - 1
                if value not in ([last - 1, last], [last, last - 1]):
                    raise OpError("only a swap of the last two axes is supported")
            case name, _ if name in _BOOKKEEPING or name in _REPEATED_ELSEWHERE:
                pass
            case name, _ if name in _ONLY_WHEN_OFF:
                if value != 0:
                    raise OpError(f"the attribute '{key}' is supported only when it is off")
            case "l1_to_l0_transpose", _ if issubclass(opcode, TransferOp):
                if value != opcode.swaps_axes:
                    raise OpError(f"the attribute '{key}' contradicts the opcode; {WHICH_DUMP}")
            case "SCALAR", int() | float():
                yield "scalar", value
            case "AXIS", int():
                yield "axis", value
            case "axis", int() if opcode.opcode in ("gather_element", "cum_sum"):
                yield "axis", value
            case "cmp_operation", _:
                yield "predicate", look_up(_PREDICATES, checked(value, int, key), key)
            case "reverseOperand", bool():
                yield from [("reverse", True)] * value
            case "mode", _:
                yield "mode", look_up(dict(enumerate(MODES)), checked(value, int, key), key)
            case "satmode", 0 | 1:
                yield from [("saturate", True)] * (value == 0)
            case _:
                raise OpError(f"the attribute '{key}' is not supported")


def _copy(step: Step, reader: Reader) -> Step:
    (source,), (target,) = step.inputs, step.results
    larger, tile = (target, source) if step.is_store else (source, target)
    _direction, _memory, rank = reader.integer(), reader.integer(), reader.integer()
    offsets, _sizes, whole = (tuple(reader.immediate() for _ in range(rank)) for _ in range(3))
    valid = reader.counted(reader.immediate) or tile.valid
    if not (tile.shaped.on_chip and rank == len(valid) == larger.shaped.rank == tile.shaped.rank):
        raise OpError(f"a copy of rank {rank} from {source.shaped} to {target.shaped} is refused")
    if larger.shaped.on_chip:
        if any(larger.offsets):
            raise OpError("a move from a part of an l1 buffer is not supported")
    elif any(isinstance(size, int) and size != due for size, due in zip(whole, larger.raw.shape)):
        raise OpError(f"it takes the {format_shape(larger.raw.shape)} tensor for another shape")
    return replace(step, offsets=offsets, valid=valid)


def _renaming(step: Step, reader: Reader) -> Step:
    (source,), (target,) = step.inputs, step.results
    if source.raw.storage != target.raw.storage or source.shaped.space is not target.shaped.space:
        raise OpError(f"it still stands for a copy; {WHICH_DUMP}")
    if step.opcode is view.ReshapeOp or step.renames_global_tensor:
        return step
    _memory = reader.integer()
    static, offsets = reader.counted(reader.integer), reader.counted(reader.expression)
    valid = reader.counted(reader.expression)
    if not len(offsets or static) == source.shaped.rank == target.shaped.rank:
        raise OpError("it needs an offset for each axis")
    return replace(step, offsets=offsets or static, valid=valid)
