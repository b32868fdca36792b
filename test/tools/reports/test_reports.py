"""`tile-run --trace` and `--html`."""

import gzip
import json
import re
from base64 import b64encode
from collections import Counter, defaultdict
from hashlib import sha256
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import tilec.frontend as tl
from support import EXAMPLES, ROOT
from support.reports import FOUR_MATMULS, LATE_LINE, LATE_RANK, LATE_SIGNAL, finished, layered_model
from support.timelines import CHAIN, EXP, EXP_CYCLES, LOAD, PICKUP, program
from tilec.frontend.driver import compile_and_run
from tilec.tools.reports import digest, listing, page_data, write_reports

BOTH = "--trace", "trace.json", "--html", "page.html", "--json", "report.json"


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.texts = [], defaultdict(str)
        self.feed(Path("page.html").read_text(encoding="utf-8"))
        self.data = json.loads(self.texts["data"])

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.cdata_elem:
            self.texts[self.tags[-1][1].get("id", self.cdata_elem)] += text

    def rows(self):
        return [row for file in self.data["files"] for row in file["rows"]]


def tracks():
    """The slices of the trace, by the names of their process and thread."""
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    names = {(x["name"], x["pid"], x["tid"]): x["args"].get("name") for x in events}
    processes = {pid: name for (what, pid, _), name in names.items() if what == "process_name"}
    found = defaultdict(list)
    for x in events:
        if x["ph"] == "X":
            found[processes[x["pid"]], names["thread_name", x["pid"], x["tid"]]].append(x)
    for slices in found.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-9 for a, b in pairwise(slices))
    return found


def reported(run, text, *flags, code=0):
    Path("in.mlir").write_text(text, encoding="utf-8")
    assert run("in.mlir", *BOTH, *flags).code == code
    return tracks(), Page()


def assert_they_agree_with_the_report(trace, page, signal_bytes=0):
    report = json.loads(Path("report.json").read_text())
    tasks = {x["args"]["task"] for xs in trace.values() for x in xs if x["cat"] == "task"}
    assert len(tasks) == len(page.data["tasks"]) == report["tasks"] - len(page.data["waits"])
    end = max(x["ts"] + x["dur"] for xs in trace.values() for x in xs)
    assert end == pytest.approx(report["time_us"], abs=1e-3)
    assert sum(x for _, x in page.data["path"]["causes"]) == pytest.approx(report["cycles"], abs=2)
    for core, pipe, states in page.data["stalls"]["pipes"]:
        if pipe != "S" and pipe in report["pipes"][core]:
            busy = report["pipes"][core][pipe]["mean_cycles"]
            assert states.get("busy", 0) == pytest.approx(busy, abs=0.1)
    assert page.data["report"]["ops"] == report["ops"]
    moved = sum(leaf["bytes"] for leaf in page.data["leaves"])
    assert moved - signal_bytes == report["gm_read_bytes"] + report["gm_write_bytes"]


def test_the_trace_has_a_track_for_each_core_and_pipe(run):
    text = finished(program(*CHAIN, calls=["ab", "cd"]))
    trace, page = reported(run, text)
    pipes = "tasks", "MTE2", "V", "MTE3"
    assert {key for key in trace if key[0].startswith("AI")} == {
        (core, pipe) for core in ("AIV 00", "AIV 01") for pipe in pipes
    }
    pickup, task = trace["AIV 01", "tasks"]
    assert (pickup["ts"], pickup["dur"], task["name"]) == (6, PICKUP / 1850, "leaf")
    (exp,) = trace["AIV 01", "V"]
    assert exp["dur"] == pytest.approx(EXP_CYCLES / 1850, abs=1e-3)
    assert exp["args"]["stalled_on"] == "MTE2"
    line = int(exp["args"]["source"].split(":")[1])
    assert text.splitlines()[line - 1].startswith(EXP)
    (place,) = (kind[2] for kind in page.data["kinds"] if kind[0] == "exp")
    assert [row[0] for row in page.rows() if row[3] == place] == [line]


