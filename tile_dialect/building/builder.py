"""The builder: whole programs and functions, on top of its ops, data and control flow."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from xdsl.dialects import func, memref
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ..diagnostics import OpError
from ..ops.call import BlockCallOp, CallOp
from ..program import own_subgraph
from ..types.shaped import is_memref, is_passable, is_shaped
from ..verifier import verify
from .arithmetic import compare, typed
from .collective_builder import CollectiveBuilder
from .locations import Location
from .regions import Function
from .site import Symbols
from .spelling import identifier
from .values import NoValue, Operand, Token, term_of, tokens_of


class Builder(CollectiveBuilder):
    """Builds a program. Each op is checked at once: a fault is a `CompileError` at its line."""

    def __init__(self, location: Location | None = None) -> None:
        """With a `location`, all ops get that one in place of their callers' lines."""
        super().__init__(location)
        self._module = ModuleOp([])
        self._module.location = self._site.locator.here()
        self._names = set[str]()

    @staticmethod
    @contextmanager
    def at(
        point: InsertPoint, *, location: Location | None = None, subgraph: int | None = None
    ) -> Generator[Builder]:
        """A builder that inserts into an existing function. It takes xDSL's values as operands."""
        builder = Builder(location)
        site = builder._site
        with site.building(point, is_function=False) as body, site.refusals():
            with builder.annotated(subgraph=subgraph):
                yield builder
            body.flow.finish()

    @staticmethod
    def before(op: Operation) -> AbstractContextManager[Builder]:
        """A builder for ops that stand in for `op`: they get its location and its subgraph id."""
        return Builder.at(InsertPoint.before(op), location=op.location, subgraph=own_subgraph(op))

    def module(self) -> ModuleOp:
        """A verified copy of the finished functions. Those that no other calls are public."""
        verify(self._module)
        return self._module.clone()

    @contextmanager
    def function(self, name: str) -> Generator[Function]:
        """Builds a function. It gets a number after its name if that is taken."""
        site, unique = self._site, identifier(name)
        number = 0
        while unique in self._names:
            number += 1
            unique = f"{identifier(name)}_{number}"
        self._names.add(unique)
        block = Block()
        op = func.FuncOp(unique, ((), ()), Region(block))
        op.location = site.locator.here()
        with site.building(InsertPoint.at_end(block), is_function=True) as body, site.refusals():
            yield Function(site, body, op)
            with self.located(op.location):
                results = body.flow.finish()
                body.cursor.insert(func.ReturnOp(*map(body.cursor.ssa, results)))
        with self.located(op.location):
            self._require_equal_sizes(block, body.symbols)
        op.update_function_type()
        self._module.body.block.add_op(op)

    def _require_equal_sizes(self, block: Block, symbols: Symbols) -> None:
        """Checks, as the function starts, that each name stands for one size."""
        repeated = {name: uses for name, uses in symbols.items() if len(uses) > 1}
        if not repeated:
            return
        with self._site.building(InsertPoint.at_start(block), is_function=False) as body:
            for name, uses in repeated.items():
                first, *others = (typed(self._site.size(*use)) for use in uses)
                for other in others:
                    holds = compare(body.cursor, "eq", first, other)
                    body.cursor.check(holds, f"the sizes named '{name}' differ")

    def call(self, function: Function, *arguments: Operand) -> Any:
        """Calls a finished function, and gives what it returns: None, one value, or a tuple."""
        with self._site.statement(f"@{function.name}") as cursor:
            values = self._arguments(function, arguments)
            op = func.CallOp(function.name, values, function.operation.function_type.outputs.data)
            results = self._built(cursor.insert(op)).results
            return results if len(results) > 1 else next(iter(results), None)

    def launch(
        self,
        leaf: Function,
        *arguments: Operand,
        after: Sequence[Token | SSAValue | NoValue] = (),
        token: bool = False,
        ready_made: bool = False,
    ) -> Token | NoValue:
        """`tile.call`, or if `ready_made` `tile.block_call`: runs a leaf as one task."""
        site, kind = self._site, BlockCallOp if ready_made else CallOp
        with site.statement(kind.name):
            parameters, results = leaf.operation.args, leaf.operation.function_type.outputs
            if results or any(is_shaped(x.type) and not is_memref(x) for x in parameters):
                raise OpError("a leaf takes raw tensors and scalars, and returns nothing")
            values = self._arguments(leaf, arguments)
            waits, types = site.ordering(tokens_of(site, after), token)
            op = kind.get(leaf.name, values, after=waits, result_types=types)
            return self._built(site.insert(op)).token

    def _arguments(self, callee: Function, arguments: Sequence[Operand]) -> list[SSAValue]:
        op, cursor = callee.operation, self._site.cursor
        if op.parent_op() is not self._module:
            raise OpError("only a function that this builder has finished can be called")
        if len(arguments) != len(op.args):
            raise OpError(f"takes {len(op.args)} argument(s), not {len(arguments)}")
        values: list[SSAValue] = []
        for number, (argument, parameter) in enumerate(zip(arguments, op.args)):
            value = cursor.ssa(typed(term_of(self._site, argument), parameter.type))
            if not is_passable(value, parameter):
                raise OpError(f"argument {number} must be {parameter.type}, not {value.type}")
            if value.type != parameter.type:
                cast = memref.CastOp.create(operands=[value], result_types=[parameter.type])
                value = cursor.insert(cast).results[0]
            values.append(value)
        op.sym_visibility = StringAttr("private")
        return values
