"""What both commands share: reading files, writing files, and ending without a traceback."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support import EXAMPLES, ROOT
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.host.output_files import OutputFile, write_files
from tilec.tools.command import run_command

ADD = EXAMPLES / "add.mlir"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "gbk"])
def test_files_as_people_save_them(opt, encoding, newline):
    text = "// 加法\n" + ADD.read_text()
    Path("加法.mlir").write_bytes(text.replace("\n", newline).encode(encoding))
    assert opt("加法.mlir") == opt(ADD)


def test_a_name_in_a_legacy_code_page_is_refused(opt):
    Path("in.mlir").write_bytes('// "加法\nfunc.func @"加法"() { return }'.encode("gbk"))
    assert opt("in.mlir").err.startswith("in.mlir:2:12: error: this string is in another encoding")


@pytest.mark.parametrize("victim", ["in.mlir", "./tiles.json"])
def test_a_report_does_not_replace_the_program_or_its_tuning(run, victim):
    Path("in.mlir").write_text(ADD.read_text())
    outcome = run("in.mlir", "--tune", "--tuning=tiles.json", "--json", victim)
    assert outcome.code == 2
    assert "an output would replace" in outcome.err
    assert Path("in.mlir").read_text() == ADD.read_text()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing", "error: cannot read 'missing': No such file"),
        (".", "error: cannot read '.': Is a directory"),
        ("binary", "binary:1:1: error: this is not a text file"),
        ("junk", "junk:1:1: error:"),
        ("deep", "nested too deeply"),
    ],
)
def test_unreadable_files(opt, run, name, message):
    Path("binary").write_bytes(b"\x7fELF" + bytes(range(256)))
    Path("junk").write_bytes(bytes(range(128, 256)))
    Path("deep").write_text("builtin.module attributes {a = " + "[" * 5000)
    for outcome in (opt(name), run(name)):
        assert outcome.code == 1
        assert message in outcome.err


def test_an_empty_file_is_an_empty_module(opt, run):
    Path("empty.mlir").touch()
    assert opt("empty.mlir").out.split() == ["builtin.module", "{", "}"]
    outcome = run("empty.mlir")
    assert outcome.code == 1
    assert outcome.err.startswith("empty.mlir:1:1: error: there is no function to run")


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (MemoryError(), 1, "error: out of memory"),
        (RecursionError(), 1, "error: the program is nested too deeply"),
        (KeyboardInterrupt(), 130, "interrupted"),
        (KeyError("x"), 1, "error: internal error: KeyError"),
    ],
)
def test_no_ending_gives_a_traceback(capsys, error, code, message):
    def work(sources):
        raise error

    assert run_command(work) == code
    assert capsys.readouterr().err.startswith(message)


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    command = [Path(sys.executable).with_name("tile-opt"), ADD]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def fill_the_disk(stream):
    stream.write(b"half")
    raise OSError("no space left")


@pytest.mark.parametrize(
    "failing",
    [
        OutputFile("second", fill_the_disk),
        OutputFile.of_text("missing/second", ""),
        OutputFile.of_text(".", ""),
    ],
)
def test_files_are_written_all_or_none(failing):
    Path("first").write_text("before")
    with pytest.raises(CompileError, match=f"cannot write '{failing.path}'"):
        write_files([OutputFile.of_text("first", "after"), failing])
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"first": "before"}


def test_a_link_and_a_mode_survive_writing():
    real, link = Path("real"), Path("link")
    real.touch(0o600)
    link.symlink_to(real)
    write_files([OutputFile.of_text("link", "after")])
    assert link.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("after", 0o600)


def test_a_named_pipe_is_written_into():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_files([OutputFile.of_text("pipe", "text")])
        assert reader.read() == "text"


def test_the_version(run, opt):
    release = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run("--version") == (0, f"tile-run {release}\n", "")
    assert opt("--version").out.startswith(f"tile-opt {release}, on xDSL 0.75")
