from typing import NamedTuple

import pytest

from tilec.tools.opt import tile_opt
from tilec.tools.run import tile_run


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("TILEC_TRACEBACK", raising=False)


def command(main, capsys):
    def call(*arguments):
        outcome = Outcome(main(list(map(str, arguments))), *capsys.readouterr())
        assert "internal error" not in outcome.err
        return outcome

    return call


@pytest.fixture
def opt(capsys):
    return command(tile_opt.main, capsys)


@pytest.fixture
def run(capsys):
    return command(tile_run.main, capsys)
