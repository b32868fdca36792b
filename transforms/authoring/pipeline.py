"""Sequences of passes that can be extended, and opened up to watch each pass."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...tile_dialect.diagnostics import suggestion
from ...tile_dialect.host.collector import collecting_rarely

PassLike = ModulePass | type[ModulePass]
"""A class stands for the pass with its default options."""


@dataclass(frozen=True)
class CompositePass(ModulePass):
    """A pass that only runs others."""

    @abstractmethod
    def passes(self, module: ModuleOp) -> list[ModulePass]:
        """Those that `module` has still to go through."""

    @property
    def parts(self) -> Sequence[ModulePass]:
        """Those that a pipeline lets you name as if they were its own."""
        return ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with collecting_rarely():
            for step in self.passes(op):
                step.apply(ctx, op)


@dataclass(frozen=True)
class StagePass(ModulePass):
    """A pass that runs once, because the module records that it has."""

    @abstractmethod
    def has_run(self, module: ModuleOp) -> bool:
        """Whether this stage or a later one is recorded."""

    @abstractmethod
    def record(self, module: ModuleOp) -> None: ...


@dataclass(frozen=True)
class StandIn(StagePass):
    """The last of the passes that replace a stage. It goes by that pass's name."""

    replacement: ModulePass
    replaced: StagePass

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.replacement.name)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.replacement.apply(ctx, op)
        self.record(op)

    def has_run(self, module: ModuleOp) -> bool:
        return self.replaced.has_run(module)

    def record(self, module: ModuleOp) -> None:
        self.replaced.record(module)


def steps(given: PassLike, module: ModuleOp) -> Iterator[ModulePass]:
    """The single passes in `given`. Apply each before asking for the next."""
    step = _instance(given)
    if isinstance(step, CompositePass) and type(step).apply is CompositePass.apply:
        for inner in step.passes(module):
            yield from steps(inner, module)
    else:
        yield step


class Pipeline(CompositePass):
    """Passes in order. It never changes: each method gives a new one.

    It resumes after the last stage that a module has been through.
    """

    name = "pipeline"

    def __init__(self, passes: Iterable[PassLike]) -> None:
        self._passes = tuple(map(_instance, passes))

    def __iter__(self) -> Iterator[ModulePass]:
        return iter(self._passes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and self._passes == other._passes

    def __hash__(self) -> int:
        return hash(self.names)

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(self.names)})"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(step.name for step in self._passes)

    def insert_before(self, name: str, *passes: PassLike) -> Pipeline:
        opened, position = self._find(name)
        return opened._spliced(position, 0, passes)

    def insert_after(self, name: str, *passes: PassLike) -> Pipeline:
        opened, position = self._find(name)
        return opened._spliced(position + 1, 0, passes)

    def replace(self, name: str, *passes: PassLike) -> Pipeline:
        """With no `passes`, this drops the one of that name.

        Those that replace a stage take it over: the module then counts as having been through it.
        """
        (opened, position), new = self._find(name), list(map(_instance, passes))
        if new and isinstance(old := opened._passes[position], StagePass):
            new[-1] = StandIn(new[-1], old)
        return opened._spliced(position, 1, new)

    def named(self, name: str) -> Pipeline:
        """The same passes, under the name by which a plug-in offers them to `tile-opt`."""
        summary = f"Runs {len(self._passes)} passes."
        # xDSL keeps the name of a pass on its class. No library module defines this one.
        kind = type("Pipeline", (Pipeline,), {"name": name, "__doc__": summary, "__module__": name})
        return kind(self._passes)

    def passes(self, module: ModuleOp) -> list[ModulePass]:
        for position, step in reversed(list(enumerate(self._passes))):
            if isinstance(step, StagePass) and step.has_run(module):
                return list(self._passes[position + 1 :])
        return list(self._passes)

    def _find(self, name: str) -> tuple[Pipeline, int]:
        """The place of a pass, in this pipeline or in one with the parts of a composite."""
        names = self.names
        for position, step in enumerate(self._passes if name not in names else ()):
            if isinstance(step, CompositePass) and name in (part.name for part in step.parts):
                return self._spliced(position, 1, step.parts)._find(name)
        if name not in names:
            raise ValueError(f"this pipeline has no pass '{name}'{suggestion(name, names)}")
        if names.count(name) > 1:
            raise ValueError(f"this pipeline runs '{name}' more than once; name a pass beside it")
        return self, names.index(name)

    def _spliced(self, start: int, count: int, passes: Sequence[PassLike]) -> Pipeline:
        kept = self._passes
        return Pipeline([*kept[:start], *passes, *kept[start + count :]])


def _instance(given: object) -> ModulePass:
    if isinstance(given, ModulePass):
        return given
    if isinstance(given, type) and issubclass(given, ModulePass):
        return given()
    raise TypeError(f"{given!r} is not a pass")
