"""Matrix products in groups whose sizes are known only at run time, as a mixture of experts has."""

from __future__ import annotations

from .control import Carried, for_loop
from .conversion import as_size, full, saturated
from .graph import Graph
from .layout import window, with_window
from .products import matmul
from .sizes import Size, static_shape
from .tensor import GraphArray, Operand


def grouped_matmul(graph: Graph, a: GraphArray, b: GraphArray, ends: GraphArray) -> GraphArray:
    """Group g takes the rows, columns or terms from `ends[g - 1]` up to `ends[g]`.

    The rows of a matrix `a` meet `b[g]`, the columns of a matrix `b` meet `a[g]`, and two matrices
    give one product for each group of terms. What no group covers is zero.
    """
    (count,), (rows, depth), columns = static_shape(ends.shape), a.shape[-2:], b.shape[-1]
    ends = saturated(graph, ends)

    def own(x: GraphArray, group: Size) -> GraphArray:
        return window(graph, x, 0, group, 1).shaped(x.shape[1:])

    def add(y: GraphArray, group: Size, start: Size, size: Size) -> GraphArray:
        if b.rank == 3:
            product = matmul(graph, window(graph, a, 0, start, size), own(b, group))
            return with_window(graph, y, 0, start, product)
        if a.rank == 3:
            product = matmul(graph, own(a, group), window(graph, b, 1, start, size))
            return with_window(graph, y, 1, start, product)
        product = matmul(graph, window(graph, a, 1, start, size), window(graph, b, 0, start, size))
        return with_window(graph, y, 0, group, product.shaped((1, rows, columns)))

    length = rows if b.rank == 3 else columns if a.rank == 3 else depth

    def step(group: Size, carried: list[Carried]) -> list[Operand]:
        y, start = carried
        assert isinstance(y, GraphArray)
        assert not isinstance(start, GraphArray)
        end = as_size(graph, window(graph, ends, 0, group, 1))
        end = graph.minimum(graph.maximum(end, start), length)
        return [add(y, group, start, end - start), end]

    shape = (count, rows, columns) if a.rank == b.rank else (rows, columns)
    y, _ = for_loop(graph, 0, count, [full(graph, shape, a.dtype, 0), 0], step)
    assert isinstance(y, GraphArray)
    return y
