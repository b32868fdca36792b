"""The page of `tile-run --html`, used with a mouse, a keyboard and two fingers."""

import re
from itertools import combinations

import pytest
from playwright.sync_api import expect

from support.reports import LATE_LINE, LATE_RANK
from support.timelines import EXP, EXP_CYCLES, LOAD, LOAD_CYCLES, LOAD_LATENCY, PICKUP
from tilec.tile_dialect.chips import CHIP_2201

LAUNCH = CHIP_2201.launch_us * CHIP_2201.mhz


def facts(page):
    """The card of what is selected."""
    names, values = (page.locator(f"#details {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return {"title": page.inner_text("#details h2"), **dict(zip(names, values))}


def cycles(text):
    return int(text.split()[0].replace(",", ""))


def chosen_line(page):
    return int(page.inner_text(".row.chosen .line"))


def boxes(page, selector):
    script = "items => items.map(item => item.getBoundingClientRect().toJSON())"
    return page.eval_on_selector_all(selector, script)


def middle(page, selector):
    page.locator(selector).scroll_into_view_if_needed()
    (box,) = boxes(page, selector)
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def tab_to(page, selector):
    """Tabs on until the focus is on such an element, which must show it and be in view."""
    for _ in range(40):
        press(page, "Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            expect(page.locator(":focus")).to_have_css("outline-style", "solid")
            expect(page.locator(":focus")).to_be_in_viewport()
            return
    pytest.fail(f"Tab does not reach {selector}")


def pinch(page, x, y, spreads):
    """Moves two fingers, at these distances on either side of a point."""
    session = page.context.new_cdp_session(page)
    for step, spread in enumerate(spreads):
        fingers = [{"x": x - spread, "y": y, "id": 0}, {"x": x + spread, "y": y, "id": 1}]
        kind = "touchMove" if step else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def time_in_view(page):
    return page.evaluate("timeline.axis.to - timeline.axis.from")


def test_a_wait_names_the_last_signal_and_leads_there(visit):
    page = visit("late signal")
    signal = f"rank {LATE_RANK}, in.mlir:{LATE_LINE}"
    assert page.locator("#waits td:nth-child(3)").all_inner_texts() == [signal] * 4
    page.locator("#waits tbody tr", has=page.get_by_text("rank 1", exact=True)).click()
    assert (facts(page)["on"], facts(page)["last signal from"]) == ("rank 1 AICPU", signal)
    page.get_by_role("button", name=f"Go to the signal of {signal}").click()
    assert facts(page)["on"].startswith(f"rank {LATE_RANK} AIV")
    assert chosen_line(page) == LATE_LINE
    expect(page.get_by_role("button", name=facts(page)["on"], expanded=True)).to_be_in_viewport()

    # Below a rank's cores are its waits, and Enter follows the link.
    for _ in range(20):
        if "AICPU" not in facts(page)["on"]:
            press(page, "ArrowDown")
    assert facts(page)["on"] == f"rank {LATE_RANK} AICPU"
    assert chosen_line(page) != LATE_LINE
    press(page, "Enter")
    assert chosen_line(page) == LATE_LINE


def test_the_keyboard_reaches_everything(visit):
    page = visit("two tasks")
    tab_to(page, "#timeline-head")
    press(page, "ArrowRight", "ArrowRight")
    assert facts(page)["title"] == "task pickup"

    tab_to(page, "#timeline-names button")
    tab_to(page, "#timeline-body")
    press(page, "ArrowDown")
    assert (facts(page)["title"], facts(page)["on"]) == ("leaf", "AIV 0")
    press(page, "ArrowDown", "ArrowDown")
    assert facts(page)["title"] == "exp"
    press(page, "Space")
    assert time_in_view(page) == pytest.approx(1.1 * EXP_CYCLES, abs=1)
    press(page, "ArrowDown", "ArrowDown")
    assert facts(page)["on"] == "AIV 1"

    for table in ("#path-sites", "#stall-waits"):
        tab_to(page, f"{table} tbody tr")
        press(page, "ArrowDown", "Enter")
        assert facts(page)["title"] in page.inner_text(f"{table} tbody tr:nth-child(2)")
    for selector in (".point", "#leaf-table tbody tr"):
        tab_to(page, selector)
        press(page, "Escape", "Enter")
        assert (facts(page)["title"], facts(page)["tasks"]) == ("leaf", "2")

    tab_to(page, "#graph-chart .box")
    press(page, "End", "Enter")
    assert facts(page)["on"] == "AIV 1"

    tab_to(page, "#source .row")
    press(page, "ArrowDown", "Home", "Enter")
    assert page.inner_text(".row.chosen code").startswith(LOAD)


def test_a_table_sorts_by_any_column(visit):
    page = visit("moe")

    def column(number):
        return page.locator(f"#leaf-table td:nth-child({number})").all_text_contents()

    names, counts = column(1), sorted(map(int, column(2)))
    page.click("#leaf-table th:nth-child(2)")
    assert list(map(int, column(2))) == counts[::-1]
    press(page, "Enter")
    assert list(map(int, column(2))) == counts
    press(page, "ArrowLeft", "Enter")
    assert column(1) == sorted(names, key=lambda name: int(re.search(r"\d+$", name)[0]))
    assert page.locator("#leaf-table [aria-sort]").all_inner_texts() == ["Leaf"]
    press(page, "Tab", "ArrowDown", "Enter")
    assert facts(page)["title"] == column(1)[1]


@pytest.mark.parametrize("name", ["swiglu", "kv_cache_update", "moe", "race", "too long"])
def test_everything_fits_at_any_width(visit, name):
    page = visit(name)
    too_wide = """() => [...document.querySelectorAll("html, section, .table, aside, header")]
        .filter(item => item.scrollWidth > item.clientWidth)
        .map(item => item.closest("[id]")?.id ?? item.tagName)"""
    for width in (360, 600, 768, 901, 1280, 1400, 1920):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate(too_wide) == [], width


def test_a_click_on_a_name_opens_that_core_and_no_other(visit):
    page = visit("swiglu")

    def open_cores():
        return set(page.locator("#timeline-names [aria-expanded=true]").all_inner_texts())

    at_first = open_cores()
    closed = "#timeline-names [aria-expanded=false]:visible"
    for number, share in enumerate((0.1, 0.5, 0.9), 1):
        name, box = page.locator(closed).nth(number).inner_text(), boxes(page, closed)[number]
        for expected in (at_first | {name}, at_first):
            page.mouse.click(box["x"] + 30, box["y"] + share * box["height"])
            assert open_cores() == expected

    assert page.locator("#timeline-names button:not(:visible)").count() > 0
    page.get_by_label("Name every core").check()
    assert page.locator("#timeline-names button:not(:visible)").count() == 0


def test_a_pinch_zooms_the_timeline_and_not_the_page(visit):
    page = visit("two tasks")
    whole = time_in_view(page)
    pinch(page, *middle(page, "#timeline-body"), (40, 80, 120, 160))
    assert time_in_view(page) == pytest.approx(whole / 4, rel=0.01)
    pinch(page, *middle(page, "#timeline-head"), (160, 120, 80))
    assert time_in_view(page) == pytest.approx(whole / 2, rel=0.01)
    assert page.evaluate("visualViewport.scale") == 1
    assert page.locator("#details .card").count() == 0


def test_the_mouse_picks_pans_and_zooms(visit):
    page = visit("two tasks")
    x, y = middle(page, "#timeline-names button:first-child")
    page.mouse.dblclick(x + 600, y)
    assert facts(page)["on"] == "AIV 0"
    task = time_in_view(page)
    page.keyboard.down("Shift")
    page.mouse.down()
    page.mouse.move(x + 400, y, steps=2)
    page.mouse.up()
    page.keyboard.up("Shift")
    assert time_in_view(page) < task / 3
    held = page.evaluate("timeline.axis.time(400)")
    page.mouse.down()
    page.mouse.move(x + 300, y, steps=2)
    page.mouse.up()
    assert page.evaluate("timeline.axis.time(300)") == pytest.approx(held)


def test_racing_lines_stay_marked(visit):
    page = visit("race")
    page.click("#faults button")
    press(page, "Escape")
    marked = page.locator(".row", has=page.get_by_text("race", exact=True))
    assert [text.split(" : ")[0] for text in marked.locator("code").all_inner_texts()] == [
        LOAD,
        EXP,
    ]


def test_a_buffer_says_when_it_starts_and_ends(visit):
    page = visit("two tasks")
    (box,) = boxes(page, "#buffer-chart")
    page.click("#buffer-chart", position={"x": 200, "y": box["height"] - 40})
    start = LAUNCH + PICKUP + 1
    assert facts(page)["title"] == "%t"
    assert cycles(facts(page)["starts at"]) == start
    end = start + LOAD_CYCLES + LOAD_LATENCY + 2 + EXP_CYCLES
    assert cycles(facts(page)["ends at"]) == round(end)


@pytest.mark.parametrize("name", ["swiglu", "moe"])
def test_roofline_points_have_labels_that_do_not_collide(visit, name):
    page = visit(name)
    labels = page.locator(".mark text:visible")
    expect(labels).to_have_count(page.locator(".point").count())
    assert labels.count() > 1
    assert all(text.startswith(f"{name}_") for text in labels.all_text_contents())
    for a, b in combinations(boxes(page, ".mark text"), 2):
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert min(across, down) < 1


def test_a_wide_task_graph_zooms(visit):
    page = visit("long chain")

    def width():
        return boxes(page, "#graph-chart")[0]["width"]

    room = boxes(page, "#graph-scroll")[0]["width"]
    assert width() > 4 * room
    page.locator("#graph").get_by_role("button", name="Fit").click()
    assert width() == pytest.approx(room, abs=1)
    page.locator("#graph").get_by_role("button", name="Zoom in").click()
    assert width() == pytest.approx(2 * room, abs=2)
    x, y = middle(page, "#graph-scroll")
    pinch(page, x, y, (50, 75, 100))
    assert width() == pytest.approx(4 * room, abs=4)

    left = boxes(page, "#graph-chart")[0]["left"]
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 100, y, steps=2)
    page.mouse.up()
    assert boxes(page, "#graph-chart")[0]["left"] == pytest.approx(left + 100, abs=1)
    press(page, "s")
    assert width() < 3 * room


@pytest.mark.parametrize("name", ["swiglu", "moe"])
def test_shares_are_those_of_the_terminal(visit, report, name):
    page, summary = visit(name), report(name)[1]
    memories = re.findall(r"(\w+) +(\d+%) .*?([\d.]+ \w*B of [\d.]+ \w*B)", summary)
    used = [f"{space} {share} used, {detail}" for space, share, detail in memories]
    shown = page.locator("#on-chip span").all_inner_texts()
    assert used
    assert sorted(text.replace("<1%", "0%") for text in shown) == sorted(used)

    busy = dict(re.findall(r"(AI[CV] \w\w+|AIC M|AIV V) +(\d+%)", summary))
    cells = page.locator(".pipe-states > span").all_inner_texts()
    shown = dict(zip(cells[::2], (text.replace("<1%", "0%") for text in cells[1::2])))
    assert busy
    assert {pipe: shown[pipe] for pipe in busy} == {x: f"{busy[x]} busy" for x in busy}


def op_column(page, name):
    number = page.locator("#ops th").all_text_contents().index(name) + 1
    return page.locator(f"#ops td:nth-child({number})").all_text_contents()


def test_ops_group_and_open_from_the_keyboard(visit):
    page = visit("layers")
    assert sorted(zip(op_column(page, "Op"), op_column(page, "Scope"))) == [
        ("3 \N{MULTIPLICATION SIGN} aten.exp + aten.sqrt", "model.layers.*.act"),
        ("3 \N{MULTIPLICATION SIGN} aten.linear", "model.layers.*.mlp"),
    ]
    total = page.evaluate("report.cycles") - LAUNCH
    tab_to(page, "#op-grouping input")
    for count in (3, 2, 6, 2):  # by layer, by op, by nothing, and as at first
        press(page, "ArrowRight")
        assert len(column := op_column(page, "Cycles")) == count
        assert sum(map(cycles, column)) == total

    press(page, "ArrowRight")
    page.locator("#ops").get_by_role("button", name="Order").press("Enter")
    press(page, "Tab", "ArrowDown", "Enter")
    scopes = [f"model.layers.{end}" for end in ("0", "1", "1.mlp", "1.act", "2")]
    assert op_column(page, "Scope") == scopes
    press(page, "ArrowDown", "ArrowDown", "Enter")
    assert (facts(page)["title"], facts(page)["fused with"]) == ("aten.exp", "aten.sqrt")
    assert chosen_line(page) == 8
    page.locator("#ops").get_by_role("button", name="Order").press("Enter")
    assert op_column(page, "Scope") == [scopes[n] for n in (4, 1, 3, 2, 0)]
    page.locator("#ops [aria-expanded=true]").press("Enter")
    assert len(op_column(page, "Scope")) == 3


def test_an_op_leads_to_its_own_line_and_tasks(visit):
    page = visit("four matmuls")
    for heat in ("ops", "path"):
        texts = page.locator(f".placed .heat.{heat}").all_text_contents()
        shares = [int(text[:-1]) for text in texts if text]
        assert len(shares) == 4
        assert max(shares) - min(shares) <= 2
    page.locator("#ops tbody tr", has_text="in.mlir:5").click()
    assert chosen_line(page) == 5
    page.get_by_role("button", name="Zoom the timeline to its first task").click()
    assert (facts(page)["op"], facts(page)["source"]) == ("tile.a_mul_b", "in.mlir:5")
    press(page, "ArrowDown", "End")
    assert (facts(page)["title"], facts(page)["source"]) == ("copy_in", "in.mlir:6")


def test_a_run_too_long_to_record_keeps_its_ops_and_source(visit):
    recorded = op_column(visit("layers"), "Cycles")
    page = visit("too long")
    assert op_column(page, "Cycles") == recorded
    shown = page.locator("main h2:visible").all_inner_texts()
    assert shown == ["Left out to keep this page small", "Ops", "Pipes and memories"]
    assert page.locator("nav a").all_inner_texts() == ["Ops", "Source"]
    page.locator("#ops tbody tr", has_text="aten.linear").click()
    assert chosen_line(page) == 7
    assert page.locator(".row code").all_text_contents() == ["aten.linear", "aten.exp", "aten.sqrt"]
    page.locator(".row.placed").last.click()
    assert facts(page)["fused into"] == "aten.exp at model.py:8"


def test_the_verdict_is_that_of_the_terminal(visit, report):
    page, summary = visit("self-check"), report("self-check")[1]
    assert "match the reference" not in page.inner_text("main")
    assert "values match the same instructions" in page.inner_text("#figures")
    said = summary[summary.index("values") : summary.index("hazards")]
    assert page.inner_text("#findings").split() == said.split()


def test_names_stay_text(visit):
    page = visit("markup")
    page.click("#leaf-table tbody tr")
    assert facts(page)["title"] == "<img src=x onerror=alert(1)>"
    assert page.locator("img").count() == 0


def test_a_run_with_no_tasks(visit):
    page = visit("no tasks")
    for canvas in ("#timeline-head", "#timeline-body", "#buffer-chart"):
        tab_to(page, canvas)
        press(page, "ArrowDown", "Enter", "w")
    expect(page.get_by_text("No leaf both computes and moves bytes.")).to_be_visible()
