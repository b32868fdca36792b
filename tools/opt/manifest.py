"""What a host must know to launch exported kernels: the tasks, their arguments and their order.

The root is run as the simulator runs it, but without its leaves. So the edges are the ones that the
simulator checks a program against.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from math import isfinite, prod
from typing import Any, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ...lowering import npu
from ...lowering.export.pto.kernel import Parameter, Role
from ...lowering.export.pto.source import Kernel
from ...simulator.execution.machine import Machine
from ...simulator.execution.root import Program
from ...simulator.state.memory import READ, WRITE, Mode, Storage, StorageWindow, View, ring_sizes
from ...simulator.state.steps import Access
from ...simulator.state.task_graph import Node
from ...tile_dialect.chips import chip_of
from ...tile_dialect.diagnostics import value_name
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.control import GetDataOp
from ...tile_dialect.program import called_names, roots, storage_of
from ...tile_dialect.types.shaped import Shaped, is_memref

_FORMAT, _VERSION = "tilec-manifest", 1

Json = dict[str, Any]


class _DependsOnInputsError(Exception):
    """Which tasks there are is known only when the program runs."""


class _Launches(Program):
    """Notes each task and its edges, and runs none."""

    def __init__(self, module: ModuleOp) -> None:
        super().__init__(module, Machine(module, chip_of(module), values=False), lambda: None)
        self.launches: dict[Node, tuple[str, Sequence[Any]]] = {}
        self._store_modes = cache(_store_modes)

    def run_task(
        self,
        op: CallOp,
        leaf: object,
        arguments: Sequence[Any],
        windows: Iterable[tuple[StorageWindow, bool]],
        tokens: Iterable[Node | None],
    ) -> Node:
        stores: dict[Storage, Mode] = {}
        for number, mode in self._store_modes(self.function(op.callee)):
            storage = arguments[number].storage
            stores[storage] = mode if stores.get(storage, mode) == mode else WRITE
        declared = [
            Access(x.storage, x.region, stores.get(x.storage, WRITE) if writes else READ)
            for x, writes in windows
            if x.region is not None
        ]
        node = self.graph.add(declared, tokens)
        self.launches[node] = op.callee, arguments
        return node

    def read_in_root(self, op: GetDataOp, window: StorageWindow) -> None:
        raise _DependsOnInputsError(f"the contents of {window.storage.name}")


def _store_modes(leaf: func.FuncOp) -> list[tuple[int, Mode]]:
    """For each store of a leaf: the number of the argument, and whether and how it is atomic."""
    return [
        (leaf.args.index(cast(Any, storage)), op.opcode.merge(op.signature) or WRITE)
        for op in leaf.walk()
        if isinstance(op, npu.Instruction)
        for out in op.parts.outs
        if (storage := storage_of(out.memref)) in leaf.args
    ]


def manifest_of(module: ModuleOp, kernels: Sequence[Kernel]) -> Json:
    by_leaf, called = {kernel.leaf: kernel for kernel in kernels}, called_names(module)
    entries = [root for root in roots(module) if root.sym_name.data not in called]
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "arch": chip_of(module).arch,
        "kernels": [
            {
                "name": kernel.name,
                "core": kernel.core or "MIX",
                "parameters": [{"name": x.name, "type": x.type} for x in kernel.parameters],
            }
            for kernel in kernels
        ],
        "programs": [_program(module, entry, by_leaf) for entry in entries],
    }


def _program(module: ModuleOp, entry: func.FuncOp, kernels: Mapping[str, Kernel]) -> Json:
    program = _Launches(module)
    try:
        arguments = [_argument(entry, number) for number in range(len(entry.args))]
        results = program.call(entry, arguments)
    except _DependsOnInputsError as error:
        return {"name": entry.sym_name.data, "tasks": None, "depends_on": str(error)}
    allocations = program.machine.allocations
    storages = [*(view.storage for view in arguments), *(x for x in allocations if x.ring is None)]
    rings = [{"id": n, "bytes": size} for n, size in sorted(ring_sizes(allocations).items())]
    buffers = {storage: number for number, storage in enumerate(storages)}
    numbers = {node: number for number, node in enumerate(program.launches)}
    before: dict[Node, set[int]] = {}
    for node in program.graph.nodes:
        earlier = ({numbers[x]} if x in numbers else before[x] for x in node.after)
        before[node] = set[int]().union(*earlier)
    return {
        "name": entry.sym_name.data,
        "buffers": [
            {"id": number, "name": storage.name.removeprefix("%"), "bytes": storage.size}
            for storage, number in buffers.items()
        ],
        **({"rings": rings} if rings else {}),
        "arguments": [_tensor(view, buffers) for view in arguments],
        "results": [_tensor(x, buffers) if isinstance(x, View) else _number(x) for x in results],
        "tasks": [
            {
                "id": numbers[node],
                "kernel": kernels[leaf].name,
                "arguments": [
                    _passed(x, given[x.argument], buffers) for x in kernels[leaf].parameters
                ],
                "after": sorted(before[node]),
            }
            for node, (leaf, given) in program.launches.items()
        ],
    }


def _argument(entry: func.FuncOp, number: int) -> View:
    value = entry.args[number]
    name = value_name(value) if value.name_hint else f"argument {number}"
    if not is_memref(value):
        raise _DependsOnInputsError(f"the value of {name}")
    if not (shaped := Shaped.of(value)).is_static:
        raise _DependsOnInputsError(f"the shape of {name}")
    return View.of_tensor(name, shaped, None, is_argument=True)


def _strides(view: View) -> list[int]:
    """In elements, for each axis of the frame."""
    *outer, row_bytes = view.frame.shape
    shape = (*outer, row_bytes * 8 // view.dtype.bits)
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _pointer(view: View, buffers: Mapping[Storage, int]) -> Json:
    elements = sum(at * stride for at, stride in zip(view.corner, _strides(view)))
    offset = view.frame.origin + view.dtype.bytes_of(elements)
    if view.storage.ring is not None:
        return {"ring": view.storage.ring, "offset": offset}
    return {"buffer": buffers[view.storage], "offset": offset}


def _tensor(view: View, buffers: Mapping[Storage, int]) -> Json:
    strides = _strides(view)[len(view.corner) - len(view.shape) :]
    layout = {"type": str(view.dtype), "shape": list(view.shape), "strides": strides}
    return _pointer(view, buffers) | layout


def _number(value: float) -> float | str:
    """JSON has no infinity and no NaN, so they go as "inf", "-inf" and "nan"."""
    return value + 0 if isfinite(value) else str(value)


def _passed(parameter: Parameter, given: Any, buffers: Mapping[Storage, int]) -> Json | float | str:
    match parameter.role:
        case Role.SCALAR:
            return _number(given)
        case Role.POINTER:
            return _pointer(given, buffers)
        case Role.STRIDE:
            return _tensor(given, buffers)["strides"][parameter.axis]
        case Role.SIZE:
            return given.shape[parameter.axis]
        case Role.FFTS:
            return Role.FFTS.value


def manifest_lines(manifest: Json) -> list[str]:
    """JSON in ASCII, with one line for each kernel, buffer and task."""

    def laid_out(value: Any, depth: int) -> str:
        """The manifest and its programs are opened up, and so are the lists in them."""
        if isinstance(value, list) and value:
            items, brackets = [laid_out(x, depth + 1) for x in cast(list[Any], value)], "[]"
        elif isinstance(value, dict) and (depth == 0 or "tasks" in value):
            pairs = cast(Json, value).items()
            items, brackets = [f'"{key}": {laid_out(x, depth + 1)}' for key, x in pairs], "{}"
        else:
            return json.dumps(value)
        inside = ",".join(f"\n{'  ' * (depth + 1)}{item}" for item in items)
        return f"{brackets[0]}{inside}\n{'  ' * depth}{brackets[1]}"

    return laid_out(manifest, 0).split("\n")
