"""The copies with a narrow purpose: MX scales, the fixpipe's tables, formats and registers."""

from __future__ import annotations

from collections.abc import Sequence

from ..diagnostics import OpError
from ..dtypes import DType
from ..hardware.units import Space
from ..host.lazy import Array
from ..types.indices import Index, IndexMath, Indices, Window
from ..types.shaped import Shape, Shaped
from .copy import L1_LOAD_MODE, LoadOp, MoveOp, StoreOp
from .copy_fixpipe import SCALE_TYPES
from .facts import Calc, Fact
from .opcode import Footprint, Opcode, Placement, Signature
from .options import Kind, Option
from .transfer import RELU, RING, TransferOp, only, require_inside


def _require_mx_scales(tile: Shaped) -> None:
    if tile.dtype is not DType.E8M0 or tile.rank != 3 or tile.shape[-1] != 2:
        raise OpError(f"MX scales are {DType.E8M0} with three axes, the last of size 2, not {tile}")


class ScaleLoadOp(LoadOp):
    archs = (3510,)
    targets = only(Space.L1)
    options = (L1_LOAD_MODE,)

    @classmethod
    def swapped_axes(cls, sig: Signature) -> tuple[int, int] | None:
        return (-3, -2) if super().swapped_axes(sig) else None

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        _require_mx_scales(cls.ends(sig)[1])
        super().check_shapes(sig)


class L1CopyInAScaleOp(ScaleLoadOp):
    """Loads MX scales as `[M, K/64, 2]`. With `mode` dn2nz the source is `[K/64, M, 2]`."""

    name = "tile.l1_copy_in_a_scale"
    facts = Fact.COPY_IN


class L1CopyInBScaleOp(ScaleLoadOp):
    """Loads MX scales as `[K/64, N, 2]`. With `mode` dn2nz the source is `[N, K/64, 2]`."""

    name = "tile.l1_copy_in_b_scale"
    facts = Fact.COPY_IN


class L1ToL0aScaleOp(MoveOp):
    """A window of MX scales, for the left operand of a matmul."""

    name = "tile.l1_to_l0a_scale"
    archs = (3510,)
    sources = only(Space.L1)
    targets = only(Space.L0SCALEA)

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        _require_mx_scales(cls.ends(sig)[1])
        super().check_shapes(sig)


class L1ToL0bScaleOp(MoveOp):
    """A window of MX scales, for the right operand of a matmul."""

    name = "tile.l1_to_l0b_scale"
    archs = (3510,)
    sources = only(Space.L1)
    targets = only(Space.L0SCALEB)

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        _require_mx_scales(cls.ends(sig)[1])
        super().check_shapes(sig)


class L1ToFixOp(MoveOp):
    """A plain copy into fixbuf."""

    name = "tile.l1_to_fix"
    printed = "FIX_COPY_IN"
    facts = Fact.FIX_COPY_IN
    sources = only(Space.L1)
    targets = only(Space.FIXBUF)


class FixTableOp(TransferOp):
    """A copy into one region of fixbuf. We do not keep the regions apart."""

    input_counts = (1, 2)
    sources = only(Space.L1)
    targets = only(Space.FIXBUF)


class L1ToFixQuantPreOp(FixTableOp):
    """The fixpipe's scales, one 64-bit word for each column: `[1, N]`, copied unchanged."""

    name = "tile.l1_to_fix_quant_pre"
    printed = "FIX_COPY_IN_QUANT_PRE"
    facts = Fact.COPY_IN | Fact.FIX_COPY_IN | Fact.DYNAMIC_UNALIGNED

    @classmethod
    def check_types(cls, source: Shaped, target: Shaped) -> None:
        super().check_types(source, target)
        if source.dtype not in SCALE_TYPES:
            raise OpError(f"scales are ui64 or i64, not {source.dtype}")


class L1ToFixReluPreOp(FixTableOp):
    """A plain copy into the fixpipe's table for the ReLU before scaling, which no op reads."""

    name = "tile.l1_to_fix_relu_pre"
    printed = "FIX_COPY_IN_RELU_PRE"
    facts = Fact.FIX_COPY_IN


class L1ToFixReluPostOp(FixTableOp):
    """A plain copy into the fixpipe's table for the ReLU after scaling, which no op reads."""

    name = "tile.l1_to_fix_relu_post"
    printed = "FIX_COPY_IN_RELU_POST"
    facts = Fact.FIX_COPY_IN


class L1ToFixQuantPostOp(FixTableOp):
    """A plain copy into the fixpipe's second table of scales, which no op reads."""

    name = "tile.l1_to_fix_quant_post"
    printed = "FIX_COPY_IN_QUANT_POST"
    facts = Fact.FIX_COPY_IN


