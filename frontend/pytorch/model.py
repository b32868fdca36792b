"""A `torch.export` program as a tensor graph and its weights."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from functools import cached_property, partial
from io import StringIO
from pathlib import Path
from typing import Any, cast

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.printer import Printer

from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError, Diagnostic, Note
from ...tile_dialect.lazy import Array
from ...tile_dialect.output_files import OutputFile, write_files
from ...tile_dialect.program import entry_function
from ..constants import record_weights, write_weights
from ..executable import Executable, Profile, compile
from ..parameters import describe_shape
from .importer import Signature, example, import_graph, needed_nodes, outputs_of
from .internals import tree_flatten, tree_unflatten
from .operators import decomposition_table
from .origins import caller_position
from .resizing import EagerResizing
from .tensors import Results, to_array, to_tensor

_MUTATIONS = ("BUFFER_MUTATION", "PARAMETER_MUTATION", "USER_INPUT_MUTATION")


class TorchModel:
    """What `from_torch` gives. Call it as the model that was exported, to simulate it."""

    module: ModuleOp
    """The tensor graph. It takes the input tensors, then the weights. It gives the output tensors,
    then the new values of the buffers and inputs that the model writes to."""
    weights: dict[str, Array]
    """Copies of the parameters, buffers and constants that it needs, in the order of arguments."""

    def __init__(self, program: ExportedProgram, chip: Chip, excess_precision: bool) -> None:
        self._excess_precision = excess_precision
        program = _decomposed(program)
        nodes: dict[str, Node] = {node.name: node for node in program.graph.nodes}
        inputs, outputs = program.graph_signature.input_specs, program.graph_signature.output_specs
        returned = list(zip(outputs, outputs_of(program.graph_module), strict=True))
        self._nesting: Any = program.call_spec
        self._inputs = [nodes[x.arg.name] for x in inputs if x.kind is InputKind.USER_INPUT]
        self._outputs = [y for spec, y in returned if spec.kind is OutputKind.USER_OUTPUT]
        self._written = {
            str(spec.target): y for spec, y in returned if spec.kind.name in _MUTATIONS
        }
        results = [y for y in (*self._outputs, *self._written.values()) if isinstance(y, Node)]
        needed = needed_nodes(program.graph_module, results)
        state: dict[str, Any] = {**program.state_dict, **program.constants}
        names = {
            nodes[x.arg.name]: x.target
            for x in inputs
            if x.target is not None and (nodes[x.arg.name] in needed or x.target in self._written)
        }
        tensors = {x: x.name for x in self._inputs if isinstance(example(x), torch.Tensor)}
        signature = Signature("forward", tensors | names, results)
        self.module = import_graph(program.graph_module, signature, chip)
        self.weights = {name: to_array(state[name]).copy() for name in names.values()}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = self._bound(args, kwargs)
        aliases, made = self._aliases(given), Results()
        arrays = iter(self._executable.simulate(*self._arrays(given))[0])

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph, and beside it the weights under the same name with `.npz`."""
        graph = Path(path)
        if not graph.name or (weights := graph.with_suffix(".npz")) == graph:
            raise CompileError(
                Diagnostic(f"cannot write '{graph}': name a file such as model.mlir")
            )
        module, text = self.module.clone(), StringIO()
        function = entry_function(module)
        record_weights(function, weights.name, list(self.weights))
        # The parser then gives it its place in the file, from which the weights are found.
        function.location = module.location = UnknownLoc()
        Printer(text, print_debuginfo=True).print_op(module)
        arrays = OutputFile(str(weights), partial(write_weights, arrays=self.weights))
        write_files([OutputFile.of_text(str(graph), text.getvalue() + "\n"), arrays])

    @cached_property
    def _executable(self) -> Executable:
        return compile(self.module, excess_precision=self._excess_precision)

    def _arrays(self, given: dict[str, torch.Tensor]) -> list[Array]:
        return [*map(to_array, given.values()), *self.weights.values()]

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
        tensors = {n.name: x for n, x in zip(self._inputs, leaves) if isinstance(x, torch.Tensor)}
        for name in tensors.keys() & self._written.keys():
            memory = tensors[name].untyped_storage().data_ptr()
            if sum(x.untyped_storage().data_ptr() == memory for x in tensors.values()) > 1:
                raise self._error("an input that it writes to shares its memory with another")
        return tensors

    def _aliases(self, given: dict[str, torch.Tensor]) -> dict[Node, torch.Tensor]:
        """The outputs that are an input, as it is before or after a write, or a view of one."""
        bases = {
            example(node).untyped_storage(): (x.name, example(node))
            for x in self._inputs
            if x.name in given
            for node in (x, self._written.get(x.name, x))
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

    def _error(self, message: str) -> CompileError:
        return CompileError.at(self.module, f"cannot call the model: {message}")


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    # PyTorch trips over its own deprecations as it copies a program.
    with warnings.catch_warnings(action="ignore", category=FutureWarning), EagerResizing():
        try:
            return cast(Any, program).run_decompositions(decomposition_table())
        except AssertionError as error:
            advice = "it may not reshape an input in place, or write to one that shares its memory"
            message = f"PyTorch cannot make this program functional: {error}"
            raise CompileError(Diagnostic(message, caller_position(), (Note(advice),))) from error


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
