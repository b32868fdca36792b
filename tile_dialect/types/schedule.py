"""How a `tile.kernel` is to be run, as data and as the attribute `#tile.schedule`.

#tile.schedule<loops [m = 1024 block 256 tile 128, n = 512 tile 256, k = 768 tile 256 step 64],
               operands [resident gradual, streamed]>
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from operator import index
from typing import NamedTuple

from xdsl.context import Context
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError
from xdsl.utils.str_enum import StrEnum

from .shaped import ceil_div

UNBOUNDED = 2**40
"""The extent that a `?` axis is planned for. No tensor has it, and every tile divides it."""


class Loop(NamedTuple):
    """How one iterator of a kernel is cut."""

    name: str
    extent: int
    block: int
    """What one task takes of it. Less than the extent of a reduction splits that reduction."""
    tile: int
    """What one iteration in a task takes."""
    step: int = 0
    """Along a matmul's K, what one instruction takes of a tile. With strips, also along N."""

    def __str__(self) -> str:
        if self.extent == UNBOUNDED:
            tasks = ceil_div(self.extent, self.block)
            cut = "?" + f" tasks {tasks}" * (tasks > 1)
        else:
            cut = f"{self.extent}" + f" block {self.block}" * (self.block != self.extent)
        return f"{self.name} = {cut} tile {self.tile}" + f" step {self.step}" * bool(self.step)


class Residence(StrEnum):
    """How much of a matmul's operand l1 holds, and so at which loop level it is loaded."""

    STREAMED = "streamed"
    """One tile."""
    RESIDENT = "resident"
    """One tile of its own axis, with all of the task's K."""
    BLOCK = "block"
    """All that the task needs of one matrix."""
    COMPUTED = "computed"
    """The vector cores put each tile there."""


class Operand(NamedTuple):
    """How one operand of a matmul reaches l1."""

    residence: Residence = Residence.STREAMED
    gradual: bool = False
    """Whether a resident one arrives tile by tile during its first use, and not all before it."""
    stepwise: bool = False
    """Whether it arrives a step at a time, and not a tile."""
    aligned: bool = False
    """Whether a kernel of its own first copies it to rows that start on a burst."""

    def __str__(self) -> str:
        return " ".join([self.residence, *(x for x in self._fields[1:] if getattr(self, x))])


@dataclass(frozen=True)
class Schedule:
    loops: tuple[Loop, ...]
    """Outermost first. A reduction's loop lies wherever its result is needed."""
    operands: tuple[Operand, ...] = ()
    """Two for each matmul, in program order."""
    lag: int = 0
    """By how many iterations the last matmul runs behind the first. The vector work is between."""
    strips: int = 1
    """In how many parts each vector core takes its rows of a tile that passes through a ring."""

    def __post_init__(self) -> None:
        """A plug-in may give lists, NumPy's integers, and residences by name."""
        loops = tuple(Loop(name, *map(index, sizes)) for name, *sizes in self.loops)
        for name, *sizes, step in loops:
            if min(sizes) < 1 or step < 0 or max(*sizes, step) > UNBOUNDED:
                raise ValueError(f"the sizes of loop '{name}' must be from 1 to 2^40")
        if index(self.lag) < 0 or index(self.strips) < 0:
            raise ValueError("neither the lag nor the strips can be negative")
        operands = (Operand(Residence(where), *map(bool, rest)) for where, *rest in self.operands)
        object.__setattr__(self, "loops", loops)
        object.__setattr__(self, "operands", tuple(operands))
        object.__setattr__(self, "lag", index(self.lag))
        object.__setattr__(self, "strips", index(self.strips))

    @staticmethod
    def parse(text: str) -> Schedule:
        """From what `str` gives. Raises `ValueError`."""
        try:
            parser = Parser(Context(), f"<{text}>")
            schedule = ScheduleAttr.parse_parameter(parser)
        except ParseError as error:
            raise ValueError(f"{text!a} is no schedule: {error.msg}") from None
        if parser.pos < len(text) + 2:
            raise ValueError(f"{text!a} is no schedule: there is more after its end")
        return schedule

    def with_loop(self, name: str, **sizes: int) -> Schedule:
        """The same with another `block`, `tile` or `step` for one loop."""
        if name not in (names := [loop.name for loop in self.loops]):
            raise ValueError(f"there is no loop '{name}'; one of {', '.join(names)}")
        loops = (x._replace(**sizes) if x.name == name else x for x in self.loops)
        return replace(self, loops=tuple(loops))

    def __str__(self) -> str:
        def listed(entries: Iterable[object]) -> str:
            return f"[{', '.join(map(str, entries))}]"

        operands = f", operands {listed(self.operands)}" * bool(self.operands)
        rest = f", lag {self.lag}" * bool(self.lag) + f", strips {self.strips}" * (self.strips != 1)
        return f"loops {listed(self.loops)}{operands}{rest}"


@irdl_attr_definition
class ScheduleAttr(Data[Schedule]):
    name = "tile.schedule"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Schedule:
        square = parser.Delimiter.SQUARE
        with parser.in_angle_brackets():
            parser.parse_keyword("loops")
            loops = parser.parse_comma_separated_list(square, lambda: _parse_loop(parser))
            operands, lag, strips = list[Operand](), 0, 1
            while parser.parse_optional_punctuation(","):
                if parser.parse_optional_keyword("operands"):
                    operands = parser.parse_comma_separated_list(
                        square, lambda: _parse_operand(parser)
                    )
                elif parser.parse_optional_keyword("strips"):
                    strips = parser.parse_integer(allow_boolean=False, allow_negative=False)
                else:
                    parser.parse_keyword("lag", ", 'operands' or 'strips'")
                    lag = parser.parse_integer(allow_boolean=False, allow_negative=False)
            return Schedule(tuple(loops), tuple(operands), lag, strips)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


def _parse_loop(parser: AttrParser) -> Loop:
    def size() -> int:
        start = parser.pos
        if not 0 < (number := parser.parse_integer(allow_boolean=False)) < UNBOUNDED:
            parser.raise_error("a size must be at least 1, and less than 2^40", start)
        return number

    def optional(keyword: str, default: int) -> int:
        return size() if parser.parse_optional_keyword(keyword) else default

    name = parser.parse_identifier()
    parser.parse_punctuation("=")
    if parser.parse_optional_punctuation("?"):
        extent, block = UNBOUNDED, ceil_div(UNBOUNDED, optional("tasks", 1))
    else:
        extent = size()
        block = optional("block", extent)
    parser.parse_keyword("tile")
    return Loop(name, extent, block, size(), optional("step", 0))


def _parse_operand(parser: AttrParser) -> Operand:
    residence, flags = parser.parse_str_enum(Residence), dict[str, bool]()
    while word := next(filter(parser.parse_optional_keyword, Operand._fields[1:]), None):
        flags[word] = True
    return Operand(residence, **flags)
