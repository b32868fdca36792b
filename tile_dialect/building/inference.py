"""The result types of an op: what the caller states, and what the opcode infers for the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..diagnostics import OpError
from ..dtypes import DType
from ..hardware.units import Space
from ..ops.opcode import Opcode, Signature
from ..types.shaped import Shape, Shaped


@dataclass(frozen=True)
class Wanted:
    """What the caller says of the first result."""

    shape: Shape | None = None
    dtype: DType | None = None
    space: Space | None = None


def infer(
    opcode: type[Opcode], inputs: Sequence[Shaped], options: Mapping[str, Any], wanted: Wanted
) -> tuple[Shaped, ...]:
    """The results. Raises `OpError` if the operands allow none, or leave a choice."""
    count = opcode.result_count(inputs)
    if not count:
        if wanted != Wanted():
            raise OpError("gives no result, so it takes no shape, dtype or space")
        return ()
    sig = Signature(tuple(inputs), (), options)
    space = wanted.space or opcode.infer_space(sig)
    if wanted.shape is not None:
        like = inputs[0].dtype if inputs else DType.F32
        sig = sig._replace(results=(Shaped(wanted.shape, wanted.dtype or like, space),))
    dtypes = [wanted.dtype or opcode.infer_type(sig, 0)]
    dtypes += (opcode.infer_type(sig, number) for number in range(1, count))

    def stating(shape: Shape) -> Signature:
        return sig._replace(results=tuple(Shaped(shape, dtype, space) for dtype in dtypes))

    if (shape := wanted.shape) is None:
        like_first = stating(inputs[0].shape if inputs else ())
        opcode.check_types_and_spaces(like_first)
        shape = opcode.infer_shape(like_first, 0)
    shapes = [shape, *(opcode.infer_shape(stating(shape), number) for number in range(1, count))]
    return tuple(Shaped(shape, dtype, space) for shape, dtype in zip(shapes, dtypes))
