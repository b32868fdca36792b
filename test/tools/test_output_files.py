"""Output files appear whole or not at all, whatever ends the command."""

import os
import resource
import signal
from pathlib import Path

import pytest

from support import EXAMPLES
from tilec.tile_dialect.host.output_files import OutputFile, write_files

ADD = EXAMPLES / "add.mlir"


def folder():
    return {path.name: path.read_text() for path in Path().iterdir()}


def test_ctrl_c_while_writing_leaves_the_old_files():
    def interrupted(stream):
        stream.write(b"half")
        signal.raise_signal(signal.SIGINT)

    Path("first").write_text("before")
    with pytest.raises(KeyboardInterrupt):
        write_files([OutputFile.of_text("first", "after"), OutputFile("second", interrupted)])
    assert folder() == {"first": "before"}


def test_ctrl_c_between_renames_waits_for_the_last(monkeypatch):
    def interrupted(draft, target):
        os.rename(draft, target)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_files([OutputFile.of_text("first", "1"), OutputFile.of_text("second", "2")])
    assert folder() == {"first": "1", "second": "2"}


@pytest.mark.parametrize(
    ("command", "flag"), [("opt", "-o"), ("run", "--output"), ("run", "--json")]
)
def test_a_full_disk_leaves_the_old_file(request, command, flag):
    Path("out").write_text("before")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        outcome = request.getfixturevalue(command)(ADD, flag, "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.code == 1
    assert outcome.err.startswith("error: cannot write 'out': ")
    assert folder() == {"out": "before"}
