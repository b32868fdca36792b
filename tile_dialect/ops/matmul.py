"""The matmul family.

On chip, a is `[M, K]` in l0a, b is `[K, N]` in l0b and c is `[M, N]` in l0c, whatever the opcode:
the load into l0 does the transposing. Tensors without a space are transposed as the opcode says,
and may have batch axes, which broadcast.

MX scales are `sa[M, K/64, 2]` and `sb[K/64, N, 2]`: a power of two for every 32 elements along K.
Without a space, the scales of a transposed operand may have their first two axes swapped as well.

On whole tensors, `relu`, `scale` and a narrower result say what the fixpipe does to the product.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import ClassVar, Generic, NamedTuple, TypeVar

from xdsl.ir import Attribute

from ..chips import Chip
from ..diagnostics import OpError
from ..dtypes import FLOATS, FP4, FP8, DType, list_types
from ..hardware.units import FRACTAL_ROWS, Core, Pipe, Space
from ..host.lazy import Array, np
from ..numerics.widening import as_f32
from ..types.floats import SINGLE, FloatFormat
from ..types.indexing_maps import Indexing, IndexingMap
from ..types.indices import Index, IndexMath, Indices, Window
from ..types.shaped import Shape, Shaped, ceil_div
from .binary import AddOp
from .cast import CastOp
from .copy_fixpipe import SCALE, SCALED_CONVERSIONS, scaled, scaled_type
from .facts import Calc, Fact
from .opcode import Footprint, Opcode, Placement, Signature, require_same_type, require_spaces
from .options import Option
from .transfer import RELU
from .vector import broadcast_shape

MX_GROUP = 32
"""Elements along K that share a scale."""
MX_DEPTH = 2 * MX_GROUP
"""Scales come in pairs, so K is a multiple of this."""

TF32_MODE = Option.choice("tf32_mode", "none", "rint", "round")
TRANSPOSES = (Option.flag("transpose_a"), Option.flag("transpose_b"))

_TYPES = FLOATS | FP8 | FP4 | {DType.I8, DType.I4, DType.HIF8}
_TF32 = FloatFormat(10, SINGLE.min_exponent, (2 - 2**-10) * 2.0**127)

_T = TypeVar("_T")


class Factors(NamedTuple, Generic[_T]):
    """The operands of a matmul, by role."""

    a: _T
    b: _T
    scales: tuple[_T, ...]
    """Of a and of b, or none."""
    addend: _T | None
    """The bias or the accumulator."""


def accumulator_type(operand: DType) -> DType:
    return DType.F32 if operand.is_float else DType.I32


def result_fractals(sizes: Shape) -> int:
    return prod(ceil_div(size, FRACTAL_ROWS) for size in sizes[-2:])


def _order(swap: bool) -> slice:
    """Indexes a pair as it is, or swapped."""
    return slice(None, None, -1 if swap else 1)


def _with_dynamic(sig: Signature, at: Placement, axis: int) -> list[Indices]:
    """The sizes of those of a and b that have a `?` on this axis, counted from the end."""
    factors = zip(sig.inputs[:2], at.valid)
    return [sizes for x, sizes in factors if x.rank >= -axis and x.shape[axis] < 0]


class MatmulOp(Opcode):
    """`a, b, sa?, sb?, bias? -> c`"""

    calc = Calc.MATMUL
    pipes = (Pipe.M,)
    input_counts = (2, 3, 4, 5)
    options = (*TRANSPOSES, TF32_MODE, RELU, SCALE)
    transposed: ClassVar[tuple[bool, bool]] = (False, False)
    addend_space: ClassVar[Space] = Space.BIAS

    @classmethod
    def factors(cls, operands: Sequence[_T]) -> Factors[_T]:
        a, b, *rest = operands
        addend = rest.pop(0 if cls.reuses_input else -1) if len(rest) % 2 else None
        return Factors(a, b, tuple(rest), addend)

    @classmethod
    def input_spaces(cls, sig: Signature) -> tuple[Space, ...]:
        """Where each operand must be once the op is on chip."""
        _, _, scales, addend = cls.factors(range(len(sig.inputs)))
        spaces = dict(zip((0, 1, *scales), (Space.L0A, Space.L0B, Space.L0SCALEA, Space.L0SCALEB)))
        return tuple(cls.addend_space if n == addend else spaces[n] for n in range(len(sig.inputs)))

    @classmethod
    def transposes(cls, sig: Signature) -> tuple[bool, bool]:
        """Whether a is stored as `[K, M]`, and whether b is stored as `[N, K]`."""
        if sig.inputs[0].on_chip:
            return False, False
        a, b = cls.transposed
        return a or sig.options["transpose_a"], b or sig.options["transpose_b"]

    @classmethod
    def swapped_scales(cls, sig: Signature) -> tuple[bool, ...]:
        """Whether sa is stored as `[K/64, M, 2]`, and whether sb is stored as `[N, K/64, 2]`."""
        (m, n), scales = sig.results[0].shape[-2:], cls.factors(sig.inputs).scales
        return tuple(
            transposed and scale.rank >= 3 and scale.shape[axis] != size
            for scale, transposed, axis, size in zip(scales, cls.transposes(sig), (-3, -2), (m, n))
        )

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        wide = accumulator_type(sig.inputs[0].dtype)
        return scaled_type(wide) if sig.options.get(SCALE.name) else wide

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        a, b = sig.inputs[:2]
        if min(a.rank, b.rank) < 2 or (a.on_chip and max(a.rank, b.rank) > 2):
            raise OpError(f"takes matrices, not {a} and {b}")
        if a.on_chip and (sig.options["transpose_a"] or sig.options["transpose_b"]):
            raise OpError("on chip the load transposes: use tile.l1_to_l0_at or tile.l1_to_l0_bt")
        swap_a, swap_b = cls.transposes(sig)
        (m, k), (depth, n) = a.shape[-2:][_order(swap_a)], b.shape[-2:][_order(swap_b)]
        if k != depth:
            raise OpError(f"cannot multiply {a} by {b}: K is {k} in one and {depth} in the other")
        rank = max(a.rank, b.rank)
        batches = [x._replace(shape=(1,) * (rank - x.rank) + x.shape[:-2]) for x in (a, b)]
        return (*broadcast_shape(batches), m, n)

    @classmethod
    def check(cls, sig: Signature) -> None:
        require_spaces(sig, cls.input_spaces(sig), Space.L0C)
        a, b, scales, addend = cls.factors(sig.inputs)
        c = sig.results[0]
        if not any({a.dtype, b.dtype} <= mixable for mixable in (FP8, FP4)):
            require_same_type("a and b", a, b)
        if a.dtype not in _TYPES:
            raise OpError(f"takes {list_types(_TYPES)}, not {a.dtype}")
        if sig.options[TF32_MODE.name] != "none" and a.dtype is not DType.F32:
            raise OpError(f"'tf32_mode' is for f32 operands, not {a.dtype}")
        wide = accumulator_type(a.dtype)
        cls._check_fixpipe(sig)
        cls.compare_shapes(sig)
        k, n = a.shape[-2:][_order(cls.transposes(sig)[0])][1], c.shape[-1]
        if scales or a.dtype in FP4:
            cls._check_scales(sig, k)
        if addend is not None:
            shape = c.shape if cls.reuses_input else (1, n)
            widens = not c.on_chip and not cls.reuses_input and addend.dtype in FLOATS
            if addend.shape != shape or not (addend.dtype is wide or (widens and wide.is_float)):
                what = "accumulator" if cls.reuses_input else "bias"
                raise OpError(f"the {what} must be {Shaped(shape, wide)}, not {addend}")

    @classmethod
    def _check_fixpipe(cls, sig: Signature) -> None:
        a, c, scale = sig.inputs[0], sig.results[0], sig.options.get(SCALE.name)
        wide = accumulator_type(a.dtype)
        if c.on_chip and (scale or sig.options.get(RELU.name)):
            raise OpError("on tiles, 'relu' and 'scale' belong to the copy out of l0c")
        if scale:
            if not (isinstance(scale, float) and 0 < scale <= _TF32.largest):
                raise OpError(f"'scale' must be a positive float, not {scale}")
            if (wide, c.dtype) not in SCALED_CONVERSIONS:
                raise OpError(f"'scale' is for i32 to f16 and for i8, not {wide} to {c.dtype}")
        elif c.dtype is not wide and (c.on_chip or not wide.is_float or c.dtype not in FLOATS):
            raise OpError(f"{a.dtype} accumulates in {wide}, not {c.dtype}")

    def fixpipe_attributes(self) -> dict[str, Attribute]:
        """Those for the copy that takes its product out of l0c."""
        given = self.attributes
        return {name: given[name] for name in (RELU.name, SCALE.name) if name in given}

    @classmethod
    def _check_scales(cls, sig: Signature, k: int) -> None:
        a, b, scales, _ = cls.factors(sig.inputs)
        if not scales:
            raise OpError(f"{a.dtype} needs the MX scales sa and sb")
        if a.dtype not in FP8 | FP4:
            raise OpError(f"MX scales are for {list_types(FP8 | FP4)}, not {a.dtype}")
        if k % MX_DEPTH:
            raise OpError(f"with MX scales K must be a multiple of {MX_DEPTH}, not {k}")
        m, n = sig.results[0].shape[-2:]
        matrices = ((m, k // MX_DEPTH), (k // MX_DEPTH, n))
        for name, x, scale, matrix, swap in zip(
            ("sa", "sb"), (a, b), scales, matrices, cls.swapped_scales(sig)
        ):
            batch = x.shape[:-2] if scale.rank > 3 else ()
            if scale.shape != (*batch, *matrix[_order(swap)], 2) or scale.dtype is not DType.E8M0:
                due = Shaped((*batch, *matrix, 2), DType.E8M0)
                raise OpError(f"{name} must be {due}, not {scale}")

    @classmethod
    def check_chip(cls, sig: Signature, chip: Chip) -> None:
        a, b = sig.inputs[:2]
        if a.dtype not in chip.matmul_types:
            raise OpError(
                f"{chip} has no matmul of {a.dtype}; it takes {list_types(chip.matmul_types)}"
            )
        if sig.options[TF32_MODE.name] != "none" and not chip.has_tf32:
            raise OpError(f"{chip} has no 'tf32_mode'")
        if a.on_chip and max(*a.shape, *b.shape) > chip.matmul_limit:
            raise OpError(f"on {chip} one matmul takes sizes up to {chip.matmul_limit}")

    @classmethod
    def input_space(cls, number: int) -> Space:
        """Past a and b the space depends on which operands there are: see `input_spaces`."""
        return (Space.L0A, Space.L0B, cls.addend_space)[min(number, 2)]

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
        batch = [
            size if size >= 0 else next(x[axis] for x in _with_dynamic(sig, at, axis))
            for axis, size in enumerate(sig.results[0].shape[:-2], -sig.results[0].rank)
        ]
        write = Window.corner((*batch, m, n))
        reads = [Window.corner(sizes) for sizes in at.valid]
        reads[:2] = (
            Window.corner((*a[:-2], *(m, k)[order_a])),
            Window.corner((*b[:-2], *(k, n)[order_b])),
        )
        if (addend := cls.factors(range(len(reads))).addend) is not None:
            reads[addend] = write if cls.reuses_input else Window.corner((1, n))
        return Footprint(tuple(reads), write, write.sizes)

    @classmethod
    def equal_sizes(cls, sig: Signature, at: Placement) -> Iterator[tuple[Index, Index]]:
        (m, k), (depth, n) = (
            sizes[-2:][_order(swap)] for sizes, swap in zip(at.valid, cls.transposes(sig))
        )
        if not all(x.is_static for x in sig.inputs):
            yield k, depth
            if (addend := cls.factors(at.valid).addend) is not None:
                yield from zip((n, m) if cls.reuses_input else (n,), addend[::-1])
        for axis in range(-sig.results[0].rank, -2):
            yield from pairwise(sizes[axis] for sizes in _with_dynamic(sig, at, axis))

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        # Sums of integer products are exact in f64, and BLAS is far faster than an integer matmul.
        exact = not sig.inputs[0].dtype.is_float
        a, b, scales, addend = cls.factors(
            [x.astype(np.float64) if exact else as_f32(x) for x in inputs]
        )
        a, b = (x.swapaxes(-1, -2) if swap else x for x, swap in zip((a, b), cls.transposes(sig)))
        if (mode := sig.options[TF32_MODE.name]) != "none":
            a, b = (_TF32.round(x.astype(np.float64), mode).astype(np.float32) for x in (a, b))
        if scales:
            swaps = cls.swapped_scales(sig)
            sa, sb = (x.swapaxes(-3, -2) if swap else x for x, swap in zip(scales, swaps))
            a = _scaled(a, sa)
            b = _scaled(b.swapaxes(-1, -2), sb.swapaxes(-3, -2)).swapaxes(-1, -2)
        c = a @ b
        if addend is not None:
            c += addend
        if exact:
            c = c.astype(np.int64).astype(np.int32)
        if sig.options.get(RELU.name):
            c = np.maximum(c, 0)
        scale = sig.options.get(SCALE.name)
        return (scaled(c, scale, sig.results[0].dtype) if scale else c,)

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        steps = ceil_div(reads[0][-1], chip.matmul_depth[sig.inputs[0].dtype])
        return chip.matmul_fixed + result_fractals(write) * steps

    @classmethod
    def work(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        """The cycles that no choice of tiles can avoid: full fractals, and no fixed cost."""
        per_cycle = FRACTAL_ROWS**2 * chip.matmul_depth[sig.inputs[0].dtype]
        return prod(write) * reads[0][-1] / per_cycle

    @classmethod
    def indexing(cls, sig: Signature, offsets: Sequence[Shape]) -> Indexing | None:
        *batch, m, n, k = range(sig.results[0].rank + 1)
        (a, b, scales, addend), (swap_a, swap_b) = cls.factors(sig.inputs), cls.transposes(sig)

        def with_batch(x: Shaped, *last: int | None) -> IndexingMap:
            own = x.shape[: -len(last)]
            outer = (None if size == 1 else axis for size, axis in zip(own[::-1], batch[::-1]))
            return IndexingMap(x.shape, (*[*outer][::-1], *last), (0,) * x.rank)

        if addend is not None and cls.reuses_input:
            return None
        maps = [with_batch(a, *(m, k)[_order(swap_a)]), with_batch(b, *(k, n)[_order(swap_b)])]
        # Within a matrix, the scales follow their operand at a rate of their own.
        maps += [with_batch(x, None, None, None) for x in scales]
        maps += [with_batch(addend, None, n)] if addend is not None else []
        return Indexing(tuple(maps), a.shape[-2 if swap_a else -1])


def _scaled(x: Array, scales: Array) -> Array:
    """`x[row, k]` times its scale, of `scales[row, K/64, 2]`. Either may be less than whole."""
    rows, depth = x.shape[-2:]
    groups = scales.reshape(*scales.shape[:-2], 2 * scales.shape[-2])
    if groups.shape[-2] < rows or groups.shape[-1] * MX_GROUP < depth:
        raise OpError("the valid part of the MX scales does not cover that of the operands")
    return x * np.repeat(groups[..., :rows, :], MX_GROUP, -1)[..., :depth]


class AMulBOp(MatmulOp):
    """`a, b, sa?, sb?, bias? -> c`: `a @ b + bias`, with MX scales if `sa` and `sb` are given."""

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


def matmul_for(transpose_a: bool, transpose_b: bool) -> type[MatmulOp]:
    opcodes = (AMulBOp, AMulBtOp, AtMulBOp, AtMulBtOp)
    return next(opcode for opcode in opcodes if opcode.transposed == (transpose_a, transpose_b))


class AMulAccBOp(MatmulOp):
    """`a, b, acc, sa?, sb? -> c`: `acc + a @ b`, in the buffer of acc."""

    name = "tile.a_mulacc_b"
    facts = Fact.DYNAMIC_UNALIGNED
    input_counts = (3, 5)
    options = (*TRANSPOSES, TF32_MODE)
    reuses_input = 2
    addend_space = Space.L0C

    def decompose(self) -> Sequence[Opcode] | None:
        """Nothing can be loaded into l0c, so a vector add takes the accumulator."""
        sig, (a, b, acc, *scales) = self.signature, self.inputs
        c, wide = sig.results[0], Shaped(sig.results[0].shape, sig.inputs[2].dtype).tensor()
        flags = {option.name: swap for option, swap in zip(TRANSPOSES, self.transposes(sig))}
        product = AMulBOp.get([a, b, *scales], [wide], {**self.option_attributes(), **flags})
        total = AddOp.get([product.result, acc], [wide])
        if c.dtype is sig.inputs[2].dtype:
            return [product, total]
        return [product, total, CastOp.get(total.results, [c.tensor()])]


class AMulAccBtOp(AMulAccBOp):
    """`acc + a @ b.T`, in the buffer of acc."""

    name = "tile.a_mulacc_bt"
    printed = "A_MULACC_Bt"
    facts = Fact(0)
    transposed = (False, True)
