"""How a filter slides along the spatial axes of a feature map, and the attributes that say so."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from ..diagnostics import OpError, format_bytes
from ..host.lazy import Array, np
from ..host.limits import Limit
from ..types.indices import Index, IndexMath
from ..types.shaped import Shape
from .options import Kind, Option

_AXES = (("d", "front", "back"), ("h", "top", "bottom"), ("w", "left", "right"))


@dataclass(frozen=True)
class Slide:
    """Along one axis."""

    filter: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.filter - 1) + 1

    def steps(self, size: int) -> int:
        """How many places the filter takes on an axis of this size."""
        return max(size + self.before + self.after - self.span + self.stride, 0) // self.stride

    def steps_at_run_time(self, size: Index, math: IndexMath) -> Index:
        room = math.add(size, self.before + self.after - self.span + self.stride)
        return math.div(math.max(room, 0), self.stride)


def slide_options(rank: int, *lists: str) -> tuple[Option, ...]:
    """Each list (`strides`), and its entries one by one (`stride_h`), as either may be given."""
    return (
        *(Option(name, Kind.INTEGERS) for name in lists),
        *(Option(entry, Kind.INTEGER) for name in lists for entry in _entries(name, rank)),
    )


def _entries(name: str, rank: int) -> list[str]:
    if name == "pads":
        return [f"pad_{side}" for _, *sides in _AXES[-rank:] for side in sides]
    return [f"{name.removesuffix('s')}_{axis}" for axis, _, _ in _AXES[-rank:]]


def listed(options: Mapping[str, Any], name: str, rank: int) -> Shape | None:
    """The value for each axis, or for each side. A shorter list repeats each of its entries."""
    names, whole, least = _entries(name, rank), options.get(name), int(name != "pads")
    single = [options.get(entry) for entry in names]
    if any(value is not None for value in single):
        if whole is not None:
            raise OpError(f"takes either '{name}' or '{names[0]}' and the like")
        whole = [least if value is None else value for value in single]
    if whole is None:
        return None
    if len(whole) not in (1, rank, len(names)):
        raise OpError(f"'{name}' needs {len(names)} entries, not {len(whole)}")
    if min(whole) < least:
        raise OpError(f"'{name}' must be at least {least}, not {min(whole)}")
    return tuple(value for value in whole for _ in range(len(names) // len(whole)))


def read_slides(options: Mapping[str, Any], filter_: Shape) -> tuple[Slide, ...]:
    """`pads` lists before and after for each axis in turn: top, bottom, left, right."""
    rank = len(filter_)
    strides, dilations = (listed(options, n, rank) or (1,) * rank for n in ("strides", "dilations"))
    pads = listed(options, "pads", rank) or (0, 0) * rank
    return tuple(map(Slide, filter_, strides, dilations, pads[::2], pads[1::2]))


def slid(slides: Sequence[Slide], sizes: Shape) -> Shape:
    """The spatial sizes of the result."""
    steps = tuple(map(Slide.steps, slides, sizes))
    if 0 in steps:
        raise OpError("the filter is larger than the padded feature map")
    return steps


def padded(x: Array, slides: Sequence[Slide], first_axis: int, value: Array | float) -> Array:
    shape, inner = list(x.shape), [slice(None)] * x.ndim
    for axis, slide in enumerate(slides, first_axis):
        shape[axis] += slide.before + slide.after
        inner[axis] = slice(slide.before, slide.before + x.shape[axis])
    if (size := prod(shape) * x.itemsize) > Limit.MEMORY.current:
        raise OpError(
            f"the padded feature map has {format_bytes(size)}, which is over {Limit.MEMORY.flag}"
        )
    result = np.full(shape, value, x.dtype)
    result[tuple(inner)] = x
    return result


def taps(slides: Sequence[Slide], steps: Shape) -> Iterator[tuple[slice, ...]]:
    """For each element of the filter, in row-major order, what it meets of the padded map."""
    axes = (
        [
            slice(start, start + (count - 1) * slide.stride + 1, slide.stride)
            for start in range(0, slide.span, slide.dilation)
        ]
        for slide, count in zip(slides, steps)
    )
    return product(*axes)
