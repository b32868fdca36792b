"""Verifies a module and reports every faulty op at its own line.

It adds what xDSL leaves out: dominance, the types of returns and branches, and calls resolved
through one table.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from math import prod

from xdsl.dialects import arith, func, memref, scf
from xdsl.dialects.builtin import DenseArrayBase, IntegerType, ModuleOp, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import DiagnosticException
from xdsl.utils.hints import isa

from .chips import ARCH, CHIP, Chip, chip_of
from .diagnostics import CompileError, Diagnostic, Note, OpError, nearest, suggestion, value_name
from .hardware.units import Space
from .ops.call import CallOp
from .ops.opcode import Opcode
from .ops.options import ANNOTATIONS
from .program import (
    CONSTANTS,
    OUTPUTS,
    OVERWRITES,
    WEIGHTS,
    callee_of,
    functions,
    overwritten_arguments,
)
from .types.scalars import SCALAR_OPS, scalar_function
from .types.shaped import Shaped, is_memref, is_passable, is_shaped

MAX_ERRORS = 20

_OUR_ATTRIBUTES: dict[type[Operation], Collection[str]] = {
    ModuleOp: (ARCH, CHIP, "tile.tuned", "tile.schedules", "npu.stages"),
    func.FuncOp: (*ANNOTATIONS, OUTPUTS, OVERWRITES, CONSTANTS, WEIGHTS),
}
"""Those that people write by hand. Some belong to the folders above this one."""
_NEAR_MISS = 0.85
_MOST_AXES = 30
"""Parts of NumPy stop at 32, and ranks and batches add theirs."""
_MOST_ELEMENTS = 2**56
"""With this many, offsets in bytes still fit in 64 bits, however a tensor is padded."""

_PREDICATES: dict[type[Operation], Sequence[str]] = {
    arith.CmpiOp: arith.CMPI_COMPARISON_OPERATIONS,
    arith.CmpfOp: arith.CMPF_COMPARISON_OPERATIONS,
}

_RUNNABLE = (
    *SCALAR_OPS,
    ModuleOp,
    func.FuncOp,
    func.CallOp,
    func.ReturnOp,
    scf.ForOp,
    scf.IfOp,
    scf.WhileOp,
    scf.ConditionOp,
    scf.YieldOp,
    memref.AllocOp,
    memref.DeallocOp,
    memref.DimOp,
    memref.CastOp,
)


def verify(module: ModuleOp) -> None:
    """Raises `CompileError` unless the module is well formed, whatever the chip."""
    chip_of(module)
    # In the generic form a module may lack even its body, and a function its name.
    _raise_any(_malformed([module]))
    _raise_any(_malformed(op for op in module.ops if isinstance(op, func.FuncOp)))
    _raise_any(_Verifier(module).faults(module, set()))


def verify_runnable(module: ModuleOp, chip: Chip) -> None:
    """Raises `CompileError` for ops that we give no semantics, and for what the chip lacks."""
    verify_structured(module)
    _raise_any(_unsupported(module, chip))


def verify_structured(module: ModuleOp) -> None:
    """Raises `CompileError` for blocks that branch to one another, which no pass of ours takes."""
    message = "func.func: a function must be one block; use scf for control flow"
    branching = (op for op in functions(module).values() if len(op.body.blocks) > 1)
    _raise_any(Diagnostic.at(op, message) for op in branching)


def _raise_any(faults: Iterator[Diagnostic]) -> None:
    if found := [fault for fault, _ in zip(faults, range(MAX_ERRORS))]:
        raise CompileError(*found)


def _malformed(declared: Iterable[ModuleOp | func.FuncOp]) -> Iterator[Diagnostic]:
    for op in declared:
        try:
            op.get_irdl_definition().verify(op)
        except DiagnosticException as error:
            yield Diagnostic.at(op, f"{op.name}: {error}")


def _unsupported(module: ModuleOp, chip: Chip) -> Iterator[Diagnostic]:
    for op in module.walk():
        try:
            _check_runnable(op, chip)
        except OpError as error:
            yield Diagnostic.at(op, f"{op.name}: {error}")


def _is_runnable(op: Operation) -> bool:
    # These two go by name, so that their dialects are imported only for programs that use them.
    return type(op) in _RUNNABLE or op.name in ("tensor.dim", "cf.assert")


def _check_runnable(op: Operation, chip: Chip) -> None:
    if op.dialect_name() not in ("tile", "npu") and not _is_runnable(op):
        reads = op.name in ("memref.load", "tensor.extract")
        raise OpError("this op is not supported" + "; use tile.get_data" * reads)
    if isinstance(op, func.FuncOp | ModuleOp) and not isinstance(op.parent_op(), ModuleOp | None):
        raise OpError("cannot stand inside a function")
    arguments = (value for region in op.regions for block in region.blocks for value in block.args)
    for value in (*op.results, *arguments):
        if is_shaped(value.type):
            if type(op) in SCALAR_OPS:
                raise OpError("arith is for scalars; use a tile op on tensors")
            shaped = Shaped.of(value)
            if shaped.rank > _MOST_AXES:
                raise OpError(f"a value has at most {_MOST_AXES} axes, not {shaped.rank}")
            if prod(max(size, 1) for size in shaped.shape) > _MOST_ELEMENTS:
                raise OpError(f"{shaped} has more elements than addresses can reach")
            if chip.arch not in shaped.dtype.archs:
                raise OpError(f"{chip} has no {shaped.dtype}")
            if shaped.space is not None and shaped.space not in chip.memories:
                raise OpError(f"{chip} has no {shaped.space}")
            if shaped.on_chip and is_memref(value) and op.dialect_name() != "npu":
                raise OpError(f"a value in {shaped.space} is a tensor, not a memref")
            if shaped.space is Space.GM and op.regions and not isinstance(op, func.FuncOp):
                raise OpError("a loop or branch cannot carry a memref; carry an offset into one")
    if type(op) in SCALAR_OPS:
        scalar_function(op)
    if isinstance(op, Opcode):
        if not op.runs_on(op.signature, chip):
            raise OpError(f"{chip} lacks this opcode")
        op.check_chip(op.signature, chip)


class _Verifier:
    def __init__(self, module: ModuleOp) -> None:
        self._functions = functions(module)
        self._declared = {op.sym_name.data: op for op in module.ops if isinstance(op, func.FuncOp)}

    def faults(self, op: Operation, visible: set[SSAValue]) -> Iterator[Diagnostic]:
        late = next((value for value in op.operands if value not in visible), None)
        if late is not None:
            owner = late.owner
            notes = [Note.at(owner, "it is defined here")] if isinstance(owner, Operation) else []
            yield Diagnostic.at(op, f"{value_name(late)} is used before its definition", *notes)
            return
        try:
            self._check(op)
        except (DiagnosticException, ValueError) as error:
            yield Diagnostic.at(op, f"{op.name}: {error}")
        inner = set[SSAValue]() if isinstance(op, func.FuncOp) else visible
        for region in op.regions:
            # Blocks that branch to one another are no form of ours: order is checked inside each.
            others = list(_definitions(region.blocks)) if len(region.blocks) > 1 else []
            for block in region.blocks:
                own = set(_definitions([block]))
                inner.update(value for value in others if value not in own)
                inner.update(block.args)
                for nested in block.ops:
                    yield from self.faults(nested, inner)
                    inner.update(nested.results)
                inner.difference_update(own, others)

    def _check(self, op: Operation) -> None:
        if isinstance(op, scf.WhileOp):
            _check_while(op)  # first, since xDSL's own half of this raises a bare Exception
        if isinstance(op, func.CallOp):  # xDSL would search the module for each callee
            _require_terminator_after(op)
        elif op.dialect_name() in ("tile", "npu"):
            _require_terminator_after(op)
            op.verify_()
        else:
            _verify_foreign(op)
        match op:
            case CallOp():
                _check_call(op, _look_up(op.callee, self._functions))
            case func.CallOp():
                if (
                    op.regions
                    or op.successors
                    or not isinstance(op.properties.get("callee"), SymbolRefAttr)
                ):
                    raise OpError("takes a symbol as its 'callee', and no region or successor")
                callee = _look_up(callee_of(op), self._declared).function_type
                _require_types("the arguments", op.operand_types, callee.inputs.data)
                _require_types("the results", op.result_types, callee.outputs.data)
            case func.FuncOp() if any(block.is_empty for block in op.body.blocks):
                raise OpError("the body is empty; end it with func.return")
            case func.FuncOp() if OVERWRITES in op.attributes:
                _check_overwrites(op)
            case arith.CmpiOp() | arith.CmpfOp():
                count = len(_PREDICATES[type(op)])
                if not 0 <= op.predicate.value.data < count:
                    raise OpError(f"the predicate must be from 0 to {count - 1}")
            case scf.IfOp():
                for region in op.regions:
                    last = region.blocks[0].last_op if region.blocks else None
                    _require_types("each arm", last.operand_types if last else (), op.result_types)
            case _:
                pass
        if op.regions:
            for name, option in ANNOTATIONS.items():
                if name in op.attributes:
                    option.read(op.attributes[name])


def _require_terminator_after(op: Operation) -> None:
    ends = op.next_op is None and not isinstance(op.parent_op(), ModuleOp)
    if ends and not op.has_trait(IsTerminator):
        raise OpError("a terminator must follow, such as func.return")


def _verify_foreign(op: Operation) -> None:
    """These ops take any attribute, so only a near miss shows that one of ours was meant."""
    try:
        op.verify(verify_nested_ops=False)
    except (AssertionError, AttributeError, LookupError, TypeError) as error:
        raise OpError(f"this is malformed: {type(error).__name__}: {error}") from None
    ours = _OUR_ATTRIBUTES.get(type(op), ANNOTATIONS) if op.regions else ()
    for name in op.attributes if ours else ():
        if name not in ours and (meant := nearest(name, ours, _NEAR_MISS)):
            raise OpError(f"unknown attribute '{name}'; did you mean '{meant}'?")


def _definitions(blocks: Sequence[Block]) -> Iterator[SSAValue]:
    for block in blocks:
        yield from block.args
        for op in block.ops:
            yield from op.results


def _look_up(name: str, table: Mapping[str, func.FuncOp]) -> func.FuncOp:
    if name not in table:
        raise OpError(f"there is no function '{name}'{suggestion(name, table)}")
    return table[name]


def _require_types(what: str, given: Sequence[Attribute], wanted: Sequence[Attribute]) -> None:
    if tuple(given) != tuple(wanted):
        due, found = (", ".join(map(str, types)) for types in (wanted, given))
        raise OpError(f"{what} must have types ({due}), not ({found})")


def _check_overwrites(function: func.FuncOp) -> None:
    stated, signature = function.attributes[OVERWRITES], function.function_type
    inputs, outputs = signature.inputs.data, signature.outputs.data
    if not isa(stated, DenseArrayBase[IntegerType]) or len(stated) != len(outputs):
        raise OpError(f"{OVERWRITES} must be an array with an argument's number, or -1, per result")
    pairs, end = overwritten_arguments(function), function.get_return_op()
    for result, argument in pairs.items():
        fault = None
        if argument not in range(len(inputs)):
            fault = "there is none"
        elif list(pairs.values()).count(argument) > 1:
            fault = "another result does"
        elif not is_shaped(type_ := inputs[argument]) or not Shaped.of(type_).is_static:
            fault = f"{type_} is no tensor of a fixed shape"
        elif outputs[result] != type_:
            fault = f"{outputs[result]} is not {type_}"
        elif end and is_memref(given := function.args[argument]):
            is_returned = list(end.operands[result : result + 1]) == [given]
            fault = None if is_returned else "a memref must be returned itself"
        if fault:
            raise OpError(
                f"{OVERWRITES}: result {result} cannot overwrite argument {argument}: {fault}"
            )


def _check_while(loop: scf.WhileOp) -> None:
    if [len(region.blocks) for region in loop.regions] != [1, 1]:
        raise OpError("takes two regions of one block each")
    test, body = (region.block for region in loop.regions)
    if not (isinstance(test.last_op, scf.ConditionOp) and isinstance(body.last_op, scf.YieldOp)):
        raise OpError("its regions must end with scf.condition and scf.yield")
    _require_types("the operands", loop.operand_types, test.arg_types)
    _require_types("the values after the condition", test.last_op.operand_types[1:], body.arg_types)
    _require_types("the yielded values", body.last_op.operand_types, test.arg_types)
    _require_types("the results", loop.result_types, body.arg_types)


def _check_call(call: CallOp, leaf: func.FuncOp) -> None:
    arguments = call.arguments
    if leaf.function_type.outputs.data:
        raise OpError(f"the leaf @{call.callee} must return nothing")
    if len(arguments) != len(leaf.args):
        raise OpError(f"@{call.callee} takes {len(leaf.args)} arguments, not {len(arguments)}")
    for number, (given, wanted) in enumerate(zip(arguments, leaf.args)):
        if is_shaped(given.type) and Shaped.of(given).space is not Space.GM:
            raise OpError(f"argument {number} must be a memref in gm or a scalar, not {given.type}")
        if not is_passable(given, wanted):
            raise OpError(f"argument {number} is {given.type}, and the leaf takes {wanted.type}")
