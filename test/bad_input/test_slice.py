"""The first seeds of each kind. A failure shows again with `python -m bad_input --kind KIND`."""

import pytest

from bad_input.trials import attempt, trial_of


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        ("programs", 30),
        ("modules", 30),
        ("pipelines", 10),
        ("dumps", 10),
        ("arrays", 20),
        ("tuning", 10),
        ("options", 20),
    ],
)
def test_damaged_input_ends_in_a_message(tmp_path, monkeypatch, kind, count):
    monkeypatch.chdir(tmp_path)
    endings = {seed: attempt(trial_of(kind, seed)) for seed in range(count)}
    assert {seed: ending.details for seed, ending in endings.items() if ending.fault} == {}
    assert any(ending.code for ending in endings.values())
