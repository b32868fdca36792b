"""A quick slice of `make mutants`."""

import random
import re

import pytest

from fuzz.mutation.judging import verdicts
from fuzz.mutation.mutators import MUTATORS, mutant
from fuzz.mutation.subjects import mixed_subject, ring_subject, subject
from support import EXAMPLES, show
from support.running import compiled
from tilec.tools.run.tile_run import main


def test_every_faulty_mutant_is_reported_and_no_other_races():
    subjects = [mixed_subject(7), *filter(None, map(subject, range(7)))]
    found = [x for seed, made in enumerate(subjects) for x in verdicts(*made, seed, each=2)]
    assert [x for x in found if x.fault and not x.report] == []
    assert [x for x in found if not x.fault and (x.report or "").startswith("race")] == []
    assert {x.mutation for x in found if x.fault} >= set(MUTATORS) - {"move a cross-core flag"}


def test_every_faulty_mutant_of_a_pipeline_on_2201_is_reported_and_no_other():
    names = [name for name in MUTATORS if "cross-core" in name]
    found = list(verdicts(*ring_subject(0), seed=0, each=4, names=names))
    assert [x for x in found if bool(x.fault) != bool(x.report)] == []
    assert {x.mutation for x in found if x.fault} == set(names)


@pytest.mark.parametrize("name", ["softmax", "linear_relu"])
def test_the_command_points_at_a_dropped_flag_without_computing(name, tmp_path, capsys):
    module, path = compiled((EXAMPLES / f"{name}.mlir").read_text()), tmp_path / "mutant.mlir"
    for seed in range(3):
        path.write_text(show(mutant(module, "drop a flag", random.Random(seed))))
        assert main([str(path), "--timing-only"]) == 3
        assert re.search(r"mutant\.mlir:\d+:\d+: ", capsys.readouterr().err)
