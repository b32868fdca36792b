"""Takes one program through every pass and the simulator, and compares each level with NumPy."""

import random
import re
import traceback
from dataclasses import dataclass, field

from support import parse, reference, show
from support.running import compiled, simulation
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.simulator.simulate import simulate
from tilec.tile_dialect.chips import chip_of
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.verifier import verify
from tilec.transforms.authoring.pipeline import steps
from tilec.transforms.fuse_kernels import FuseKernels
from tilec.transforms.schedule_kernels import ScheduleKernels
from tilec.transforms.tiling.search.tuned_tiles import Advice, record_advice

from .by_hand import edit_schedules, group_ops
from .task_orders import Tasks, latest_first


@dataclass
class Outcome:
    stage: str = "parsing"
    """The last that was begun."""
    problem: str = ""
    """What went wrong there, if anything."""
    is_refusal: bool = False
    """Whether the problem is only that a pass declined the program, with a located error."""
    ops: set[str] = field(default_factory=set)
    """The names of the ops in the program as written, and as compiled."""
    edited: str = ""
    """The module as it was last changed by hand, or by tuning."""

    @property
    def kind(self):
        """The same for problems that likely have one cause."""
        words = re.sub(r"%\w+|[\w.]*\d[\w.]*", "_", self.problem.partition("\n")[0])
        return f"{self.stage}: {'wrong values' if words.startswith('output') else words[:110]}"


class _FaultError(Exception):
    pass


def check(program, is_quick=False):
    """A quick check interprets after one pass only, unless there is a fault to be placed."""
    outcome = _checked(program, is_quick)
    return _checked(program, False) if is_quick and outcome.problem else outcome


def _checked(program, is_quick):
    outcome = Outcome()
    try:
        _simulate(program, _compile(program, outcome, is_quick), outcome)
    except _FaultError as error:
        outcome.problem = str(error)
    except CompileError as error:
        outcome.problem = f"{error.diagnostics[0].message}\n{error}"
    except Exception as error:
        outcome.problem = f"{error!r}\n{traceback.format_exc(-6)}"
    return outcome


def _expect(problem):
    if problem:
        raise _FaultError(problem)


def _state(module):
    """Differs if a pass has changed the program, and is far cheaper than the text."""
    return [
        (op, op.parent, *op.operands, *op.result_types, {**op.attributes, **op.properties})
        for op in module.body.walk()
    ]


def _interpret(program, module):
    _expect(program.mismatch(reference(module, *program.inputs)))


def _advice(module, scheduling, rng):
    """For each kernel one of the schedules that tuning would try, its tile alone, or any sizes."""
    tiles = {}
    for name, site in scheduling.schedule(module.clone()).sites.items():
        if candidates := site.candidates():
            tile, schedule = rng.choice(candidates)
            odd = tuple(rng.randint(size // 2 + 1, 2 * size) for size in tile)
            tiles[name] = rng.choice([Advice(odd), Advice(tile), Advice(tile, schedule)])
    return tiles


def _compile(program, outcome, is_quick):
    module, rng = parse(program.text), random.Random(program.text)
    outcome.ops |= {op.name for op in module.walk()}
    if "kernels" in program.by_hand:
        outcome.stage = "grouping by hand"
        module = group_ops(module, rng)
        outcome.edited = show(module, print_generic_format=rng.random() < 0.3)
        module = parse(outcome.edited)
    _interpret(program, module)
    stages, state = list(steps(TileCompile(**program.options), module)), _state(module)
    dumped = rng.choice([*stages, *[None] * 3 * len(stages)])
    sampled = rng.choice(stages)
    if program.by_hand and rng.random() < 0.5:
        # A user takes the dump of either pass, and starts `tile-compile` again on it.
        dumped = rng.choice([x for x in stages if isinstance(x, FuseKernels | ScheduleKernels)])
        stages = [*stages[: stages.index(dumped) + 1], *stages]
    for stage in stages:
        outcome.stage = stage.name
        try:
            if program.tuning and isinstance(stage, ScheduleKernels):
                record_advice(module, _advice(module, stage, random.Random(program.tuning)))
                outcome.edited = show(module)
            stage.apply(new_context(), module)
        except CompileError:
            outcome.is_refusal = not outcome.edited or _is_refused(program)
            raise
        if "schedules" in program.by_hand and isinstance(stage, ScheduleKernels):
            edit_schedules(module, rng)
            outcome.edited = show(module)
        if stage is dumped:
            module = parse(show(module))
        if stage is sampled if is_quick else state != (state := _state(module)):
            _interpret(program, module)
    verify(module)
    outcome.ops |= {op.name for op in module.walk()}
    return module


def _is_refused(program):
    try:
        compiled(program.text, **program.options)
    except CompileError:
        return True
    return False


def _simulate(program, module, outcome):
    outcome.stage = "simulation"
    outputs, run = simulation(module, *program.inputs)
    for hazard in run.hazards:
        _expect(f"{hazard.kind}\n{hazard.diagnostic.render()}")
    _expect(program.mismatch(outputs))
    _expect(run.report.bound_cycles > run.report.cycles and "faster than the lower bound")
    outcome.stage = "timing without values"
    timed = simulate(module, entry_function(module), program.inputs, chip_of(module), values=False)
    if not timed.report.stand_ins:
        _expect(timed.hazards and timed.hazards[0].diagnostic.render())
        _expect(timed.report != run.report and f"{timed.report}, and with values {run.report}")
    if run.report.tasks > 1:
        outcome.stage = "shuffled tasks"
        tasks, rng = Tasks(module, program.inputs), random.Random(program.text)
        for priority in (latest_first, lambda node: rng.random()):
            outputs = tasks.outputs_in(priority)
            _expect(program.mismatch(outputs) if outputs else "the root read another value")
