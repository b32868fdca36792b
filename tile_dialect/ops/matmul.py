"""The matmul family.

On chip, a is `[M, K]` in l0a, b is `[K, N]` in l0b and c is `[M, N]` in l0c, whatever the opcode:
the load into l0 does the transposing. Tensors without a space are transposed as the opcode says,
and may have batch axes, which broadcast.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import ClassVar

from ..chips import Chip
from ..diagnostics import OpError
from ..dtypes import FLOATS, DType, list_types
from ..hardware import FRACTAL_ROWS, Core, Pipe, Space
from ..indices import IndexMath, Window
from ..lazy import Array, np
from ..shaped import Shape, Shaped, ceil_div
from .binary import AddOp
from .cast import CastOp
from .facts import Calc, Fact
from .opcode import (
    Footprint,
    Opcode,
    Placement,
    Signature,
    require_result,
    require_same_type,
    require_spaces,
)
from .options import Option
from .vector import broadcast_shape
from .view import ReshapeOp

_TYPES = FLOATS | {DType.I8}


def accumulator_type(operand: DType) -> DType:
    return DType.F32 if operand.is_float else DType.I32


def result_fractals(sizes: Shape) -> int:
    return prod(ceil_div(size, FRACTAL_ROWS) for size in sizes[-2:])


def _order(swap: bool) -> slice:
    """Indexes a pair as it is, or swapped."""
    return slice(None, None, -1 if swap else 1)


class MatmulOp(Opcode):
    """`a, b, bias? -> c`"""

    calc = Calc.MATMUL
    pipes = (Pipe.M,)
    input_counts = (2, 3)
    options = (Option.flag("transpose_a"), Option.flag("transpose_b"))
    transposed: ClassVar[tuple[bool, bool]] = (False, False)
    addend_space: ClassVar[Space] = Space.BIAS
    """Where the third operand lives."""

    @classmethod
    def transposes(cls, sig: Signature) -> tuple[bool, bool]:
        """Whether a is stored as `[K, M]`, and whether b is stored as `[N, K]`."""
        if sig.inputs[0].on_chip:
            return False, False
        a, b = cls.transposed
        return a or sig.options["transpose_a"], b or sig.options["transpose_b"]

    @classmethod
    def check(cls, sig: Signature) -> None:
        require_spaces(cls, sig)
        a, b, *addends = sig.inputs
        c = sig.results[0]
        require_same_type("a and b", a, b)
        if a.dtype not in _TYPES:
            raise OpError(f"takes {list_types(_TYPES)}, not {a.dtype}")
        wide = accumulator_type(a.dtype)
        narrowed = not c.on_chip and wide.is_float and c.dtype.is_float
        if c.dtype is not wide and not narrowed:
            raise OpError(f"{a.dtype} accumulates in {wide}, not {c.dtype}")
        if min(a.rank, b.rank) < 2 or (c.on_chip and max(a.rank, b.rank) > 2):
            raise OpError(f"takes matrices, not {a} and {b}")
        if c.on_chip and (sig.options["transpose_a"] or sig.options["transpose_b"]):
            raise OpError("on chip the load transposes: use tile.l1_to_l0_at or tile.l1_to_l0_bt")
        swap_a, swap_b = cls.transposes(sig)
        (m, k), (depth, n) = a.shape[-2:][_order(swap_a)], b.shape[-2:][_order(swap_b)]
        if k != depth:
            raise OpError(f"cannot multiply {a} by {b}: K is {k} in one and {depth} in the other")
        rank = max(a.rank, b.rank)
        batches = [x._replace(shape=(1,) * (rank - x.rank) + x.shape[:-2]) for x in (a, b)]
        require_result(c, (*broadcast_shape(batches), m, n))
        for addend in addends:
            shape = c.shape if cls.reuses_input else (1, n)
            widens = not c.on_chip and not cls.reuses_input and addend.dtype is a.dtype
            if addend.shape != shape or not (addend.dtype is wide or (widens and wide.is_float)):
                raise OpError(f"the third operand must be {Shaped(shape, wide)}, not {addend}")

    @classmethod
    def check_chip(cls, sig: Signature, chip: Chip) -> None:
        a, b = sig.inputs[:2]
        if a.on_chip and max(*a.shape, *b.shape) > chip.matmul_limit:
            raise OpError(f"on {chip} one matmul takes sizes up to {chip.matmul_limit}")

    @classmethod
    def input_space(cls, number: int) -> Space:
        return (Space.L0A, Space.L0B, cls.addend_space)[number]

    @classmethod
    def result_space(cls) -> Space:
        return Space.L0C

    @classmethod
    def core(cls, sig: Signature) -> Core:
        return Core.AIC

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        order_a, order_b = map(_order, cls.transposes(sig))
        a, b = at.valid[:2]
        (m, k), (depth, n) = a[-2:][order_a], b[-2:][order_b]
        k = math.min(k, depth)
        if cls.reuses_input:
            m, n = map(math.min, (m, n), at.valid[2][-2:])
        m, n = at.requested[-2:] or (m, n)
        write = Window.corner((*sig.results[0].shape[:-2], m, n))
        reads = (
            Window.corner((*a[:-2], *(m, k)[order_a])),
            Window.corner((*b[:-2], *(k, n)[order_b])),
            write if cls.reuses_input else Window.corner((1, n)),
        )
        return Footprint(reads[: len(sig.inputs)], write, write.sizes)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        # Sums of i8 products are exact in f64, and BLAS is far faster than an integer matmul.
        exact = not sig.inputs[0].dtype.is_float
        a, b, *addends = (x.astype(np.float64 if exact else np.float32) for x in inputs)
        swap_a, swap_b = cls.transposes(sig)
        c = (a.swapaxes(-1, -2) if swap_a else a) @ (b.swapaxes(-1, -2) if swap_b else b)
        for addend in addends:
            c += addend
        return (c.astype(np.int64) if exact else c,)

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        steps = ceil_div(reads[0][-1], chip.matmul_depth[sig.inputs[0].dtype])
        return chip.matmul_fixed + result_fractals(write) * steps

    @classmethod
    def work(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        """The cycles that no choice of tiles can avoid: full fractals, and no fixed cost."""
        per_cycle = FRACTAL_ROWS**2 * chip.matmul_depth[sig.inputs[0].dtype]
        return prod(write) * reads[0][-1] / per_cycle

    def decompose(self) -> Sequence[Opcode] | None:
        """Leaves the third operand to a vector add."""
        sig = self.signature
        if len(sig.inputs) == 2:
            return None
        c, addend = sig.results[0], sig.inputs[2]
        wide = accumulator_type(sig.inputs[0].dtype)
        ops: list[Opcode] = []

        def add(op: Opcode) -> Opcode:
            ops.append(op)
            return op

        flags = {option.name: swap for option, swap in zip(self.options, self.transposes(sig))}
        product = add(AMulBOp.get(self.inputs[:2], [Shaped(c.shape, wide).tensor()], flags))
        value = self.inputs[2]
        shape = (1,) * (c.rank - addend.rank) + addend.shape
        if shape != addend.shape:
            value = add(ReshapeOp.get([value], [Shaped(shape, addend.dtype).tensor()])).result
        if addend.dtype is not wide:
            value = add(CastOp.get([value], [Shaped(shape, wide).tensor()])).result
        total = add(AddOp.get([product.result, value], product.result_types))
        if c.dtype is not wide:
            add(CastOp.get(total.results, [c.tensor()]))
        return ops


class AMulBOp(MatmulOp):
    """`a @ b + bias`"""

    name = "tile.a_mul_b"
    facts = Fact.DYNAMIC_UNALIGNED


class AMulBtOp(MatmulOp):
    """`a @ b.T + bias`"""

    name = "tile.a_mul_bt"
    printed = "A_MUL_Bt"
    facts = Fact.DYNAMIC_UNALIGNED
    transposed = (False, True)


class AtMulBOp(MatmulOp):
    """`a.T @ b + bias`"""

    name = "tile.at_mul_b"
    printed = "At_MUL_B"
    facts = Fact.DYNAMIC_UNALIGNED
    transposed = (True, False)


class AtMulBtOp(MatmulOp):
    """`a.T @ b.T + bias`"""

    name = "tile.at_mul_bt"
    printed = "At_MUL_Bt"
    facts = Fact.DYNAMIC_UNALIGNED
    transposed = (True, True)


class AMulAccBOp(MatmulOp):
    """`acc + a @ b`, in the buffer of acc."""

    name = "tile.a_mulacc_b"
    facts = Fact.DYNAMIC_UNALIGNED
    input_counts = (3,)
    reuses_input = 2
    addend_space = Space.L0C


class AMulAccBtOp(AMulAccBOp):
    """`acc + a @ b.T`, in the buffer of acc."""

    name = "tile.a_mulacc_bt"
    printed = "A_MULACC_Bt"
    facts = Fact(0)
    transposed = (False, True)
