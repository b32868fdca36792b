"""Pooling, and the ops that join a convolution to what follows it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod

from ..chips import Chip
from ..diagnostics import OpError
from ..dtypes import BYTES, FLOATS, INTS, UINTS, DType
from ..hardware.units import VectorClass
from ..host.lazy import Array, np
from ..types.indices import IndexMath, Window
from ..types.shaped import Shape
from .binary import AddOp
from .conv import Conv2dOp, Convolution, ConvOp, Decomposition
from .conv_slides import Slide, listed, padded, read_slides, slid, slide_options, taps
from .facts import Calc
from .layout import ConcatOp
from .opcode import Footprint, Opcode, Placement, Signature
from .options import Kind, Option
from .vector import VectorOp, repeats, widened
from .view import ReshapeOp

_LARGE_WINDOW = 256
BLOCK = Option("block", Kind.INTEGER)
"""Of depth-to-space. By default the shapes say."""


def depth_to_space(x: Array, block: int) -> Array:
    n, c, h, w = x.shape
    split = x.reshape(n, block, block, c // block**2, h, w)
    return split.transpose(0, 3, 4, 1, 5, 2).reshape(n, -1, h * block, w * block)


class MaxPoolOp(VectorOp):
    """`x[N,C1,H,W,C0] -> r`: maxima of `pool_h` by `pool_w` windows. Padding never wins."""

    name = "tile.max_pool"
    calc = Calc.OTHER
    options = slide_options(2, "pools", "strides", "pads")
    types = FLOATS | INTS | UINTS | BYTES
    max_rank = 5
    cost = (VectorClass.BINARY,)

    @classmethod
    def slides(cls, sig: Signature) -> tuple[Slide, ...]:
        if (window := listed(sig.options, "pools", 2)) is None:
            raise OpError("the attributes 'pool_h' and 'pool_w' are missing")
        return read_slides(sig.options, window)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        x = sig.inputs[0]
        if x.rank != 5:
            raise OpError(f"takes NC1HWC0, of rank 5, not {x}")
        steps = slid(cls.slides(sig), x.shape[2:4])
        return (*x.shape[:2], *steps, x.shape[4])

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        (sizes,) = at.valid
        steps = (s.steps_at_run_time(size, math) for s, size in zip(cls.slides(sig), sizes[2:4]))
        valid = at.requested or (*sizes[:2], *steps, sizes[4])
        read = Window.corner((*valid[:2], *sizes[2:4], valid[4]))
        return Footprint((read,), Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x, slides = widened(sig.inputs[0], inputs[0]), cls.slides(sig)
        lowest = -np.inf if sig.inputs[0].dtype.is_float else np.iinfo(x.dtype).min
        x = padded(x, slides, 2, lowest)
        return (reduce(np.maximum, (x[:, :, *window] for window in taps(slides, shape[2:4]))),)

    def decompose(self) -> Sequence[Opcode] | None:
        """A large window is taken along the rows first, and then down the columns."""
        (x,), (y,), _ = sig = self.signature
        h, w = self.slides(sig)
        if h.filter * w.filter <= _LARGE_WINDOW or 1 in (h.filter, w.filter):
            return None
        steps, value = Decomposition(), self.inputs[0]
        for down, across, rows in ((Slide(), w, x.shape[2]), (h, Slide(), y.shape[2])):
            value = steps.add(
                MaxPoolOp,
                value,
                (*y.shape[:2], rows, *y.shape[3:]),
                pools=(down.filter, across.filter),
                strides=(down.stride, across.stride),
                pads=(down.before, down.after, across.before, across.after),
            )
        return steps

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        """One vector maximum for each element of the window."""
        rate = chip.vector[VectorClass.BINARY]
        count = prod(slide.filter for slide in cls.slides(sig))
        return count * (rate.fixed + repeats(sig.results[0], write) * rate.slope)

    @classmethod
    def work(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        return super().work(sig, chip, [write], write)


class ConvAddOp(ConvOp):
    """`x, w, z, bias? -> y`: `conv2d(x, w, bias) + z`."""

    name = "tile.conv_add"
    input_counts = (3, 4)

    @classmethod
    def _of_conv(cls, sig: Signature) -> Signature:
        return sig._replace(inputs=(*sig.inputs[:2], *sig.inputs[3:]))

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        return sig.inputs[2].dtype

    @classmethod
    def check(cls, sig: Signature) -> None:
        super().check(cls._of_conv(sig))
        if sig.inputs[2] != sig.results[0]:
            raise OpError(f"z must be {sig.results[0]} like the result, not {sig.inputs[2]}")

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        (y,) = super().compute(cls._of_conv(sig), [*inputs[:2], *inputs[3:]], shape)
        result = sig.results[0]
        return (widened(result, result.dtype.nearest(y)) + widened(result, inputs[2]),)

    def decompose(self) -> Sequence[Opcode]:
        (x, w, z, *bias), y = self.inputs, self.signature.results[0]
        conv = Conv2dOp.get([x, w, *bias], [y.tensor()], self.option_attributes())
        steps, rows = Decomposition([conv]), (prod(y.shape[:2]), prod(y.shape[2:]))
        terms = [steps.add(ReshapeOp, value, rows) for value in (conv.result, z)]
        steps.append(AddOp.get(terms, [terms[0].type]))
        steps.add(ReshapeOp, steps[-1].result, y.shape)
        return steps


class CubeConvD2sOp(ConvOp):
    """`x, w, bias? -> y`: conv2d on NCHW, then depth-to-space by `block`."""

    name = "tile.cube_conv_d2s"
    printed = "CONV_D2S"
    options = (*ConvOp.options, BLOCK)

    @classmethod
    def _block(cls, sig: Signature) -> int:
        implied = round((abs(sig.inputs[1].shape[0]) / max(sig.results[0].shape[1], 1)) ** 0.5)
        return implied if sig.options[BLOCK.name] is None else sig.options[BLOCK.name]

    @classmethod
    def _of_conv(cls, sig: Signature) -> Signature:
        y = sig.results[0]
        if y.rank != 4:
            raise OpError(f"the result must be NCHW, of rank 4, not {y}")
        (n, c, h, w), block = y.shape, cls._block(sig)
        if block < 1 or h % block or w % block:
            raise OpError(f"depth-to-space by {block} cannot give {y}")
        shape = (n, c * block**2, h // block, w // block)
        return sig._replace(results=(y._replace(shape=shape),))

    @classmethod
    def convolution(cls, sig: Signature) -> Convolution:
        return Conv2dOp.convolution(cls._of_conv(sig))

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        if (block := sig.options[BLOCK.name]) is None or block < 1:
            raise OpError(f"needs a '{BLOCK.name}' of at least 1, or a shape")
        n, c, h, w = Conv2dOp.infer_shape(sig, number)
        return n, c // block**2, h * block, w * block

    @classmethod
    def check(cls, sig: Signature) -> None:
        Conv2dOp.check(cls._of_conv(sig))

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        conv = cls._of_conv(sig)
        (y,) = Conv2dOp.compute(conv, inputs, conv.results[0].shape)
        return (depth_to_space(y, cls._block(sig)),)

    def decompose(self) -> Sequence[Opcode]:
        sig, attributes = self.signature, self.option_attributes()
        attributes.pop(BLOCK.name, None)
        y, block = self._of_conv(sig).results[0], self._block(sig)
        steps = Decomposition([Conv2dOp.get(self.inputs, [y.tensor()], attributes)])
        n, c, h, w = y.shape
        split = steps.add(ReshapeOp, steps[0].result, (n, block, block, c // block**2 * h, w))
        steps.add(ReshapeOp, steps.permute(split, (0, 3, 1, 4, 2)), sig.results[0].shape)
        return steps


class CubeConcatCOp(ConcatOp):
    """`x0.. -> r`: `concatenate(xs, 1)`, along the channels."""

    name = "tile.cube_concat_c"
    registers_spaces = False
    printed = "CONCAT_C"
    calc = Calc.CONV
    options = (Option("axis", Kind.INTEGER, default=1),)

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        if cls.axis(sig) != 1:
            raise OpError("joins along axis 1; for another use tile.concat")
        super().check_shapes(sig)
