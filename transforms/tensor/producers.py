"""Looks from a whole tensor back to the ops that make it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from xdsl.ir import Operation, SSAValue

from ...tile_dialect.dtypes import FLOATS, DType
from ...tile_dialect.ops.broadcast import BrcbOp, ExpandOp
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.layout import PermutingLoadOp, TransposeMoveoutOp, TransposeVnchwconvOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.view import ReshapeOp, ViewOp
from ...tile_dialect.program import own_subgraph
from ...tile_dialect.types.shaped import Shape, Shaped, is_tensor

Transpose: TypeAlias = PermutingLoadOp | TransposeVnchwconvOp | TransposeMoveoutOp

LONGEST_CHAIN = 16
"""No pattern looks further back, so that each takes constant time."""


def shape_of(value: SSAValue) -> Shape:
    return Shaped.of(value).shape


def dtype_of(value: SSAValue) -> DType:
    return Shaped.of(value).dtype


def is_plain(op: Opcode) -> bool:
    """Whether it makes one tensor from tensors, with no token, run-time scalar, space or id."""
    result, *others = op.results or (None,)
    if result is None or others or not is_tensor(result) or Shaped.of(result).on_chip:
        return False
    if own_subgraph(op) is not None:
        return False
    # Decoding its offsets takes far longer, and few ops have any.
    return all(map(is_tensor, op.operands)) or (
        not op.parts.after and all(map(is_tensor, op.inputs))
    )


def producer(value: SSAValue) -> Opcode | None:
    op = value.owner
    return op if isinstance(op, Opcode) and is_plain(op) else None


def is_only_for(op: Opcode, user: Operation) -> bool:
    """Whether `op` can go when `user` does, and its work can take place there."""
    return op.parent is user.parent and all(use.operation is user for use in op.result.uses)


def is_static(op: Opcode) -> bool:
    return all(Shaped.of(value).is_static for value in (*op.inputs, op.result))


def order_of(op: Opcode | None) -> Shape | None:
    """The permutation, if the op transposes all of its operand."""
    if not isinstance(op, Transpose) or any(op.parts.offsets) or op.parts.valid:
        return None
    sig = op.signature
    source, order = sig.inputs[0].shape, op.order(sig)
    is_all = len(source) == len(order) and sig.results[0].shape == tuple(source[n] for n in order)
    return order if is_all else None


def is_reshape(op: Opcode | None) -> bool:
    """One with a `?` is left as it is, since it may check sizes as it runs."""
    return isinstance(op, ReshapeOp) and is_static(op)


def is_expand(op: Opcode | None) -> bool:
    return isinstance(op, ExpandOp) and not isinstance(op, BrcbOp) and is_static(op)


def is_layout(op: Opcode) -> bool:
    """Whether it only moves elements, and would do so in any type."""
    if isinstance(op, ReshapeOp | ViewOp | ExpandOp):
        return not isinstance(op, BrcbOp) and dtype_of(op.operands[0]) is dtype_of(op.result)
    return order_of(op) is not None


def is_widening(op: Opcode | None) -> bool:
    """Whether it casts f16 or bf16 to f32."""
    if not isinstance(op, CastOp) or dtype_of(op.result) is not DType.F32:
        return False
    return dtype_of(op.operands[0]) in FLOATS - {DType.F32}


def is_float_cast(op: Opcode) -> bool:
    """Whether it casts among f16, bf16 and f32, to the nearest value."""
    if not isinstance(op, CastOp):
        return False
    (source,), (target,), options = op.signature
    modes = ("none",) if source.dtype is target.dtype else ("none", "rint")
    return {source.dtype, target.dtype} <= FLOATS and options["mode"] in modes


def traced(value: SSAValue, *tests: Callable[[Opcode], bool]) -> tuple[SSAValue, list[Opcode]]:
    """Follows first operands through the ops that pass a test. Gives them in program order."""
    chain: list[Opcode] = []
    while len(chain) < LONGEST_CHAIN and isinstance(op := value.owner, Opcode):
        if not any(test(op) for test in tests) or not is_plain(op):
            break
        chain.append(op)
        value = op.operands[0]
    return value, chain[::-1]


def is_private(chain: Sequence[Opcode], user: Operation) -> bool:
    """Whether each op serves only the next, and the last only `user`."""
    return all(map(is_only_for, chain, (*chain[1:], user)))