@pytest.mark.parametrize("passes", [[], ["--expand-to-tiles"], ["--tile-compile"]])
def test_every_level_with_timing_only(run, opt, passes):
    text = opt(EXAMPLES / "linear_relu.mlir", *passes).out
    trace, page = reported(run, text, "--timing-only")
    assert_they_agree_with_the_report(trace, page)
    assert all(leaf["lifetimes"] and leaf["points"] for leaf in page.data["leaves"])
    assert page.data["omissions"] == []


def test_mixed_tasks_span_three_cores(run):
    text = (EXAMPLES / "attention.mlir").read_text().replace("4x512", "4x256").replace("512", "256")
    trace, page = reported(run, text, "--timing-only", "--arch", "3510")
    assert_they_agree_with_the_report(trace, page)
    first = [trace[core, "tasks"][1]["args"]["task"] for core in ("AIC 00", "AIV 00", "AIV 01")]
    assert len(set(first)) == 1
    assert "FIX" in {x["args"].get("stalled_on") for x in trace["AIV 01", "V"]}
    on_path = {
        x["args"]["core"][:3]
        for (_, thread), xs in trace.items()
        for x in xs
        if thread == "critical path"
    }
    assert on_path == {"AIC", "AIV"}
    # What the cube core writes into ub is drawn in the vector core that holds it.
    (leaf,), cores, kinds = (page.data[key] for key in ("leaves", "cores", "kinds"))
    holders = {
        (cores[x[1]][1], leaf["buffers"][x[0]][2], kinds[x[2]][1]) for x in leaf["lifetimes"]
    }
    assert {("AIV", "ub", "FIX"), ("AIC", "l1", "MTE3")} <= holders
    assert not holders & {("AIC", "ub", "FIX"), ("AIV", "l1", "MTE3")}


def test_each_rank_has_its_cores_and_its_waits(run):
    text = (EXAMPLES / "all_reduce.mlir").read_text().replace("256x1024", "8x64")
    trace, page = reported(run, text, "--ranks", "2")
    assert_they_agree_with_the_report(trace, page, signal_bytes=4 * 4)
    assert {("rank 0 AIV 00", "MTE3"), ("rank 1 AIV 00", "MTE3")} <= set(trace)
    assert "signal between ranks" in dict(page.data["path"]["causes"])
    # This wait follows no task, so it lasts from the launch until its rank reads the sum.
    (wait,) = trace["rank 1 AICPU", "waits"]
    assert wait["ts"] == 6
    assert wait["ts"] + wait["dur"] == pytest.approx(trace["rank 1 AIV 00", "tasks"][-2]["ts"])
    assert "shmem_wait_until" in text.splitlines()[int(wait["args"]["source"].split(":")[1]) - 1]


@pytest.mark.parametrize("passes", [[], ["--tile-compile", "--print-debuginfo"]])
def test_a_wait_names_the_signal_that_came_last(run, opt, passes):
    Path("late.mlir").write_text(LATE_SIGNAL)
    trace, _ = reported(run, opt("late.mlir", *passes).out if passes else LATE_SIGNAL, "--ranks", 4)
    late = f".mlir:{LATE_LINE}:"
    for rank in range(4):
        (wait,) = trace[f"rank {rank} AICPU", "waits"]
        assert wait["args"]["last_signal_rank"] == LATE_RANK
        assert late in wait["args"]["last_signal_source"]
    (path,) = (xs for (_, thread), xs in trace.items() if thread == "critical path")
    (flight,) = (x for x in path if x["name"] == "signal between ranks")
    assert late in flight["args"]["source"]


def test_work_belongs_to_the_source_of_its_own_task(run):
    trace, page = reported(run, FOUR_MATMULS, "--timing-only")
    assert len(page.data["leaves"]) == 1
    slices = [x for xs in trace.values() for x in xs if "source" in x["args"]]
    for category in ("task", "instruction", "critical path"):
        own = sorted((x for x in slices if x["cat"] == category), key=lambda x: x["ts"])
        lines = [int(x["args"]["source"].split(":")[1]) for x in own]
        assert lines == sorted(lines)
        assert set(lines) == {3, 4, 5, 6}
    assert len({row[4] for row in page.data["stalls"]["waits"]}) == 4


