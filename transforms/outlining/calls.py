"""Replaces the subgraphs of a function with calls, and writes down what each call records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IndexType
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.ops.base import TOKEN
from ...tile_dialect.ops.call import CallOp, DeclaredWindow
from ...tile_dialect.ops.control import NopOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import LABEL, MERGE_ORDERS, SUBGRAPH, OptionValue, to_attribute
from ...tile_dialect.origins import joint_location, pin_origins
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.indices import Index
from ...tile_dialect.types.scalars import SCALAR_OPS
from ...tile_dialect.types.shaped import is_memref
from ...tile_dialect.xdsl_compat.walking import nested_ops
from ..analysis.affine import AffineExpr, materialise
from ..analysis.subgraphs import CoreKind, Subgraph, needs_subgraph
from .boundary import Boundary, Mode
from .casts import Cast, Casts, TensorClass
from .leaves import Arguments, tensor_name
from .repeats import Repeat

CORE = "core"
PARAMETERS = "parameters"


class CallSite(NamedTuple):
    """A call to be made."""

    boundary: Boundary
    callee: str
    arguments: Arguments
    sources: Sequence[Operation]


def replace_with_calls(
    function: func.FuncOp,
    sites: Sequence[CallSite],
    repeats: Sequence[Repeat],
    use_max_freq_label: bool,
) -> None:
    """`sites` are in the order in which they run. With `repeats`, they are all the function's."""
    boundaries = [site.boundary for site in sites]
    casts = Casts(function, boundaries, repeats, boundaries[0].footprints)
    members = {op: boundary for boundary in boundaries for op in boundary.subgraph.walk()}
    builders: dict[Block | None, TileBuilder] = {}
    tokens: dict[SSAValue, SSAValue] = {}
    calls: dict[Subgraph, tuple[CallSite, CallOp]] = {}
    for site in sites:
        subgraph = site.boundary.subgraph
        point, location = InsertPoint.before(subgraph.ops[-1]), joint_location(site.sources)
        if point.block not in builders:
            builders[point.block] = TileBuilder(point, location)
        builder = builders[point.block]
        builder.point, builder.location = point, location
        awaited = [
            result
            for op in subgraph.ops
            for result in op.results
            if any(members.get(use.operation) is not site.boundary for use in result.uses)
        ]
        attributes = _attributes(site, casts, use_max_freq_label)
        call = _call(site, builder, attributes, tokens, bool(awaited))
        pin_origins(call)
        calls[subgraph] = site, call
        for value in awaited:
            tokens[value] = call.results[0]
            call.results[0].name_hint = value.name_hint if value.type == TOKEN else None
    _redirect_root(tokens, members)
    for boundary in reversed(boundaries):
        for op in reversed(boundary.subgraph.ops):
            Rewriter.erase_op(op)
    _erase_unused([value for boundary in boundaries for value in boundary.scalars])
    for repeat in repeats:
        _copy_call(repeat, *calls[repeat.model.subgraph], casts)
    _erase_unused([value for repeat in repeats for value in repeat.kernel.operands])


def _copy_call(repeat: Repeat, site: CallSite, call: CallOp, casts: Casts) -> None:
    """Replaces a repeat by the loops and the call that its model has become."""
    kernel, twins = repeat.kernel, repeat.ops()
    values = {old: new for old, new in repeat.values().items() if is_memref(old)}
    parameters = _parameters(site, kernel.subgraph.id, values, casts)
    location = joint_location(twins[op] for op in site.sources)
    loop = repeat.model.tops[0]
    copy = (loop if loop.is_ancestor(call) else call).clone(values)
    Rewriter.insert_op(copy, InsertPoint.before(kernel.tops[-1]))
    for op in (copy, *nested_ops(copy)):
        op.location = location
        if isinstance(op, CallOp):
            op.attributes |= {
                SUBGRAPH.name: to_attribute(kernel.subgraph.id),
                PARAMETERS: parameters,
            }
            pin_origins(op)
    for op in reversed(kernel.tops):
        Rewriter.erase_op(op)


