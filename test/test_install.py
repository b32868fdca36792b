"""An installed copy runs outside the checkout, beside files named like our folders."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

from support import EXAMPLES, ROOT

PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def snapshot(tmp_path):
    """A copy of the working tree's sources, so that uncommitted edits count too."""
    copy = tmp_path / "snapshot"
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    for folder in settings["package-dir"].values():
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel(snapshot):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", snapshot / "dist", snapshot)
    return next((snapshot / "dist").glob("tilec-*.whl"))


def git_url(snapshot):
    if shutil.which("git") is None:
        pytest.skip("git is not installed")
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run(*git, *step, cwd=snapshot)
    return f"git+{snapshot.as_uri()}"


@pytest.fixture
def environment(tmp_path):
    """A fresh environment that borrows our dependencies.

    Python reads no `.pth` file in a folder that a `.pth` file adds, so the editable install of the
    checkout stays out of sight.
    """
    folder = tmp_path / "environment"
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_runs_an_example(package, snapshot, environment, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    python, source = environment / "bin" / "python", package(snapshot)
    run(python, *PIP[1:], "install", *OFFLINE, "--ignore-installed", "--no-compile", source)
    shutil.rmtree(snapshot)

    project = tmp_path / "project"
    project.mkdir()
    for name in ("tools.py", "transforms.py"):
        (project / name).write_text("raise SystemExit('the user\\'s own file was imported')")
    shutil.copy(EXAMPLES / "softmax.mlir", project)
    there = {"cwd": project, "env": os.environ | {"PYTHONPATH": str(project)}}

    summary = run(environment / "bin" / "tile-run", "softmax.mlir", "--check", **there)
    assert "match the reference" in summary
    origin = run(python, "-c", "import tilec.tools as t; print(t.__file__)", **there)
    assert Path(origin.strip()).is_relative_to(environment)
