"""Reading and writing arrays at run-time indices. Unlike NumPy's, a negative one is an error."""

from __future__ import annotations

from collections.abc import Sequence

from ..diagnostics import OpError
from ..host.lazy import Array, np


def in_range(indices: Array, extent: int, axis: int) -> Array:
    """`indices` as i64. Raises `OpError` for the first that lies outside the axis."""
    outside = indices[(indices < 0) | (indices >= extent)]
    if outside.size:
        raise OpError(f"index {outside[0]} is out of bounds for axis {axis} of size {extent}")
    return indices.astype(np.int64)


def take(x: Array, indices: Array, axis: int) -> Array:
    return np.take(x, in_range(indices, x.shape[axis], axis), axis)


def along_axis(indices: Array, extent: int, axis: int) -> tuple[Array, ...]:
    """For each position p of `indices`, p with `p[axis]` replaced by the index there."""
    places: list[Array] = [*np.indices(indices.shape, sparse=True)]
    places[axis] = in_range(indices, extent, axis)
    return np.broadcast_arrays(*places)


def put(target: Array, places: Sequence[Array], values: Array, merge: str | None = None) -> None:
    """`target[places] = values` one by one in row-major order, or joined by the ufunc `merge`.

    The places are in range and have one shape.
    """
    if merge is not None:
        with np.errstate(all="ignore"):
            getattr(np, merge).at(target, tuple(places), values)
    elif values.size:
        # NumPy does not promise which of two writes to one place wins.
        flat = np.ravel_multi_index(tuple(places), target.shape[: len(places)]).reshape(-1)
        last = flat.size - 1 - np.unique(flat[::-1], return_index=True)[1]
        rows = values.reshape(flat.size, *values.shape[places[0].ndim :])
        target[tuple(place.reshape(-1)[last] for place in places)] = rows[last]


def add_slices(target: Array, indices: Array, slices: Array, axis: int) -> None:
    """Slice `indices[j]` of `target` along `axis` gains slice j of `slices`."""
    covered = np.moveaxis(slices, axis, 0)
    rows = np.moveaxis(target, axis, 0)[(..., *map(slice, covered.shape[1:]))]
    put(rows, [in_range(indices, len(rows), axis)], covered, "add")