def _call(
    site: CallSite,
    builder: TileBuilder,
    attributes: Mapping[str, Attribute],
    tokens: Mapping[SSAValue, SSAValue],
    gives_token: bool,
) -> CallOp:
    boundary, (tensors, scalars) = site.boundary, site.arguments
    footprints = boundary.footprints
    indices = [value for value in boundary.scalars if isinstance(value.type, IndexType)]
    known = {footprints.bounds.expr(value): value for value in reversed(indices)}

    def index(expr: AffineExpr) -> Index:
        return materialise(expr, builder, known)

    def argument(scalar: AffineExpr | SSAValue) -> SSAValue:
        if not isinstance(scalar, AffineExpr):
            return scalar
        return known[scalar] if scalar in known else builder.value(index(scalar))

    arguments = [*tensors, *map(argument, scalars)]
    windows: list[DeclaredWindow] = []
    for number, tensor in enumerate(tensors):
        for access in dict.fromkeys(access for _, access in boundary.tensors[tensor].accesses):
            if access == footprints.whole(tensor, access.writes):
                windows.append(DeclaredWindow(number, access.writes))
            else:
                offsets = tuple(map(index, access.starts))
                sizes = tuple(index(end - start) for start, end in zip(access.starts, access.ends))
                windows.append(DeclaredWindow(number, access.writes, offsets, sizes))
    awaited = dict.fromkeys(tokens.get(value, value) for value in boundary.awaited)
    after = [value for value in awaited if value.type == TOKEN]
    types = [TOKEN] * gives_token
    return builder.insert(
        CallOp.get(site.callee, arguments, windows, attributes, after=after, result_types=types)
    )


def _attributes(site: CallSite, casts: Casts, use_max_freq_label: bool) -> dict[str, Attribute]:
    subgraph, signatures = site.boundary.subgraph, site.boundary.footprints.signatures
    ops = list(subgraph.walk())
    core = CoreKind.of((op, signatures[op]) for op in ops if isinstance(op, Opcode))
    attributes = {SUBGRAPH.name: to_attribute(subgraph.id), CORE: _cached(core.value)}
    if (label := _label(subgraph, use_max_freq_label)) is not None:
        attributes[LABEL.name] = label
    for name in (option.name for option in MERGE_ORDERS):
        if carrier := next((op for op in ops if name in op.attributes), None):
            attributes[name] = carrier.attributes[name]
    attributes[PARAMETERS] = _parameters(site, subgraph.id, {}, casts)
    return attributes


def _parameters(
    site: CallSite, subgraph: int, passed: Mapping[SSAValue, SSAValue], casts: Casts
) -> Attribute:
    """The records of a call like that of `site`, with the `passed` tensors in place of its own."""
    counts = Counter[TensorClass]()
    records: list[Attribute] = []
    for own in site.arguments.tensors:
        tensor, mode = passed.get(own, own), site.boundary.tensors[own].mode
        cast = casts.of(subgraph, tensor, mode)
        records.append(_record(tensor_name(tensor), mode, cast, counts[cast.kind]))
        counts[cast.kind] += 1
    return ArrayAttr(records)


def _label(subgraph: Subgraph, use_max_freq_label: bool) -> Attribute | None:
    """Loops, scalar ops and aliases count as the first op only if they have a label."""
    ops = (op for op in subgraph.walk() if needs_subgraph(op) or LABEL.name in op.attributes)
    labels = [op.attributes.get(LABEL.name) for op in ops]
    if use_max_freq_label:
        labels = [label for label, _ in Counter(labels).most_common() if label is not None]
    return labels[0] if labels else None


@lru_cache(maxsize=256, typed=True)
def _cached(value: OptionValue) -> Attribute:
    return to_attribute(value)


@lru_cache(maxsize=256)
def _record(name: str | None, mode: Mode, cast: Cast, number: int) -> Attribute:
    kind = cast.kind.name.lower()
    fields: dict[str, OptionValue] = {"name": name or f"{kind}{number}", "class": kind}
    if cast.kind.value is not None:
        fields["location"] = cast.kind.value + number
    fields["access"] = mode.value
    if cast.kind is TensorClass.INCAST or cast.writers:
        fields["writers"] = cast.writers
    if cast.kind is TensorClass.OUTCAST:
        fields |= {"readers": cast.readers, "reading_ops": cast.reading_ops}
    return DictionaryAttr({field: _cached(value) for field, value in fields.items()})


def _redirect_root(
    tokens: Mapping[SSAValue, SSAValue], members: Mapping[Operation, object]
) -> None:
    """Whatever in the root waited for an op of a subgraph now waits for its call."""
    users = (use.operation for value in tokens for use in value.uses)
    for op in dict.fromkeys(user for user in users if user not in members):
        operands = [tokens.get(value, value) for value in op.operands]
        if isinstance(op, NopOp):
            operands = sorted(dict.fromkeys(operands), key=lambda value: value.type == TOKEN)
        op.operands = operands


def _erase_unused(scalars: list[SSAValue]) -> None:
    """Erases the root's arithmetic that only fed what is now folded into leaves."""
    while scalars:
        value = scalars.pop()
        op = value.owner
        if isinstance(op, SCALAR_OPS) and op.parent is not None and not value.uses:
            scalars += op.operands
            Rewriter.erase_op(op)
