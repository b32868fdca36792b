"""Random programs with ragged shapes and random tile sizes, against NumPy."""

import pytest

from support import parse, reference, show
from support.random_programs import RandomProgram
from support.running import compiled, simulated
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile


@pytest.mark.parametrize("seed", range(100))
def test_compiled_program_matches_numpy(seed):
    program = RandomProgram(seed)
    module = compiled(program.text, vec_tile=program.vec_tile, cube_tile=program.cube_tile)
    program.check(simulated(module, *program.inputs))


@pytest.mark.parametrize("seed", range(100, 112))
def test_every_dump_parses_verifies_and_gives_the_same_values(seed):
    program = RandomProgram(seed)
    module = parse(program.text)
    program.check(reference(module, *program.inputs))
    for stage in TileCompile(program.vec_tile, program.cube_tile).passes(module):
        before = show(module)
        stage.apply(new_context(), module)
        if show(module) != before:
            module = parse(show(module))
            program.check(reference(module, *program.inputs))
    program.check(simulated(module, *program.inputs))