class L1ToFixEltAntiqOp(FixTableOp):
    """A plain copy into the fixpipe's table for dequantising addends, which no op reads."""

    name = "tile.l1_to_fix_elt_antiq"
    printed = "FIX_COPY_IN_ELT_ANTIQ"
    facts = Fact.FIX_COPY_IN


class L1ToFixMte2AntiqOp(FixTableOp):
    """A plain copy into the fixpipe's table for dequantising loads, which no op reads."""

    name = "tile.l1_to_fix_mte2_antiq"
    printed = "FIX_COPY_IN_MTE2_ANTIQ"
    facts = Fact.FIX_COPY_IN


class L1CopyInDmaOp(LoadOp):
    """A load into l1 that keeps the format."""

    name = "tile.l1_copy_in_dma"
    targets = only(Space.L1)


class L1CopyInFractalZOp(LoadOp):
    """A load into l1 of weights that are in Fractal_Z already."""

    name = "tile.l1_copy_in_fractal_z"
    printed = "L1_COPY_IN_FractalZ"
    targets = only(Space.L1)


class L1CopyOutDmaOp(StoreOp):
    """A store from l1 that keeps the format."""

    name = "tile.l1_copy_out_dma"
    archs = (2201,)
    sources = only(Space.L1)


class UbCopyNd2nzOp(TransferOp):
    """Turns a tile in ub from ND into NZ. The logical matrix stays the same."""

    name = "tile.ub_copy_nd2nz"
    input_counts = (1, 2)
    sources = targets = only(Space.UB)


class UbCopyL1NdOp(TransferOp):
    """A move from a vector core to l1 that stays ND."""

    name = "tile.ub_copy_l1_nd"
    calc = Calc.MOVE_IN
    facts = Fact.CROSS_L1_UB
    archs = (3510,)
    input_counts = (1, 2)
    sources = only(Space.UB)
    targets = only(Space.L1)


class VldOp(MoveOp):
    """A window of ub, loaded into vector registers."""

    name = "tile.vld"
    registers_spaces = False
    calc = Calc.MOVE_IN
    sources = only(Space.UB)
    targets = only(Space.REG)


class VstOp(MoveOp):
    """Vector registers, stored as a tile in ub or into one."""

    name = "tile.vst"
    registers_spaces = False
    calc = Calc.MOVE_IN
    sources = only(Space.REG)
    targets = only(Space.UB)


class L0cCopyUbDualDstOp(TransferOp):
    """`c -> r0, r1`: the halves of a window, one for each vector core, by `split` "m" or "n"."""

    name = "tile.l0c_copy_ub_dual_dst"
    calc = Calc.MOVE_OUT
    archs = (3510,)
    sources = only(Space.L0C)
    targets = only(Space.UB)
    options = (Option("split", Kind.TEXT, choices=("m", "n")), RELU, RING)

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return 2

    @property
    def is_verbatim(self) -> bool:
        return False

    @classmethod
    def halved_axis(cls, sig: Signature) -> int:
        """Where `split` is left out, it is along m unless only n has room for two halves."""
        if (split := sig.options["split"]) is not None:
            return "mn".index(split)
        return int(2 * sig.results[0].shape[0] > sig.inputs[0].shape[0])

    @classmethod
    def _window(cls, sig: Signature) -> Shape:
        rows, columns = sig.results[0].shape
        return (rows, 2 * columns) if cls.halved_axis(sig) else (2 * rows, columns)

    @classmethod
    def check_types(cls, source: Shaped, target: Shaped) -> None:
        if source.dtype is not target.dtype:
            raise OpError(f"cannot turn {source.dtype} into {target.dtype}; use tile.l0c_copy_ub")

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        first, second = sig.results
        if first != second or not first.rank == sig.inputs[0].rank == 2:
            raise OpError(f"gives two matrices of one type and space, not {first} and {second}")

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        """A valid shape is that of the whole window."""
        window = sig.results[0]._replace(shape=self._window(sig))
        Opcode.check_indices(self, sig._replace(results=(window,)), offsets, valid)
        require_inside(sig.inputs[0], offsets[0], window.shape)

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        window = sig.results[0]._replace(shape=cls._window(sig))
        (read,) = super().footprint(sig._replace(results=(window,)), at, math).reads
        axis = cls.halved_axis(sig)
        first = math.min(read.sizes[axis], sig.results[0].shape[axis])

        def half(size: Index) -> Indices:
            return (read.sizes[0], size) if axis else (size, read.sizes[1])

        second = half(math.sub(read.sizes[axis], first))
        return Footprint((read,), Window.corner(half(first)), half(first), (second,))

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        (x,) = super().compute(sig, inputs, inputs[0].shape)
        rows, columns = shape
        return x[:rows, :columns], x[:, columns:] if cls.halved_axis(sig) else x[rows:]
