"""A `torch.export` program as a tensor graph and its weights."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property, partial
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.printer import Printer

from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError, Diagnostic
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.host.output_files import OutputFile, write_files
from ...tile_dialect.program import entry_function
from ..driver.executable import Executable, Profile, compile
from ..program.constants import record_weights, write_weights
from ..program.inputs import Absent
from ..program.parameters import describe_shape
from .functional import functional, state_of, with_plain_weights
from .importer import Signature, example, import_graph, needed_nodes
from .internals import tree_flatten, tree_unflatten
from .tensors import Results, for_timing, has_values, to_array, to_tensor
from .weights import Weights


class TorchModel:
    """What `from_torch` gives. Call it as the model that was exported, to simulate it."""

    module: ModuleOp
    """The tensor graph. It takes the input tensors, then the weights. It gives the output tensors,
    then the new values of the buffers and inputs that the model writes to."""

    def __init__(self, program: ExportedProgram, chip: Chip, excess_precision: bool) -> None:
        self._excess_precision = excess_precision
        program = with_plain_weights(program)
        self._nesting: Any = program.call_spec
        traced, specs = functional(program), program.graph_signature.input_specs
        exported = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        self._inputs = [exported[x.arg.name] for x in specs if x.kind is InputKind.USER_INPUT]
        targets = {x.arg.name: x.target for x in specs if x.target is not None}
        self._outputs = traced.outputs
        self._written = {targets.get(name, name): y for name, y in traced.written.items()}
        results = [y for y in (*self._outputs, *self._written.values()) if isinstance(y, Node)]
        needed = needed_nodes(traced.source, results)
        names = {
            traced.inputs[name]: target
            for name, target in targets.items()
            if traced.inputs[name] in needed or target in self._written
        }
        tensors = (x.name for x in self._inputs if isinstance(example(x), torch.Tensor))
        self._tensors = {traced.inputs[name]: name for name in tensors}
        written = [traced.inputs[name] for name in traced.written]
        signature = Signature("forward", self._tensors | names, results, written)
        self.module = import_graph(traced.source, signature, chip)
        state = state_of(program)
        self._weights = Weights({name: state[name] for name in names.values()})

    @property
    def weights(self) -> dict[str, Array]:
        """Copies of the parameters, buffers and constants that it needs, in the order of arguments.

        Those on the meta device are missing, and may be filled in.
        """
        return self._weights.arrays

    @weights.setter
    def weights(self, arrays: dict[str, Array]) -> None:
        self._weights.arrays = arrays

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = self._bound(args, kwargs)
        inputs, aliases, made = self._arrays(given), self._aliases(given), Results()
        arrays = iter(self._executable.simulate(*inputs)[0])

        def output(node: Node, array: Array) -> torch.Tensor:
            return aliases[node] if node in aliases else made.tensor(array, example(node))

        outputs = [output(y, next(arrays)) if isinstance(y, Node) else y for y in self._outputs]
        for (name, node), array in zip(self._written.items(), arrays):
            if name in self.weights:
                self.weights[name] = array.copy()
            else:
                given[name].detach().copy_(to_tensor(array, example(node)))
        return tree_unflatten(outputs, self._nesting.out_spec)

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Simulates a call for its figures. It writes to no input and no buffer."""
        return self._executable.profile(*self._arrays(self._bound(args, kwargs)))

    def time(self, *args: Any, **kwargs: Any) -> Profile:
        """The figures of a call that computes no values. It reads only integers and bools."""
        inputs = map(for_timing, self._bound(args, kwargs).values())
        return self._executable.time(*inputs, *self._weights.for_timing().values())

    def save(self, path: str | os.PathLike[str], *, weights: bool = True) -> None:
        """Writes the graph, and beside it the weights under the same name with `.npz`.

        Without `weights` it keeps only those of integers and bools, which is enough for timing.
        """
        graph = Path(path)
        if not graph.name or (archive := graph.with_suffix(".npz")) == graph:
            raise CompileError(
                Diagnostic(f"cannot write '{graph}': name a file such as model.mlir")
            )
        held = self._weights.for_running() if weights else self._weights.for_timing()
        arrays = {name: x for name, x in held.items() if not isinstance(x, Absent)}
        module, text = self.module.clone(), StringIO()
        function = entry_function(module)
        record_weights(function, archive.name, [name if name in arrays else None for name in held])
        # The parser then gives it its place in the file, from which the weights are found.
        function.location = module.location = UnknownLoc()
        Printer(text, print_debuginfo=True).print_op(module)
        files = [OutputFile.of_text(str(graph), text.getvalue() + "\n")]
        if arrays or not held:
            files.append(OutputFile(str(archive), partial(write_weights, arrays=arrays)))
        write_files(files)

    @cached_property
    def _executable(self) -> Executable:
        return compile(self.module, excess_precision=self._excess_precision)

    def _arrays(self, given: dict[str, torch.Tensor]) -> list[Array]:
        """The inputs of a run that computes values."""
        weights = self._weights.for_running()
        missing = [name for name, x in weights.items() if isinstance(x, Absent)]
        missing += [name for name, x in given.items() if not has_values(x)]
        if missing:
            others = f" and {len(missing) - 1} more have" if missing[1:] else " has"
            raise self._error(f"'{missing[0]}'{others} a shape but no values", ".time() needs none")
        for name in given.keys() & self._written.keys():
            memory = given[name].untyped_storage().data_ptr()
            if memory and sum(x.untyped_storage().data_ptr() == memory for x in given.values()) > 1:
                raise self._error("an input that it writes to shares its memory with another")
        return [*map(to_array, given.values()), *(self.weights[name] for name in weights)]

    def _bound(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, torch.Tensor]:
        """The input tensors by name, once all is as it was when the model was exported."""
        due = self._nesting.in_spec
        keywords = tree_unflatten(self._inputs, due)[1]
        ordered = {name: kwargs[name] for name in keywords if name in kwargs} | kwargs
        leaves, nesting = tree_flatten((args, ordered))
        if nesting != due:
            wanted = tree_unflatten([node.name for node in self._inputs], due)
            raise self._error(f"it was exported with the arguments {wanted[0]} and {wanted[1]}")
        for node, leaf in zip(self._inputs, leaves):
            if (wanted := _described(example(node))) != (found := _described(leaf)):
                raise self._error(f"it was exported with {wanted} for '{node.name}', not {found}")
        return {n.name: x for n, x in zip(self._inputs, leaves) if isinstance(x, torch.Tensor)}

    def _aliases(self, given: dict[str, torch.Tensor]) -> dict[Node, torch.Tensor]:
        """The outputs that are an input, as it is before or after a write, or a view of one."""
        bases = {
            example(node).untyped_storage(): (name, example(node))
            for x, name in self._tensors.items()
            for node in (x, self._written.get(name, x))
        }
        aliases: dict[Node, torch.Tensor] = {}
        for node in (y for y in self._outputs if isinstance(y, Node)):
            like = example(node)
            if (found := bases.get(like.untyped_storage())) is None:
                continue
            name, base = found
            if (view := _same_view(given[name], like, base)) is None:
                raise self._error(
                    f"it returns a view of '{name}', which needs the strides {base.stride()}"
                )
            aliases[node] = view
        return aliases

    def _error(self, message: str, *advice: str) -> CompileError:
        return CompileError.at(self.module, f"cannot call the model: {message}", *advice)


def _same_view(x: torch.Tensor, like: torch.Tensor, base: torch.Tensor) -> torch.Tensor | None:
    """What is to `x` as `like` is to `base`. None if `x` lies in memory in another way."""
    offset = like.storage_offset() - base.storage_offset()
    if (like.shape, like.stride(), offset) == (base.shape, base.stride(), 0):
        return x if like is base else x.detach()
    if any(a != b and size > 1 for a, b, size in zip(x.stride(), base.stride(), x.shape)):
        return None
    return x.as_strided(like.shape, like.stride(), x.storage_offset() + offset)


def _described(x: object) -> str:
    if not isinstance(x, torch.Tensor):
        return repr(x)
    return f"{describe_shape(tuple(x.shape))} of {x.dtype}"
