"""Convolutions of whole tensors.

A convolution takes plain operands (`x[N,C,H,W]`, `w[Co,C/groups,kh,kw]`) or the cube's own
(`x[N,C1,H,W,C0]`, w in Fractal_Z), and gives y in the format of x. With `fractal_z`, w is in that
format beside a plain x. Fractal_Z does not tell the filter's height from its width: where the shape
of y leaves a choice and the filter is not square, `filters` must say.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..chips import chip_of
from ..diagnostics import OpError, format_shape
from ..dtypes import FLOATS, DType, list_types
from ..hardware.units import FRACTAL_ROWS, Core, Pipe
from ..host.lazy import Array, np
from ..types.indices import IndexMath, Window
from ..types.shaped import Shape, Shaped, ceil_div
from .conv_slides import Slide, listed, padded, read_slides, slid, slide_options, taps
from .facts import Calc
from .layout import permute_for
from .layout_formats import (
    Nc1hwc02NchwOp,
    Ncdhw2FractalZ3dOp,
    Ncdhw2Ndc1hwc0Op,
    Nchw2FractalZOp,
    Nchw2Nc1hwc0Op,
    Ndc1hwc02NcdhwOp,
)
from .matmul import accumulator_type
from .opcode import Footprint, Opcode, Placement, Signature, require_result, require_same_type
from .options import Kind, Option, OptionValue
from .transfer import RELU
from .view import ReshapeOp, ViewOp

_TYPES = FLOATS | {DType.I8}
_LISTS = ("strides", "pads", "dilations", "filters")
_GROUPS = Option("groups", Kind.INTEGER, default=1)
_FRACTAL_Z = Option.flag("fractal_z")


@dataclass(frozen=True)
class Convolution:
    """What the types and attributes of one use come to. Channels and filters are of one group."""

    batch: int
    groups: int
    channels: int
    filters: int
    sizes: Shape
    """The spatial sizes of x."""
    slides: tuple[Slide, ...]
    packed_maps: bool
    """Whether x and y are in blocks of channels. The counts above then include the padding."""
    packed_weights: bool

    @property
    def steps(self) -> Shape:
        """The spatial sizes of y."""
        return slid(self.slides, self.sizes)

    @property
    def taps(self) -> int:
        return prod(slide.filter for slide in self.slides)

    def map_shape(self, channels: int, sizes: Shape, c0: int) -> Shape:
        """That of a feature map in blocks of `c0` channels."""
        blocks = self.groups * ceil_div(channels, c0)
        return (self.batch, *sizes[:-2], blocks, *sizes[-2:], c0)

    def result_shape(self, c0: int = FRACTAL_ROWS) -> Shape:
        if self.packed_maps:
            return self.map_shape(self.filters, self.steps, c0)
        return self.batch, self.groups * self.filters, *self.steps

    def fractal_shape(self, c0: int) -> Shape:
        rows = self.groups * ceil_div(self.channels, c0) * self.taps
        return (rows, ceil_div(self.filters, FRACTAL_ROWS), FRACTAL_ROWS, c0)


class Decomposition(list[Opcode]):
    """The ops that stand for one, in order."""

    def add(
        self, opcode: type[Opcode], x: SSAValue, shape: Shape, **attributes: OptionValue
    ) -> SSAValue:
        self.append(opcode.get([x], [Shaped(shape, Shaped.of(x).dtype).tensor()], attributes))
        self[-1].result.name_hint = x.name_hint
        return self[-1].result

    def permute(self, x: SSAValue, order: Shape) -> SSAValue:
        shape = Shaped.of(x).shape
        return self.add(permute_for(order), x, tuple(shape[axis] for axis in order), perm=order)


class ConvOp(Opcode):
    """`x, w, bias? -> y`"""

    calc = Calc.CONV
    pipes = (Pipe.M,)
    usual_core = Core.AIC
    input_counts = (2, 3)
    options = (*slide_options(2, *_LISTS), _GROUPS, _FRACTAL_Z, RELU)
    spatial_rank: ClassVar[int] = 2

    @classmethod
    def core(cls, sig: Signature) -> Core:
        return Core.AIC

    @classmethod
    def convolution(cls, sig: Signature) -> Convolution:
        (x, w, *_), y, rank = sig.inputs, sig.results[0], cls.spatial_rank
        groups = sig.options[_GROUPS.name]
        if x.rank not in (rank + 2, rank + 3) or y.rank != x.rank:
            raise OpError(f"x and y need {rank + 2} axes, or {rank + 3} in blocks, not {x} and {y}")
        packed = x.rank == rank + 3
        fractals = packed or sig.options[_FRACTAL_Z.name]
        if w.rank != (4 if fractals else rank + 2):
            raise OpError(f"the weights need {4 if fractals else rank + 2} axes, not {w}")
        axis = rank - 1 if packed else 1
        if groups < 1 or x.shape[axis] % groups or y.shape[axis] % groups:
            raise OpError(f"the channels of {x} and {y} cannot be cut into {groups} equal groups")
        channels, filters = (
            t.shape[axis] // groups * (t.shape[-1] if packed else 1) for t in (x, y)
        )
        sizes, steps = (
            (*t.shape[1:axis], *t.shape[-3:-1]) if packed else t.shape[2:] for t in (x, y)
        )
        filter_ = listed(sig.options, "filters", rank) if fractals else w.shape[2:]
        if filter_ is None:
            count = w.shape[0] // (groups * ceil_div(channels, x.dtype.c0))
            filter_ = _implied_filter(sig, count, sizes, steps)
        slides = read_slides(sig.options, filter_)
        return Convolution(x.shape[0], groups, channels, filters, sizes, slides, packed, fractals)

    @classmethod
    def terms(cls, sig: Signature) -> int:
        """How many products each element of the result sums."""
        conv = cls.convolution(sig)
        return conv.channels * conv.taps

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        return accumulator_type(sig.inputs[0].dtype)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        """Weights in fractals do not tell the number of filters, so the result must."""
        x, w, *_ = sig.inputs
        if x.rank == cls.spatial_rank + 3 or sig.options[_FRACTAL_Z.name]:
            raise OpError("needs a shape")
        y = sig.results[0]._replace(shape=(x.shape[0], w.shape[0], *x.shape[2:]))
        return cls.convolution(sig._replace(results=(y,))).result_shape()

    @classmethod
    def check_types_and_spaces(cls, sig: Signature) -> None:
        (x, w, *bias), y = sig.inputs, sig.results[0]
        for operand in (*sig.inputs, y):
            if operand.space is not None or min(operand.shape) < 1:
                raise OpError("takes whole tensors that are static and not empty, without a space")
        require_same_type("x and w", x, w)
        if x.dtype not in _TYPES:
            raise OpError(f"takes {list_types(_TYPES)}, not {x.dtype}")
        results = FLOATS if x.dtype.is_float else {accumulator_type(x.dtype)}
        for what, operand in (("the result", y), *(("the bias", row) for row in bias)):
            if operand.dtype not in results:
                raise OpError(f"{what} must be {list_types(results)}, not {operand.dtype}")

    @classmethod
    def check(cls, sig: Signature) -> None:
        (x, w, *bias), y = sig.inputs, sig.results[0]
        ConvOp.check_types_and_spaces(sig)
        conv, c0 = cls.convolution(sig), x.dtype.c0
        total = conv.groups * conv.filters
        if conv.packed_maps and (
            x.shape[-1] != c0 or y.shape[-1] not in (y.dtype.c0, FRACTAL_ROWS)
        ):
            raise OpError(f"the last axes of {x} and {y} must be one block of channels")
        plain = (total, conv.channels, *w.shape[2:])
        if w.shape != (due := conv.fractal_shape(c0) if conv.packed_weights else plain):
            raise OpError(f"the weights must have shape {format_shape(due)}, not {w}")
        require_result(y, conv.result_shape(y.shape[-1]))
        for row in bias:
            own, rest = divmod(row.shape[-1], conv.groups)
            missing = y.shape[-1] - 1 if conv.packed_maps else 0
            if prod(row.shape[:-1]) > 1 or rest or not 0 <= conv.filters - own <= missing:
                raise OpError(f"the bias needs one element for each of {total} filters, not {row}")

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        shape = sig.results[0].shape
        reads = tuple(Window.corner(operand.shape) for operand in sig.inputs)
        return Footprint(reads, Window.corner(shape), at.requested or shape)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        conv, exact = cls.convolution(sig), not sig.inputs[0].dtype.is_float
        x, w, *bias = (array.astype(np.float64 if exact else np.float32) for array in inputs)
        batch, groups, steps = conv.batch, conv.groups, conv.steps
        if conv.packed_maps:
            x = np.moveaxis(x, (-4, -1), (1, 2))
        x = padded(x.reshape(batch, groups, conv.channels, *conv.sizes), conv.slides, 3, 0)
        if conv.packed_weights:
            area = conv.slides[-2].filter * conv.slides[-1].filter
            w = w.reshape(groups, conv.taps // area, -1, area, prod(w.shape[1:3]), w.shape[-1])
            w = w.transpose(0, 4, 2, 5, 1, 3).reshape(groups, w.shape[4], -1, conv.taps)
        else:
            w = w.reshape(groups, conv.filters, conv.channels, conv.taps)
        y = np.zeros((batch, groups, conv.filters, prod(steps)), x.dtype)
        for tap, window in enumerate(taps(conv.slides, steps)):
            met = x[(..., *window)].reshape(batch, groups, conv.channels, -1)
            y += np.ascontiguousarray(w[:, : conv.filters, : conv.channels, tap]) @ met
        for row in bias:
            y[:, :, : row.size // groups] += row.reshape(groups, -1, 1)
        if sig.options[RELU.name]:
            y = np.maximum(y.astype(np.int64).astype(np.int32) if exact else y, 0)
        if conv.packed_maps:
            y = np.moveaxis(y.reshape(batch, -1, shape[-1], *steps), (1, 2), (-4, -1))
        return ((y.astype(np.int64) if exact else y).reshape(sig.results[0].shape),)

    def decompose(self) -> Sequence[Opcode] | None:
        """Brings the operands into the formats that the cube can load on this chip."""
        sig, (x, w, *bias), steps = self.signature, self.inputs, Decomposition()
        conv, y, flat = self.convolution(sig), sig.results[0], self.spatial_rank == 2
        module, c0 = self.get_toplevel_object(), sig.inputs[0].dtype.c0
        direct = flat and isinstance(module, ModuleOp) and chip_of(module).converts_feature_maps
        if conv.packed_maps or (direct and conv.packed_weights):
            return None
        attributes = self.option_attributes()
        if not conv.packed_weights:
            opcode = Nchw2FractalZOp if flat else Ncdhw2FractalZ3dOp
            w = steps.add(opcode, w, conv.fractal_shape(c0), groups=conv.groups)
        stated = {
            **{name: value for name, value in attributes.items() if not name.startswith("filter")},
            "filters": tuple(slide.filter for slide in conv.slides),
            _FRACTAL_Z.name: True,
        }
        if direct:
            return [*steps, self.get([x, w, *bias], [y.tensor()], stated)]
        swap = (0, 2, 1, 3, 4)
        x = steps.add(
            Nchw2Nc1hwc0Op if flat else Ncdhw2Ndc1hwc0Op,
            x if flat else steps.permute(x, swap),
            conv.map_shape(conv.channels, conv.sizes, c0),
            groups=conv.groups,
        )
        *outer, blocks, height, width, unit = conv.map_shape(conv.filters, conv.steps, y.dtype.c0)
        blocked = Shaped((*outer, blocks, height, width, unit), y.dtype)
        steps.append(self.get([x, w, *bias], [blocked.tensor()], stated))
        join = Nc1hwc02NchwOp if flat else Ndc1hwc02NcdhwOp
        result = steps.add(join, steps[-1].result, (*outer, blocks * unit, height, width))
        if conv.filters % unit:
            count, own = prod(outer) * conv.groups, blocks // conv.groups * unit
            result = steps.add(ReshapeOp, result, (count, own * height * width))
            result = steps.add(ViewOp, result, (count, conv.filters * height * width))
            result = steps.add(ReshapeOp, result, (*outer, y.shape[1], height, width))
        if not flat:
            steps.permute(result, swap)
        return steps


def _implied_filter(sig: Signature, count: int, sizes: Shape, steps: Shape) -> Shape:
    """The sizes of a filter of `count` elements that turns a map of `sizes` into one of `steps`."""

    def factors(count: int, rank: int) -> Iterator[Shape]:
        if rank == 1:
            yield (count,)
            return
        for first in range(1, count + 1):
            if count % first == 0:
                yield from ((first, *rest) for rest in factors(count // first, rank - 1))

    fitting = [
        filter_
        for filter_ in factors(count, len(sizes))
        if count and tuple(map(Slide.steps, read_slides(sig.options, filter_), sizes)) == steps
    ]
    chosen = fitting if len(fitting) == 1 else [f for f in fitting if len(set(f)) == 1]
    if not chosen:
        amount = "more than one" if fitting else "no"
        raise OpError(f"{amount} filter of {count} elements fits these shapes; state 'filters'")
    return chosen[0]


class Conv2dOp(ConvOp):
    """`x, w, bias? -> y`: cross-correlation. `pads` is top, bottom, left, right."""

    name = "tile.conv2d"
    formats = (("NC1HWC0", "Fractal_Z", "ND"), ("NC1HWC0",))


class Conv3dOp(ConvOp):
    """`x, w, bias? -> y`: conv2d with a depth axis, whose entries come first in each list."""

    name = "tile.conv3d"
    formats = (("NDC1HWC0", "FRACTAL_Z_3D", "ND"), ("NDC1HWC0",))
    options = (*slide_options(3, *_LISTS), _GROUPS, _FRACTAL_Z, RELU)
    spatial_rank = 3
