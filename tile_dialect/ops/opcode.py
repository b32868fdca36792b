"""What every opcode declares. A family fills in the rules, and an opcode the few facts of its own.

The rules are class methods on plain data (`Signature`, `Placement`) and not on an op, because the
`npu` instruction that carries an opcode out, and the simulator behind it, follow the same ones.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, Self

from xdsl.dialects.builtin import AnyFloat, IndexType, IntegerType
from xdsl.ir import Attribute, Operation, OpTraits, SSAValue
from xdsl.pattern_rewriter import RewritePattern
from xdsl.traits import (
    EffectInstance,
    HasCanonicalizationPatternsTrait,
    MemoryEffect,
    MemoryEffectKind,
)

from ..chips import CHIPS, Chip
from ..diagnostics import OpError, format_shape
from ..dtypes import DType, list_types
from ..hardware.units import Core, Pipe, Space
from ..host.lazy import Array, np
from ..types.indexing_maps import Indexing, IndexingMap
from ..types.indices import Index, IndexMath, Indices, Window, fold
from ..types.shaped import Shape, Shaped, is_memref, is_shaped
from .base import TileOp
from .facts import Calc, Fact
from .options import SCALAR, Option, check_names, read_options

OPCODES: dict[str, type[Opcode]] = {}
"""Every opcode, by its name without `tile.`. Declaring one enters it here."""


class Signature(NamedTuple):
    """What is known of one use of an opcode at compile time."""

    inputs: tuple[Shaped, ...]
    results: tuple[Shaped, ...]
    options: Mapping[str, Any]

    def with_scalar(self, value: float) -> Signature:
        return self._replace(options={**self.options, SCALAR.name: value})


class Placement(NamedTuple):
    """What may be known of one use only at run time."""

    valid: tuple[Indices, ...]
    """The valid shape of each input. For a memref, its extents."""
    offsets: tuple[Indices, ...]
    """For each input; empty where none are given."""
    requested: Indices
    """The `valid [...]` of the op; empty where none is given."""


class Footprint(NamedTuple):
    """The elements that one use touches."""

    reads: tuple[Window, ...]
    """In each input but the destination."""
    write: Window
    """In the destination if there is one, else in each result."""
    valid: Indices
    """The valid shape of the results."""
    later: tuple[Indices, ...] = ()
    """The valid shapes of the second and further results, where they differ from the first's."""

    def write_of(self, result: int) -> Window:
        return Window.corner(self.later[result - 1]) if result and self.later else self.write

    def valid_of(self, result: int) -> Indices:
        return self.later[result - 1] if result and self.later else self.valid


class Need(Enum):
    """What a tile of the result needs of an operand axis that does not move with it."""

    FIRST = auto()
    """Only element 0, which is broadcast."""
    WHOLE = auto()


Needs = tuple[tuple[int | Need, ...], ...]
"""For each axis of each input: the result axis that it moves with, or a `Need`."""


