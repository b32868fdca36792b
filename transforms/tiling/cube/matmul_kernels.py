"""The kernels of a matmul of whole tensors.

There is one on the cube cores. Where the plan says so, one on the vector cores comes before it, to
copy an operand to aligned rows, and one after it, to add up the parts of a split K.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from math import prod

from xdsl.dialects import func

from ....tile_dialect.diagnostics import CompileError
from ....tile_dialect.ops.copy import L0cCopyOutOp
from ....tile_dialect.ops.copy_fixpipe import SCALE
from ....tile_dialect.ops.matmul import MatmulOp, accumulator_type
from ....tile_dialect.ops.opcode import Signature
from ....tile_dialect.ops.transfer import RELU
from ....tile_dialect.ops.view import ReinterpretOp
from ....tile_dialect.types.indices import Indices
from ....tile_dialect.types.shaped import Shaped
from ...analysis.buffers import Home
from ..emission import Emission, Tilers, is_dense_for
from ..graph import Node
from ..grid import UNBOUNDED
from ..library.copies import Box, copy, new_box
from .loops import CubeKernelEmitter, Drain
from .model import Matmul
from .partial_sums import add_up
from .plan import CubePlan, candidate_tiles, describe, plan_matmul, share_of_cores
from .sizes import depth_axis


def _emit_matmul(emission: Emission, node: Node, drain: Drain, *, is_own: bool) -> None:
    """`is_own` says that the drain is the result's own home, and not that of a user's store."""
    op, sig, builder = node.op, node.sig, emission.builder
    assert isinstance(op, MatmulOp)
    if 0 in sig.results[0].shape:
        return
    if 0 in sig.inputs[0].shape:
        raise CompileError.at(op, f"{op.name}: K is 0, so there is nothing to multiply")
    homes = [emission.home(value) for value in node.inputs]
    sizes: Indices = emission.sizes.of(op.result)
    depth = emission.sizes.of(node.inputs[0])[depth_axis(op, sig)]
    if is_own and _is_one_tall_matrix(node, homes[0]):
        sig = _without_batch(sig)
        sizes = sig.results[0].shape
        homes[0] = Home.of(emission.reshaped(homes[0].memref, sig.inputs[0].shape))
        drain = drain._replace(home=Home.of(emission.reshaped(drain.home.memref, sizes)))

    memrefs = [home.memref for home in (*homes[:2], drain.home)]
    scale_type = drain.scales and Shaped.of(drain.scales.memref).dtype
    matmul = describe(op, sig, emission.chip, memrefs, scale_type)
    if not is_own or sig.options.get(SCALE.name):
        matmul = replace(matmul, may_split=False)
    plan = _plan(emission, node, sig, matmul)

    for side, pitch in enumerate(plan.new_pitches):
        if pitch is not None:
            shape, dtype, _ = sig.inputs[side]
            aligned = new_box(emission, (*shape[:-1], pitch), dtype, "aligned").home
            copy(emission, Box(homes[side], shape), aligned)
            homes[side] = aligned
    if plan.splits == 1:
        emitter = CubeKernelEmitter(builder, op, sig, plan, homes, drain)
        emitter.emit(emission.new_subgraph(), sizes, depth)
        return
    wide = accumulator_type(sig.inputs[0].dtype)
    parts = new_box(emission, (plan.splits, *sig.results[0].shape), wide, "parts").home
    emitter = CubeKernelEmitter(builder, op, sig, plan, homes, Drain(parts))
    emitter.emit(emission.new_subgraph(), sizes, depth)
    add_up(emission, parts.memref, drain.home.memref, relu=sig.options[RELU.name])
    emission.vector_work[op] = 0  # another schedule needs no such sum, so it bounds nothing


def _plan(emission: Emission, node: Node, sig: Signature, matmul: Matmul) -> CubePlan:
    """With the user's tile, else with a tuned one if that fits, else with the model's."""
    if emission.cube_tile:
        return plan_matmul(node, sig, matmul, emission.cube_tile)
    cores = share_of_cores(node, emission.graph, emission.chip)
    matmul = replace(matmul, cores=cores, runs_alone=_runs_alone(emission, node))
    extents = (*sig.results[0].shape, matmul.k if matmul.has_static_depth else UNBOUNDED)
    tuned = emission.tuned.tile("cube", extents, lambda: candidate_tiles(matmul))
    if len(tuned) == 3:
        with suppress(CompileError):
            return plan_matmul(node, sig, matmul, tuned)
    return plan_matmul(node, sig, matmul, ())


def _is_one_tall_matrix(node: Node, a: Home) -> bool:
    """Whether the batch of a lies row after row in memory, and all of it meets the same b."""
    op, sig = node.op, node.sig
    assert isinstance(op, MatmulOp)
    shaped, b, scales, _ = op.factors(sig.inputs)
    if node.is_dynamic or scales or op.transposes(sig)[0] or shaped.rank == 2 or b.rank > 2:
        return False
    return is_dense_for(a.memref, node.inputs[0])


def _without_batch(sig: Signature) -> Signature:
    def flat(x: Shaped) -> Shaped:
        return x._replace(shape=(prod(x.shape[:-1]), x.shape[-1]))

    a, *rest = sig.inputs
    return sig._replace(inputs=(flat(a), *rest), results=(flat(sig.results[0]),))


def _runs_alone(emission: Emission, node: Node) -> bool:
    """Whether it is the function's only kernel. Reshapes, as of a bias, only rename memory."""
    others = (x.op for x in emission.graph.nodes.values() if x is not node)
    alone = emission.subgraph_count == 0 and all(isinstance(x, ReinterpretOp) for x in others)
    return alone and not node.is_dynamic and isinstance(node.op.parent_op(), func.FuncOp)


def _tile_matmul(emission: Emission, node: Node) -> None:
    op, users = node.op, [use.operation for use in node.op.result.uses]
    assert isinstance(op, MatmulOp)
    if not all(isinstance(user, L0cCopyOutOp) and user in emission.graph.nodes for user in users):
        drain = Drain(emission.new_home(op.result), attributes=op.fixpipe_attributes())
        _emit_matmul(emission, node, drain, is_own=True)


def _tile_fixpipe_store(emission: Emission, node: Node) -> None:
    op, (source, *scales, destination) = node.op, node.inputs
    assert isinstance(op, L0cCopyOutOp)
    product = emission.graph.producer(source)
    if product is None or not isinstance(product.op, MatmulOp):
        raise CompileError.at(
            op,
            f"{op.name}: only the product of a matmul can be scaled or transposed as it is stored",
        )
    if op.parts.offsets[0]:
        raise CompileError.at(
            op, f"{op.name}: stores all of a whole tensor, so it takes no offsets"
        )
    builder, table = emission.builder, None
    if scales:
        table = emission.home(scales[0])
        table = Home(table.memref, table.at(node.offsets[1], builder))
    home, transposes = Home(destination, node.offsets[-1]), op.swapped_axes(node.sig) is not None
    # A product's own scale is positive, so it does not matter which of the two asks for `relu`.
    asked = {name: x for name, x in op.option_attributes().items() if node.sig.options[name]}
    attributes = {**product.op.fixpipe_attributes(), **asked}
    drain = Drain(home, L0cCopyOutOp, attributes, table, transposes)
    _emit_matmul(emission, product, drain, is_own=False)


TILERS: Tilers = {MatmulOp: _tile_matmul, L0cCopyOutOp: _tile_fixpipe_store}