def test_scopes_survive_a_dump(run, opt):
    Path("model.mlir").write_text(layered_model(2))
    trace, _ = reported(run, opt("model.mlir", "--tile-compile").out, "--timing-only")
    tasks = [x["args"] for xs in trace.values() for x in xs if x["cat"] == "task"]
    assert {(x["scope"], x["op"], x["source"]) for x in tasks} == {
        (f"model.layers.{layer}.{part}", f"aten.{op}", f"model.py:{line}:1")
        for layer in range(2)
        for part, op, line in (("mlp", "linear", 7), ("act", "exp", 8))
    }


def test_only_a_short_run_is_recorded_for_the_page_alone(run, monkeypatch):
    Path("in.mlir").write_text(finished(program(*CHAIN, calls=["ab", "cd"])))
    steps, flags = (
        2 * "".join(CHAIN).count("npu."),
        ("in.mlir", "--timing-only", "--html", "page.html"),
    )

    def page(most, *more):
        monkeypatch.setattr(compile_and_run, "MAX_RECORDED_STEPS", most)
        assert run(*flags, *more).code == 0
        return Page().data

    whole, short = page(steps), page(steps - 1)
    assert (len(whole["tasks"]), len(short["tasks"])) == (2, 0)
    assert short["report"] == whole["report"]
    assert f"all {steps} steps" in short["omissions"][0]
    assert page(steps - 1, "--trace", "trace.json") == whole


def test_a_trace_that_would_not_fit_is_refused_with_its_size(run):
    Path("in.mlir").write_text(finished(program(*CHAIN, calls=["ab", "ba"] * 50)))
    outcome = run("in.mlir", "--timing-only", "--trace", "trace.json", "--max-memory", 300_000)
    assert outcome.code == 1
    assert "a record of its 700 steps" in outcome.err
    assert "--max-memory" in outcome.err
    assert not Path("trace.json").exists()


def test_a_pypto_dump_is_quoted_in_pieces(run):
    text = gzip.decompress((ROOT / "test/frontend/pypto/data/softmax.graph.json.gz").read_bytes())
    trace, page = reported(run, text.decode(), "-f", "pypto")
    assert_they_agree_with_the_report(trace, page)
    assert any(piece.startswith('…"opcode":"EXP"') for _, _, piece, _ in page.rows())
    assert max(len(piece) for _, _, piece, _ in page.rows()) < 300


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ((LOAD, EXP), "race"),
        ((LOAD, "npu.wait_flag <MTE2, V, 0>", EXP), "deadlock"),
        ((LOAD, "npu.barrier <M>"), "missing pipe"),
    ],
)
def test_hazards_are_listed_with_their_lines(run, body, kind):
    trace, page = reported(run, finished(program(*body)), code=3)
    assert_they_agree_with_the_report(trace, page)
    (place,) = (messages[0][1] for found, messages in page.data["faults"] if found == kind)
    assert [row[2].startswith(body[1]) for row in page.rows() if row[3] == place] == [True]


def test_a_program_with_no_tasks(run):
    assert_they_agree_with_the_report(*reported(run, "func.func @f() {\n func.return\n}"))