class _Effects(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        assert isinstance(op, Opcode)
        if op.is_alias:
            return set()
        inputs = op.inputs
        written = op.written_input
        unnamed = {EffectInstance(MemoryEffectKind.WRITE)} if op.is_fence else set[EffectInstance]()
        return unnamed | {
            EffectInstance(MemoryEffectKind.WRITE if n == written else MemoryEffectKind.READ, value)
            for n, value in enumerate(inputs)
            if is_memref(value)
        }


class _Canonicalization(HasCanonicalizationPatternsTrait):
    def get_patterns(self, op: type[Operation]) -> tuple[RewritePattern, ...]:
        from ..canonicalization import patterns_for  # it imports the opcodes

        return patterns_for(op)

    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return ()


class Opcode(TileOp):
    """An op of the instruction set."""

    traits = OpTraits(lambda: (_Effects(), _Canonicalization()))

    opcode: ClassVar[str]
    family: ClassVar[str | None] = None
    """Where it is not the one that its module's name starts with."""
    printed: ClassVar[str | None] = None
    """The name that the vendor's tools print, where it is another."""
    calc: ClassVar[Calc] = Calc.OTHER
    facts: ClassVar[Fact] = Fact(0)
    archs: ClassVar[tuple[int, ...]] = tuple(CHIPS)
    """The chips that have it."""
    pipes: ClassVar[tuple[Pipe, ...]] = (Pipe.S,)
    """The pipes that it may run on."""
    formats: ClassVar[tuple[tuple[str, ...], tuple[str, ...]]] = ((), ())
    """The storage formats of its inputs and of its results, where it demands any."""
    input_counts: ClassVar[Sequence[int]] = (1,)
    """How many tensors and memrefs it may take."""
    options: ClassVar[tuple[Option, ...]] = ()
    takes_offsets: ClassVar[bool] = False
    reuses_input: ClassVar[int | None] = None
    """The input whose buffer the result must take over."""
    elementwise: ClassVar[bool] = False
    """Whether the result may share the buffer of an input of its own type."""
    only_moves: ClassVar[bool] = False
    """Whether each element of the result is one of its only operand's."""
    is_exact: ClassVar[bool] = False
    """Whether a float result never needs rounding, and so is the same in any wider type."""
    runtime_option: ClassVar[str] = SCALAR.name
    """The option that a scalar operand may stand for. Its value then arrives as "scalar"."""
    is_fence: ClassVar[bool] = False
    """Whether it has effects beyond its operands, and so keeps its place among all other ops."""
    shares_memory: ClassVar[bool] = False
    """Whether it reaches the memory of other ranks."""
    registers_spaces: ClassVar[bool | None] = None
    """Whether the vendor lists memory spaces for it, where ours would suggest otherwise."""
    usual_core: ClassVar[Core | None] = None
    """The core that runs it, where its spaces do not say."""
    task_kind: ClassVar[str | None] = None
    """The kind of task that it makes, if that is not the kind of its core."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            cls.opcode = cls.name.removeprefix("tile.")
            OPCODES[cls.opcode] = cls

    # Syntax

    @classmethod
    def destination(cls, input_count: int) -> int | None:
        """The input that is written into: a memref in place, a tensor as the result."""
        return None

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return 1

    @classmethod
    def check(cls, sig: Signature) -> None:
        """Raises `OpError` unless shapes, types, spaces and options agree on some chip."""
        raise NotImplementedError

    @classmethod
    def check_types_and_spaces(cls, sig: Signature) -> None:
        """The part of `check` that comes first, since a wrong type can look like a wrong shape."""

    @classmethod
    def runs_on(cls, sig: Signature, chip: Chip) -> bool:
        return chip.arch in cls.archs

    @classmethod
    def check_chip(cls, sig: Signature, chip: Chip) -> None:
        """Raises `OpError` for what passes `check` but this chip lacks, besides `archs`."""

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        """Checks the offsets and the valid shape, as far as they are constants."""
        if any(offsets) and not self.takes_offsets:
            raise OpError("takes no offsets")
        for operand, given in zip(sig.inputs, offsets):
            if given and len(given) != operand.rank:
                raise OpError(f"{operand} needs {operand.rank} offsets, not {len(given)}")
        if not valid:
            return
        moves_input = self.written_input is not None or not sig.results
        if not (moves_input and sig.inputs) and not sig.results:
            raise OpError("takes no valid shape")
        shape = (sig.inputs if moves_input else sig.results)[0].shape
        if len(valid) != len(shape):
            raise OpError(f"the valid shape needs {len(shape)} sizes, not {len(valid)}")
        for size, limit in zip(map(fold, valid), shape):
            if isinstance(size, int) and (size < 0 or 0 <= limit < size):
                raise OpError(f"valid size {size} lies outside the shape {format_shape(shape)}")

    # Result types
    #
    # The builder asks for them, and `check` compares the stated ones. Where an opcode leaves a
    # choice, they give the usual result, or raise `OpError` to ask for one.

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        """The element type of a result. `sig.results` is empty unless a shape is stated."""
        return (cls.written_operand(sig) or sig.inputs[0]).dtype if sig.inputs else DType.F32

    @classmethod
    def infer_space(cls, sig: Signature) -> Space | None:
        """Where the results are: on chip if an operand is."""
        if (destination := cls.written_operand(sig)) is not None:
            return destination.space
        if not sig.inputs:
            return cls.result_space()
        is_placed = any(shaped.on_chip for shaped in sig.inputs)
        return (cls.result_space() or sig.inputs[0].space) if is_placed else None

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        """The shape of a result. Raises `OpError` if the shapes of the operands allow none.

        A stated result stands in for a missing attribute, such as the `k` of a top-k. Where the
        builder has none, it states the shape of the first operand.
        """
        if number:
            return sig.results[0].shape
        if not sig.inputs:
            raise OpError("needs a shape")
        return (cls.written_operand(sig) or sig.inputs[0]).shape

    @classmethod
    def compare_shapes(cls, sig: Signature) -> None:
        """Raises `OpError` unless each result has the inferred shape."""
        for number, result in enumerate(sig.results):
            require_result(result, cls.infer_shape(sig, number))

    @classmethod
    def written_operand(cls, sig: Signature) -> Shaped | None:
        """The type of the destination."""
        number = cls.destination(len(sig.inputs))
        return None if number is None else sig.inputs[number]

    # Place

    @classmethod
    def input_space(cls, number: int) -> Space | None:
        """Where an input must be once the op is on chip. None if several spaces will do."""
        return None

    @classmethod
    def result_space(cls) -> Space | None:
        return None

    @classmethod
    def core(cls, sig: Signature) -> Core | None:
        """The kind of core that runs it. None if it needs none, or its spaces do not say yet."""
        return cls.usual_core

    @classmethod
    def pipe(cls, sig: Signature) -> Pipe:
        """The pipe that runs it, once it is on chip."""
        return cls.pipes[0]

    @classmethod
    def scratch_bytes(cls, sig: Signature) -> int:
        """The ub that it overwrites besides its results."""
        return 0

    # Semantics

    @classmethod
    def runtime_value(cls, sig: Signature) -> int:
        """An integer `runtime_option`, whether an attribute or an operand gave it."""
        return sig.options.get(SCALAR.name, sig.options[cls.runtime_option])

    @classmethod
    def addressed(cls, sig: Signature, arrays: list[Array]) -> tuple[Signature, list[Array]]:
        """The operands under the shapes that its offsets index."""
        return sig, arrays

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        raise NotImplementedError

    @classmethod
    def equal_sizes(cls, sig: Signature, at: Placement) -> Iterator[tuple[Index, Index]]:
        """The pairs of run-time sizes, of the `?` axes of whole tensors, that must be equal."""
        first: dict[int, Index] = {}
        for needs, shaped, sizes in zip(cls.needs(sig) or (), sig.inputs, at.valid):
            for need, extent, size in zip(needs, shaped.shape, sizes):
                if extent < 0 and isinstance(need, int):
                    yield first.setdefault(need, size), size

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        """The values to write, given those read. Called through `execute`."""
        raise NotImplementedError

    @classmethod
    def merge(cls, sig: Signature) -> str | None:
        """For an atomic store, the NumPy ufunc that joins the new values to the old."""
        return None

    @classmethod
    def execute(cls, sig: Signature, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Carries the op out on the windows of its footprint. Raises `OpError` where undefined."""
        if outputs[0].size == 0:
            return
        merge = cls.merge(sig)
        try:
            with np.errstate(all="ignore"):
                for output, value in zip(outputs, cls.compute(sig, inputs, outputs[0].shape)):
                    if merge is not None:
                        value = getattr(np, merge)(output, value.astype(output.dtype))
                    np.copyto(output, value, casting="unsafe")
        except ValueError:
            sizes = ", ".join(format_shape(array.shape) for array in (*inputs, *outputs))
            raise OpError(f"the sizes of the operands do not agree: {sizes}") from None
        except OverflowError:
            raise OpError("a position does not fit in 64 bits") from None

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        """How long it holds its pipe, given the sizes of its windows.

        For a copy to or from global memory this is the time with the path to itself.
        """
        raise NotImplementedError

    # Tiling

    @classmethod
    def needs(cls, sig: Signature) -> Needs | None:
        """Which part of each input a part of the result needs. None if it is not tiled so."""
        return None

    @classmethod
    def indexing(cls, sig: Signature, offsets: Sequence[Shape]) -> Indexing | None:
        """Its iterators and maps, by which it is fused. By default those that `needs` implies."""
        if (needs := cls.needs(sig)) is None:
            return None
        maps, reduction, rank = list[IndexingMap](), None, sig.results[0].rank
        for axes, x, given in zip(needs, sig.inputs, offsets):
            if Need.WHOLE in axes:
                reduction = x.shape[axes.index(Need.WHOLE)]
            moves = (n if isinstance(n, int) else rank if n is Need.WHOLE else None for n in axes)
            maps.append(IndexingMap(x.shape, tuple(moves), given))
        return Indexing(tuple(maps), reduction, cls.only_moves)

    @classmethod
    def undivided_axes(cls, sig: Signature) -> tuple[int, ...]:
        """Result axes that one tile must span."""
        return ()

    @classmethod
    def on_tiles(cls, sig: Signature) -> type[Opcode]:
        """The opcode that does this one's work on a tile."""
        return cls

    def decompose(self) -> Sequence[Opcode] | None:
        """Simpler ops to tile in its place. Their last results stand for its own."""
        return None

    # This use

    @property
    def is_alias(self) -> bool:
        """Whether it only gives part of a memref another name."""
        return bool(self.results) and is_memref(self.results[0])

    @property
    def written_input(self) -> int | None:
        """The number of its destination."""
        return self.destination(sum(is_shaped(value.type) for value in self.inputs))

    @property
    def scalar(self) -> SSAValue | None:
        """The run-time operand that stands for the `runtime_option`."""
        inputs = self.inputs
        return inputs[-1] if inputs and not is_shaped(inputs[-1].type) else None

    @property
    def signature(self) -> Signature:
        return Signature(
            tuple(Shaped.of(value) for value in self.inputs if is_shaped(value.type)),
            tuple(map(Shaped.of, self.outputs)),
            read_options(self.options, self.attributes),
        )

    def option_attributes(self) -> dict[str, Attribute]:
        """The attributes that bear on what it computes."""
        given = self.attributes
        return {option.name: given[option.name] for option in self.options if option.name in given}

    def with_inputs(self, inputs: Sequence[SSAValue], result_types: Sequence[Attribute]) -> Self:
        """A copy with other inputs and result types, not yet in any block."""
        _, offsets, valid, after = self.parts
        copy = self.get(
            inputs, result_types, self.attributes, offsets=offsets, valid=valid, after=after
        )
        copy.location = self.location
        return copy

    @classmethod
    def check_signature(cls, sig: Signature, scalars: Sequence[SSAValue]) -> None:
        """Everything that an op and the instruction made from it must both satisfy."""
        if len(sig.inputs) not in cls.input_counts:
            counts = cls.input_counts
            expected = " or ".join(map(str, counts)) if len(counts) < 4 else f"{counts[0]} or more"
            raise OpError(f"takes {expected} tensor operand(s), not {len(sig.inputs)}")
        if len(sig.results) != (count := cls.result_count(sig.inputs)):
            raise OpError(f"gives {count} result(s), not {len(sig.results)}")
        if option := next((o for o in cls.options if o.name == cls.runtime_option), None):
            stated = sig.options[option.name] != option.default
            if len(scalars) + stated > 1 or not (scalars or stated or option.default is not None):
                raise OpError(f"needs either the attribute '{option.name}' or one scalar operand")
        elif scalars:
            raise OpError(f"takes no operand of type {scalars[0].type}")
        for scalar in scalars:
            if not isinstance(scalar.type, IndexType | IntegerType | AnyFloat):
                raise OpError(f"takes no operand of type {scalar.type}")
        for shaped in (*sig.inputs, *sig.results):
            if shaped.rank == 0:
                raise OpError("tensors need at least one axis")
            if shaped.on_chip and min(shaped.shape) < 1:
                raise OpError(f"a tile needs a static shape that is not empty, not {shaped}")
        cls.check(sig)

    def verify_(self) -> None:
        super().verify_()
        check_names(self.options, self.attributes, self.internal_attributes)
        inputs, offsets, valid, _ = self.parts
        sig = self.signature
        count = len(sig.inputs)
        if any(offsets[count:]) or any(is_shaped(value.type) for value in inputs[count:]):
            raise OpError("a scalar operand comes last and takes no offsets")
        for value, shaped in zip((*inputs[:count], *self.outputs), (*sig.inputs, *sig.results)):
            if shaped.on_chip and is_memref(value):
                raise OpError(f"a value in {shaped.space} is a tensor, not a memref")
        self.check_signature(sig, inputs[count:])
        self.check_indices(sig, offsets, valid)


def require_same_type(what: str, *operands: Shaped) -> None:
    for operand in operands[1:]:
        if operand.dtype is not operands[0].dtype:
            raise OpError(
                f"{what} must have one element type, not {operands[0].dtype} and {operand.dtype}"
            )


def require_one_shape(operands: Sequence[Shaped]) -> None:
    for x in operands:
        if x.shape != operands[0].shape:
            raise OpError(f"{operands[0]} and {x} must have one shape")


def require_result(result: Shaped, shape: Shape, what: str = "the result") -> None:
    if result.shape != shape:
        due, found = format_shape(shape), format_shape(result.shape)
        raise OpError(f"{what} must have shape {due}, not {found}")


def sole_type(choices: Collection[DType]) -> DType:
    if len(choices) != 1:
        raise OpError(f"needs a dtype: one of {list_types(choices)}")
    return next(iter(choices))


def require_spaces(sig: Signature, inputs: Iterable[Space | None], results: Space | None) -> None:
    """Operands are all without a space, or each in the one that is given for it."""
    if all(shaped.space is None for shaped in (*sig.inputs, *sig.results)):
        return
    wanted = [(f"operand {n}", x, space) for n, (x, space) in enumerate(zip(sig.inputs, inputs))]
    wanted += [("the result", result, results) for result in sig.results]
    for what, shaped, space in wanted:
        if shaped.space is not space:
            found = "has no space" if shaped.space is None else f"is in {shaped.space}"
            raise OpError(f"{what} must be in {space}, but {found}")
