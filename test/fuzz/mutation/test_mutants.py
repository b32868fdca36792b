"""A quick slice of `make mutants`."""

import random
import re

import pytest

from fuzz.mutation.judging import verdicts
from fuzz.mutation.mutators import MUTATORS, mutant
from fuzz.mutation.subjects import mixed_subject, subject
from support import EXAMPLES, show
from support.running import compiled
from tilec.tools.run.tile_run import main


def test_every_faulty_mutant_is_reported_and_no_other_races():
    subjects = [mixed_subject(7), *filter(None, map(subject, range(7)))]
    found = [x for seed, made in enumerate(subjects) for x in verdicts(*made, seed, each=2)]
    assert [x for x in found if x.fault and not x.report] == []
    assert [x for x in found if not x.fault and (x.report or "").startswith("race")] == []
    assert {x.mutation for x in found if x.fault} >= set(MUTATORS) - {"move a cross-core flag"}


@pytest.mark.parametrize("name", ["softmax", "linear_relu"])
def test_the_command_points_at_a_dropped_flag_without_computing(name, tmp_path, capsys):
    module, path = compiled((EXAMPLES / f"{name}.mlir").read_text()), tmp_path / "mutant.mlir"
    for seed in range(3):
        path.write_text(show(mutant(module, "drop a flag", random.Random(seed))))
        assert main([str(path), "--timing-only"]) == 3
        assert re.search(r"mutant\.mlir:\d+:\d+: ", capsys.readouterr().err)
