"""What one builder shares with its values: the place where it builds, and how it builds an op."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from ..diagnostics import OpError
from ..ops.base import TOKEN, TileOp
from ..ops.index_lists import INDEX
from ..ops.opcode import Opcode, Signature
from ..ops.options import LABEL, OptionValue, read_options, to_attribute
from ..types.indices import Index
from ..types.shaped import Shaped, is_shaped
from .arithmetic import Term, convert, is_float, typed
from .cursor import Constant, Cursor
from .flow import Flow
from .inference import Wanted, infer
from .locations import Location, Locator

OpT = TypeVar("OpT", bound=Operation)
TileOpT = TypeVar("TileOpT", bound=TileOp)

Symbols = dict[str, list[tuple[SSAValue, int | None]]]
"""Where each name is used: as that of an integer parameter, or for an axis of a parameter."""


@dataclass(frozen=True)
class Marks:
    """What ops get besides their semantics."""

    subgraph: int | None = None
    label: str | None = None
    sequence: object | None = None
    """In a sequence: the key under which each block knows the token of its last op."""


@dataclass(frozen=True)
class Request:
    """One use of an opcode, less its operands."""

    attributes: Mapping[str, OptionValue | Attribute] = field(default_factory=dict[str, Attribute])
    results: Wanted | Sequence[Attribute] = field(default_factory=Wanted)
    offsets: Sequence[Sequence[Index]] = ()
    valid: Sequence[Index] = ()
    after: Sequence[SSAValue] = ()
    token: bool = False
    name: str | None = None


@dataclass
class Body:
    """A function that is being built, or a point in an existing one."""

    cursor: Cursor
    flow: Flow
    symbols: Symbols


class BuildSite:
    def __init__(self, location: Location | None) -> None:
        self.locator = Locator(location)
        self.marks = Marks()
        self.reads: list[object] = []
        """The values that have been operands, in order."""
        self._bodies: list[Body] = []

    @property
    def body(self) -> Body:
        if not self._bodies:
            raise self.locator.error("no function is being built; use `with builder.function(...)`")
        return self._bodies[-1]

    @property
    def cursor(self) -> Cursor:
        return self.body.cursor

    @contextmanager
    def building(self, point: InsertPoint, is_function: bool) -> Generator[Body]:
        cursor, marks = Cursor(point, self.locator), self.marks
        self._bodies.append(Body(cursor, Flow(cursor, is_function), {}))
        self.marks = Marks()
        try:
            yield self.body
        finally:
            self._bodies.pop()
            self.marks = marks

    @contextmanager
    def refusals(self, subject: str | None = None) -> Generator[None]:
        """Gives whatever is refused the caller's location."""
        try:
            yield
        except VerifyException as error:
            raise self.locator.error(f"{subject}: {error}" if subject else str(error)) from None

    @contextmanager
    def statement(self, subject: str | None = None) -> Generator[Cursor]:
        with self.refusals(subject):
            self.body.flow.ready()
            yield self.cursor

    def index(self, term: Term) -> Index:
        datum = typed(term)
        if is_float(datum.type):
            raise OpError(f"an offset or a size must be an integer, not {datum.type}")
        datum = convert(self.cursor, datum, INDEX)
        return int(datum.value) if isinstance(datum, Constant) else datum

    def size(self, parameter: SSAValue, axis: int | None) -> Index:
        return self.index(parameter) if axis is None else self.cursor.size(parameter, axis)

    def opcode(self, kind: type[Opcode], operands: Sequence[Term], request: Request) -> Opcode:
        """Builds and checks an op. A scalar operand that is known becomes its attribute."""
        attributes = dict(request.attributes)
        inputs: list[SSAValue] = []
        for operand in operands:
            if isinstance(operand, SSAValue):
                inputs.append(operand)
            elif kind.runtime_option in attributes:
                raise OpError("takes at most one scalar")
            else:
                number = operand.value if isinstance(operand, Constant) else operand
                attributes[kind.runtime_option] = number
        for value in attributes.values():
            if isinstance(value, int) and not -(2**63) <= value < 2**64:
                raise OpError(f"{value} does not fit in 64 bits")
        stored = {name: to_attribute(value) for name, value in attributes.items()}
        types = request.results
        if isinstance(types, Wanted):
            shaped = [Shaped.of(value) for value in inputs if is_shaped(value.type)]
            if len(shaped) not in kind.input_counts:
                kind.check_signature(Signature(tuple(shaped), (), {}), ())
            results = infer(kind, shaped, read_options(kind.options, stored), types)
            types = [x.tensor() if x.on_chip or x.space is None else x.memref() for x in results]
        return self.tile_op(kind, inputs, types, stored, request)

    def tile_op(
        self,
        kind: type[TileOpT],
        inputs: Sequence[SSAValue],
        types: Sequence[Attribute],
        attributes: Mapping[str, Attribute],
        request: Request,
    ) -> TileOpT:
        after, token = self.ordering(request.after, request.token)
        op = kind.get(
            inputs,
            [*types, *token],
            attributes,
            offsets=request.offsets,
            valid=request.valid,
            after=after,
        )
        return self.insert(op, request.name)

    def ordering(
        self, after: Sequence[SSAValue], token: bool
    ) -> tuple[list[SSAValue], list[Attribute]]:
        """The tokens that an op waits for, and the type of its own if it needs one."""
        sequence = self.marks.sequence
        waits = list(after)
        if sequence is not None:
            tokens = (scope.known.get(sequence) for scope in reversed(self.cursor.scopes))
            waits += [token for token in tokens if token is not None][:1]
        return waits, [TOKEN] if token or sequence is not None else []

    def insert(self, op: OpT, name: str | None = None) -> OpT:
        """Checks a tile op, and inserts it with the current marks."""
        if self.marks.label is not None:
            op.attributes.setdefault(LABEL.name, to_attribute(self.marks.label))
        try:
            op.verify_()
            self.cursor.insert(op, name, self.marks.subgraph)
        except VerifyException:
            op.erase()
            raise
        if self.marks.sequence is not None:
            self.cursor.scope.known[self.marks.sequence] = op.results[-1]
        return op
