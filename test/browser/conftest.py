"""Opens pages of `tile-run --html` in the Chromium on PATH. Without one, the tests fail."""

import os
import shutil
from contextlib import redirect_stdout
from functools import cache
from io import StringIO

import pytest
from playwright.sync_api import sync_playwright

from support import EXAMPLES
from support.reports import FOUR_MATMULS, LATE_SIGNAL, finished, layered_model
from support.timelines import CHAIN, EXP, LOAD, program
from tilec.frontend.driver import compile_and_run
from tilec.tools.run import tile_run

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def example(name):
    return (EXAMPLES / f"{name}.mlir").read_text()


PROGRAMS = {
    "swiglu": (example("swiglu"), "--arch", "3510", "--timing-only"),
    "kv_cache_update": (example("kv_cache_update"),),
    "moe": (example("moe"), "--ranks", "2"),
    "late signal": (LATE_SIGNAL, "--ranks", "4"),
    # Task 0 is on AIV 0, and task 1 on AIV 1.
    "two tasks": (finished(program(*CHAIN, calls=["ab", "cd"])),),
    "long chain": (finished(program(*CHAIN, calls=["ab", "ba"] * 10)),),
    "race": (finished(program(LOAD, EXP)),),
    "markup": (finished(program(*CHAIN)).replace("@leaf", '@"<img src=x onerror=alert(1)>"'),),
    "four matmuls": (FOUR_MATMULS,),
    "layers": (layered_model(3), "--timing-only"),
    "too long": (layered_model(3), "--timing-only"),
    "self-check": (finished(program(*CHAIN, calls=["ab"])), "--check"),
    "no tasks": ("func.func @f() {\n func.return\n}",),
}


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium,
            args=OFFLINE,
            chromium_sandbox=not is_root,
            ignore_default_args=["--hide-scrollbars"],
        )


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    """Gives the page of one of the programs, and the summary that the same run printed."""

    @cache
    def report(name):
        text, *flags = PROGRAMS[name]
        folder = tmp_path_factory.mktemp("report")
        source, html = folder / "in.mlir", folder / "page.html"
        source.write_text(text)
        with redirect_stdout(StringIO()) as summary, pytest.MonkeyPatch.context() as patch:
            if name == "too long":
                patch.setattr(compile_and_run, "MAX_RECORDED_STEPS", 10)
            code = tile_run.main([str(source), "--html", str(html), *flags])
        assert code == (3 if name == "race" else 0)
        return html, summary.getvalue()

    return report


@pytest.fixture
def visit(browser, report):
    """Opens the page of a program. Any error or message on its console fails the test."""
    context = browser.new_context(
        viewport={"width": 1280, "height": 900}, has_touch=True, offline=True
    )
    page, complaints = context.new_page(), []
    page.on("pageerror", lambda error: complaints.append(error.stack))
    page.on("console", lambda message: complaints.append(message.text))

    def visit(name):
        page.goto(report(name)[0].as_uri())
        page.evaluate("new Promise(requestAnimationFrame)")
        return page

    yield visit
    context.close()
    assert complaints == []
