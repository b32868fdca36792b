"""All that surface.txt lists is still there, and can be used as it says. More may be added."""

import json
import re
from functools import reduce
from importlib import import_module
from inspect import Parameter, signature
from pathlib import Path

import pytest

from support import SAMPLES
from support.manual import public_names
from tilec.lowering.passes import PASSES
from tilec.tools.opt import tile_opt
from tilec.tools.run import tile_run

_, *PARTS = re.split(r"(?m)^\[(.*)\]$", Path(__file__).with_name("surface.txt").read_text())
LISTED = {name: lines.strip().splitlines() for name, lines in zip(PARTS[::2], PARTS[1::2])}
MODULES = [name for name in LISTED if name.startswith("tilec.")]
VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


def broken_parameters(listed, function):
    """Those for which a call that `listed`, as in "x, *, y=1", allows would now go wrong."""
    old = signature(eval(f"lambda {listed}: None")).parameters.values()
    new = [x for x in signature(function).parameters.values() if x.name != "self"]

    def successor(place, was):
        for at, now in enumerate(new):
            if was.kind in VARIADIC:
                # A new parameter before *args would take the first of them.
                fits = now.kind is was.kind and (at == place or was.kind is was.VAR_KEYWORD)
            else:
                kinds = was.kind, now.POSITIONAL_OR_KEYWORD
                fits = now.kind in kinds and was.default in (now.default, was.empty, ...)
                fits &= was.default is was.empty or now.default is not now.empty
                fits &= at == place or was.kind is was.KEYWORD_ONLY
                fits &= now.name == was.name or was.kind is was.POSITIONAL_ONLY
            if fits:
                return now.name
        return None

    successors = {was.name: successor(place, was) for place, was in enumerate(old)}
    required = [x.name for x in new if x.default is x.empty and x.kind not in VARIADIC]
    lost = [name for name, now in successors.items() if now is None]
    return lost + [name for name in required if name not in (*successors.values(), *lost)]


@pytest.mark.parametrize(
    ("function", "broken"),
    [
        (lambda x, y=1, *, z=2: None, []),
        (lambda x=0, y=1, z=2, w=3, **more: None, []),
        (lambda a, y=1, *, z=2: None, ["x", "a"]),
        (lambda x, w=0, y=1, *, z=2: None, ["y"]),
        (lambda x, *, y=1, z=2: None, ["y"]),
        (lambda x, y, *, z=2: None, ["y"]),
        (lambda x, y=1, *, z=3: None, ["z"]),
        (lambda x, y=1: None, ["z"]),
        (lambda x, y=1, *, z=2, w: None, ["w"]),
    ],
)
def test_the_rule_for_signatures(function, broken):
    assert broken_parameters("x, y=1, *, z=2", function) == broken


def has_member(owner, name):
    """Also a field, or an attribute that the constructor sets."""
    for base in owner.__mro__:
        constructor = getattr(vars(base).get("__init__"), "__code__", None)
        if name in (*getattr(base, "__annotations__", ()), *getattr(constructor, "co_names", ())):
            return True
    return hasattr(owner, name)


def faults(line, find):
    name, parameters, members = re.fullmatch(r"([\w.-]+)(?:\((.*)\)|: (.*))?", line).groups()
    found = find(name)
    if parameters is not None:
        return broken_parameters(parameters, found)
    return [member for member in (members or "").split() if not has_member(found, member)]


def assert_kept(section, find):
    assert {line: found for line in LISTED[section] if (found := faults(line, find))} == {}


@pytest.mark.parametrize("name", MODULES)
def test_python(name):
    assert_kept(name, lambda path: reduce(getattr, path.split("."), import_module(name)))


def test_passes():
    assert_kept("passes", lambda name: PASSES[name]())


def test_what_is_public_is_listed():
    for section, names in {**public_names(), "passes": PASSES}.items():
        assert set(names) <= {re.match(r"[\w-]+", line)[0] for line in LISTED[section]}


@pytest.mark.parametrize(("name", "command"), [("tile-opt", tile_opt), ("tile-run", tile_run)])
def test_flags(name, command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100000")
    assert command.main(["--help"]) == 0
    entries = re.findall(r"(?m)^  (-.*?)(?:\n? {2,}(?!-| )(.*))?$", capsys.readouterr().out)
    words = {
        flag: re.findall(r"[\w-]+", f"{usage} {meaning}")
        for usage, meaning in entries
        for flag in re.findall(r"(?<!\S)-[\w-]+", usage)
    }
    listed = map(str.split, LISTED[name])
    assert [line for line in listed if not set(line) <= set(words.get(line[0], ()))] == []


def fields(value, path=""):
    """As "pipes.AIV". The elements of a list are under the list's own name."""
    if isinstance(value, list):
        return {field for element in value for field in fields(element, path)} | {path}
    if isinstance(value, dict):
        return {path}.union(*(fields(x, f"{path}.{key}".lstrip(".")) for key, x in value.items()))
    return {path}


def test_the_fields_of_the_report(tmp_path):
    report = tmp_path / "report.json"
    assert tile_run.main([str(SAMPLES / "window_update.mlir"), f"--json={report}"]) == 0
    assert set(LISTED["report"]) <= fields(json.loads(report.read_text()))


def test_the_fields_of_the_manifest(capsys):
    assert tile_opt.main([str(SAMPLES / "window_update.mlir"), "-t", "pto-manifest"]) == 0
    assert set(LISTED["manifest"]) <= fields(json.loads(capsys.readouterr().out))