def test_names_stay_text(run):
    name = "</script></title><!--<img src=x onerror=alert(1)>&amp;'${data}\u2028名"
    plain = finished(program(*CHAIN))
    tags = Counter(tag for tag, _ in reported(run, plain)[1].tags)
    text = plain.replace("@main", f'@"{name}"').replace("@leaf", f'@"{name[:-2]}2"')
    text = text.replace("<V, MTE3, 0>", f'<V, MTE3, 0> loc("{name[:-2]}":1:1)') + f" // {name}"
    trace, page = reported(run, text)
    assert Counter(tag for tag, _ in page.tags) == tags
    assert not re.search("[<>&]", page.texts["data"])
    assert page.data["name"] == name
    assert any(row[2].endswith(name) for row in page.rows())
    assert trace["AIV 00", "tasks"][1]["name"] == f"{name[:-2]}2"
    assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|eval\(", page.texts["script"])


def test_the_page_loads_nothing_and_says_that_times_are_simulated(run):
    _, page = reported(run, finished(program(*CHAIN)))
    text = Path("page.html").read_text(encoding="utf-8")
    assert "all times are simulated" in text
    assert not re.search(r"https?:|url\(|@import|\bsrc=", text)
    (policy,) = (x["content"] for _, x in page.tags if "http-equiv" in x)
    assert policy.startswith("default-src 'none'")
    for part in ("style", "script"):
        assert b64encode(sha256(page.texts[part].encode()).digest()).decode() in policy


def test_a_location_does_not_pull_a_file_into_the_page(run):
    Path("private.py").write_text("password\n")
    text = finished(program(*CHAIN)).replace("func.return", 'func.return loc("private.py":1:1)')
    _, page = reported(run, text.replace("-> ()", '-> () loc("private.py":1:1)'))
    assert "private.py" in page.texts["data"]
    assert "password" not in page.texts["data"]


def test_a_large_run_is_folded_and_says_so(run, monkeypatch):
    limits = {"MAX_INSTRUCTIONS": 7, "MAX_TASKS": 3, "MAX_SEGMENTS": 4}
    for name, limit in limits.items():
        monkeypatch.setattr(digest, name, limit)
    monkeypatch.setattr(page_data, "MAX_GROUPS", 1)
    monkeypatch.setattr(page_data, "MAX_EDGES", 1)
    monkeypatch.setattr(listing, "MAX_LINES", 12)
    text = finished(program(*CHAIN, calls=["ab", "cd", "ef", "bg"])) + "\n// far below" * 50
    trace, page = reported(run, text)
    categories = Counter(x["cat"] for slices in trace.values() for x in slices)
    assert (categories["task"], categories["instruction"], categories["folded"]) == (3, 6, 3)
    assert categories["critical path"] <= 4
    notes = " ".join(page.data["omissions"])
    for said in ("3 of the 4 tasks", "2 of the 4 tasks", "segments", "each leaf, at", "no edges"):
        assert said in notes
    assert "2 of the 4 tasks" in Path("trace.json").read_text()
    assert len(page.rows()) < 25
    assert page.data["leaves"][0]["bytes"] == 8 * 32 * 128 * 4


def test_one_long_task_is_cut(run, monkeypatch):
    monkeypatch.setattr(digest, "MAX_INSTRUCTIONS", 2)
    trace, page = reported(run, finished(program(*CHAIN)))
    assert [x["name"] for xs in trace.values() for x in xs if x["cat"] == "instruction"] == [
        "copy_in",
        "exp",
    ]
    assert "first instructions" in page.data["omissions"][0]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--reference", "--html", "old"], 2),
        (["--reference", "--trace", "old"], 2),
        (["--trace", "old", "--html", "./old"], 2),
        (["--trace", "old", "--html", "missing/page.html"], 1),
    ],
)
def test_refusals_leave_files_alone(run, flags, code):
    Path("old").write_text("before")
    assert run(EXAMPLES / "add.mlir", *flags).code == code
    assert Path("old").read_text() == "before"


def test_from_python():
    @tl.jit
    def grow(x):
        return np.exp(x)

    x = np.ones((8, 64), np.float32)
    write_reports(grow.lower(x), x, trace="trace.json", html=Path("page.html"))
    page = Page()
    assert [x["name"] for x in tracks()["AIV 00", "V"]] == ["exp"]
    (place,) = (kind[2] for kind in page.data["kinds"] if kind[0] == "exp")
    assert [row[2].strip() for row in page.rows() if row[3] == place] == ["return np.exp(x)"]
