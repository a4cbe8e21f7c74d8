"""What `compare` and `rank` report: the pages in a real browser, and the commands in them."""

import dataclasses
import json
import math
import shlex

import pytest

from scratch import Scratch, costs, strict_json
from torchpace import cases
from torchpace.compare import acceptance
from torchpace.records import Acceptance, Comparison
from torchpace.render.tables import Table
from torchpace.report import advice, builder, document, formats, html, markdown, terminal

HOSTILE = "<img src=x onerror=alert(1)>"
LIB = """
    OLD = {old}
    def slow(size): return {slow} * size
    def quick(): return {quick}
    def meant(): return {meant}
    def steady(): return {steady}
    def held(): return b"x" * ({held} << 20)
    def works(): assert {old}, "{hostile}"
    def has(name): return (name == "old") == {old}
"""
BASE = {"slow": 1, "quick": 200, "meant": 1, "steady": "1", "held": 1, "old": True}
HEAD = {"slow": 1.8, "quick": 1, "meant": 1.3, "steady": "1.0", "held": 40, "old": False}
SUITE = """
    import clock, lib
    timer, warmup_time, number, repeat = clock.read, 0, 1, 60
    def time_slow(device, mode, size): clock.spend(lib.slow(size) / 1000)
    time_slow.params = [["cpu"], [""], [2]]
    time_slow.param_names = ["device", "mode", "size"]
    def time_quick(): clock.spend(lib.quick() / 1000)
    def time_meant(): clock.spend(lib.meant() / 1000)
    def time_meant_too(): clock.spend(lib.steady() / 1000)
    def time_apart(): clock.spend(0.001)
    def peakmem_held(): lib.held()
    def track_works(): return lib.works() or 1
    def track_has(name): return 1 if lib.has(name) else float("nan")
    track_has.params = ["old", "new"]
"""
SLOW = 'suite.time_slow(cpu, mode="", size=2)'


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """One change with a case in every state."""
    project = Scratch.create(tmp_path_factory.mktemp("mixed") / "demo")
    files = {"lib.py": LIB.format(**BASE, hostile=HOSTILE), "benchmarks/suite.py": SUITE}
    project.base = project.commit("Base", files)
    message = f"Change\n\nPerf-Accept: time_meant$ -- {HOSTILE}"
    project.commit(message, {"lib.py": LIB.format(**HEAD, hostile=HOSTILE)})
    folder = project.path.parent
    files = (f"--{form}={folder / 'report'}.{form}" for form in ("html", "markdown", "json"))
    project.said = project.torchpace("compare", "HEAD^", "--floor=3%", *files, status=3).stdout
    project.page = (folder / "report.html").as_uri()
    project.markdown = (folder / "report.markdown").read_text(encoding="utf-8")
    project.data = strict_json((folder / "report.json").read_text(encoding="utf-8"))
    return project


def rows(page, section):
    """By case, the verdict."""
    found = page.locator(f'[data-section="{section}"] tr:has(.name)').evaluate_all(
        "rows => rows.map(row => [row.cells[1].textContent, row.cells[0].textContent])"
    )
    return dict(found)


def factor(words):
    number, word = words.split()[:2]
    return float(number.rstrip("×")), word.rstrip(",")


def top(page, selector):
    return page.locator(selector).first.bounding_box()["y"]


def visit(page, tmp_path, data):
    path = tmp_path / "page.html"
    path.write_text(formats.as_html(Comparison.model_validate(data)), encoding="utf-8")
    page.goto(path.as_uri())


def row(mixed, name, /, **changes):
    (found,) = (case for case in mixed.data["cases"] if case["name"] == f"suite.{name}")
    return {**found, **changes}


def test_every_state_has_its_place_and_its_words(mixed, page):
    page.goto(mixed.page)
    assert page.locator("h1").inner_text() == "Fails: 1 broken case, 2 regressions"
    failing = rows(page, "failing")
    assert list(failing) == ["suite.track_works", SLOW, "suite.peakmem_held"]
    assert failing["suite.track_works"] == "broken"
    assert factor(failing[SLOW]) == (pytest.approx(1.8, abs=0.02), "slower")
    assert factor(failing["suite.peakmem_held"])[1] == "larger"
    assert " MiB → " in page.locator("tr", has_text="peakmem_held").inner_text()
    assert HOSTILE in page.locator("[data-section=failing]").inner_text()
    faster = rows(page, "better")["suite.time_quick"]
    assert factor(faster) == (pytest.approx(200, abs=2), "faster")
    assert "× slower, accepted by " in rows(page, "accepted")["suite.time_meant"]
    assert f"accepted: {HOSTILE}" in page.locator("[data-section=accepted]").inner_text()
    assert rows(page, "one side") == {
        "suite.track_has(old)": "removed",
        "suite.track_has(new)": "added",
    }
    assert list(rows(page, "same")) == ["suite.time_meant_too"]
    assert list(rows(page, "screened")) == ["suite.time_apart"]
    for text in (page.locator("body").inner_text(), mixed.said, mixed.markdown):
        assert "1 same · 1 screened" in text
        assert text.index("torchpace explain") < text.index("Perf-Accept: ") < text.index(faster)
        assert text.index("AssertionError") < text.index("torchpace explain")


def test_a_great_gain_leaves_the_axis_to_the_regressions(mixed, page):
    page.goto(mixed.page)
    axis = page.locator(".intervals .axis").bounding_box()
    one = page.locator(".tick", has_text="1×").filter(has_not_text=".").bounding_box()
    slower = page.locator(".intervals svg.bad circle").first.bounding_box()
    assert slower["x"] - one["x"] > 0.2 * axis["width"]
    assert page.locator(".intervals svg.good .beyond").count() == 1
    assert min(float(tick[:-1]) for tick in page.locator(".tick").all_text_contents()) == 1


def test_a_phone_gets_the_verdict_first_and_labelled_cells(mixed, page):
    page.set_viewport_size({"width": 390, "height": 740})
    page.goto(mixed.page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    cells = page.locator("tr", has_text=SLOW).locator("td").all()
    tops = [cell.bounding_box()["y"] for cell in cells]
    assert tops == sorted(set(tops))
    assert tops[-1] < top(page, 'tr:has-text("time_slow") + .reasons')
    labels = [cell.evaluate("e => getComputedStyle(e, '::before').content") for cell in cells[2:]]
    assert labels == ['"95% interval: "', '"base → head: "']


@pytest.mark.slow
def test_each_suggested_command_does_what_the_report_says(mixed, page, tmp_path):
    def run(line, status=0):
        assert line in said
        return mixed.torchpace(*shlex.split(line)[1:], status=status).stdout

    page.goto(mixed.page)
    said = mixed.said
    again, explain, accept = page.locator(".command").all_inner_texts()
    assert run(again, 3).startswith("Fails: 1 broken case\n1 broken  ")
    explained = [run(line).partition("  ")[0] for line in explain.splitlines()]
    assert explained == [SLOW, "suite.peakmem_held"]

    # This name is the start of another.
    written = "--html", tmp_path / "short.html"
    said = mixed.torchpace("compare", "HEAD^", "-b", "meant$", "--budget=0", *written).stdout
    page.goto(written[1].as_uri())
    assert "inconclusive" not in page.text_content("dl") + page.inner_text("body") + said
    settle = page.locator("[data-section=undecided] .command").inner_text()
    settled = "Passes, with 1 accepted regression, 6 edited functions run by no chosen case"
    assert run(settle).startswith(f"{settled}\n1 slower  ")
    assert mixed.torchpace("explain", "suite.time_meant").stdout.startswith("suite.time_meant  ")

    waiting = row(mixed, "time_apart", verdict="inconclusive", pairs=[], ratio=None, base=None)
    cut = {**mixed.data, "cases": [waiting], "accept": [], "ended_by": "deadline"}
    visit(page, tmp_path, cut)
    said = page.locator(".command").inner_text()
    assert "\n1 screened  " in run(said)

    mixed.commit(f"Accept\n\n{accept}")
    done = mixed.torchpace("compare", mixed.base, "-b", SLOW, "-b", "held").stdout
    assert done.startswith("Passes, with 2 accepted regressions")


def test_a_pass_has_no_step_and_one_cut_short_says_so_first(mixed, page, tmp_path):
    fine = [row(mixed, "time_meant_too"), row(mixed, "time_apart")]
    passing = {**mixed.data, "verdict": "same", "cases": fine, "accept": [], "edits": []}
    visit(page, tmp_path, passing)
    assert page.locator("h1").inner_text() == "Passes: no regression"
    assert page.locator(".command, .bad, .notice").count() == 0
    untimed = [row(mixed, "time_apart", basis="identical", pairs=[], ratio=1)]
    visit(page, tmp_path, {**passing, "cases": untimed, "notes": ["A change is not measured."]})
    assert page.locator("h1").inner_text() == "Passes: nothing changed in what was compared"
    assert rows(page, "identical") == {"suite.time_apart": "identical"}

    fine.append(row(mixed, "time_quick", verdict="inconclusive", pairs=[], ratio=None, base=None))
    for how, headline in {"deadline": "No verdict:", "interrupt": "Interrupted, with"}.items():
        visit(page, tmp_path, {**passing, "ended_by": how})
        assert page.locator("h1").inner_text() == f"{headline} 1 case not reached"
        notice = page.locator("header .notice").inner_text()
        assert how in notice
        assert notice.endswith("not judged: suite.time_quick.")
        assert rows(page, "not reached") == {"suite.time_quick": "not reached"}
        assert "It leaves out 1 not timed" in page.inner_text("header")


def test_tests_are_shown_by_function_and_sent_to_explain(mixed, page, tmp_path):
    work = {"case": "test_a.test_f", "function": "f", "counter": "operators", "place": "lib.py:3"}
    left_out = {"test_a.test_x": HOSTILE, "test_a.test_y": "skipped", "test_a.test_z": "skipped"}
    data = mixed.data | {
        "verdict": "slower",
        "cases": [row(mixed, "time_slow", of_test=True, name="test_a.test_f", params={})],
        "work": [{**work, "base": 2, "head": 9, "tests": 4}],
        "tests": {"total": 9, "usable": 6, "reached": 4, "counted": 4, "left_out": left_out},
        "fail_on": ["work"],
        "edits": [],
    }
    visit(page, tmp_path, data)
    assert rows(page, "work") == {"f, seen in 4 tests, such as test_a.test_f": "more work, fails"}
    assert "2 → 9 operators at lib.py:3" in page.locator("[data-section=work]").inner_text()
    assert "The change reaches 4 of 9 tests" in page.inner_text("header")
    reasons = page.locator('[data-section="left out"] summary')
    assert reasons.all_inner_texts() == ["2 tests skipped", f"1 test {HOSTILE}"]
    reasons.first.click()
    assert page.locator("li:visible").all_inner_texts() == ["test_a.test_y", "test_a.test_z"]
    explain, accept = advice.for_failures(Comparison.model_validate(data)).suggestions
    assert explain.to_paste.startswith("torchpace explain test_a.test_f ")
    assert accept.to_paste == "Perf-Accept: ^test_a\\.test_f$\nPerf-Accept: ^f$"


def test_two_thousand_cases_make_a_short_page_and_a_comment_that_fits(mixed, page, tmp_path):
    kinds = ["time_slow"] * 300 + ["time_quick"] * 100 + ["time_meant_too", "time_apart"] * 800
    kinds = [row(mixed, name, params={"size": n}, flame=[]) for n, name in enumerate(kinds)]
    data = {**mixed.data, "verdict": "slower", "cases": kinds, "accept": []}
    visit(page, tmp_path, data)
    assert "300 slower · 100 faster · 800 same · 800 screened" in page.inner_text("header")
    assert page.locator(".name").count() == 2000
    assert page.evaluate("document.documentElement.scrollHeight") < 6000
    assert "the first 40 of 1,200" in page.locator("[data-section=chart]").inner_text()
    page.get_by_text("280 more").click()
    assert page.locator("[data-section=failing] .name").last.is_visible()
    comment = formats.as_markdown(Comparison.model_validate(data))
    assert len(comment.encode()) <= markdown.SIZE_LIMIT
    assert "Perf-Accept: ^suite\\.time_slow(\\(|$)" in comment


def test_a_comment_has_as_much_changed_work_as_the_terminal(mixed, capsys):
    counts = {"function": "f", "counter": "operators", "place": "lib.py:3", "base": 2, "head": 9}
    work = [{**counts, "case": f"case{number}"} for number in range(25)]
    data = {**mixed.data, "cases": [row(mixed, "time_slow")], "work": work, "fail_on": ["work"]}
    comparison = Comparison.model_validate(data)
    formats.show(comparison)
    for text in (capsys.readouterr().out, formats.as_markdown(comparison)):
        assert text.count("2 → 9 operators") == 20
        assert text.rindex("2 → 9 operators") < text.index("5 more ") < text.index("Perf-Accept: ")
    formats.show(comparison, everything=True)
    assert capsys.readouterr().out.count("2 → 9 operators") == 25


def test_every_writer_lays_out_what_is_added_to_the_document(mixed, page, capsys):
    report = builder.build(Comparison.model_validate(mixed.data))
    added = (
        document.Notes(name="new", title="Second", lines=(document.Line("Third"),)),
        Table("Fourth", ["Fifth"], [["Sixth"]]),
    )
    report = dataclasses.replace(
        report, summary=(document.Line("First"),), sections=(*added, *report.sections)
    )
    terminal.show(report)
    page.set_content(html.write(report))
    for text in (capsys.readouterr().out, markdown.write(report), page.inner_text("body")):
        words = "First", "Second", "Third", "Fourth", "Fifth", "Sixth", "AssertionError"
        assert sorted(words, key=text.index) == list(words)


def test_the_geometric_mean_says_what_it_covers_and_survives_shards(mixed, tmp_path):
    mean = mixed.data["geometric_mean"]
    assert mean.pop("ratio") == pytest.approx((1.8 * 1.3 / 200) ** (1 / 5), rel=0.01)
    covered = {"cases": 5, "screened": 1, "identical": 0, "inconclusive": 0, "left_out": 0}
    assert mean == {**covered, "whole_suite": True}
    for text in (mixed.said, mixed.markdown):
        assert "Geometric mean of the suite's 5 timed cases: 2.4" in text
        assert "× faster. Among them: 1 only screened." in text

    halves = mixed.data["cases"][::2], mixed.data["cases"][1::2]
    shards = [tmp_path / "1.json", tmp_path / "2.json"]
    for number, (path, half) in enumerate(zip(shards, halves, strict=True), 1):
        part = Comparison.model_validate({**mixed.data, "cases": half, "shard": f"{number}/2"})
        assert not part.geometric_mean.whole_suite
        path.write_text(part.to_json(), encoding="utf-8")
    mixed.torchpace("merge", *shards, "--json", tmp_path / "all.json", status=3)
    text = (tmp_path / "all.json").read_text(encoding="utf-8")
    assert text.count('"geometric_mean"') == 1
    logs = [math.log(case["ratio"]) for case in mixed.data["cases"] if case["metric"] == "time"]
    assert json.loads(text)["geometric_mean"] == {
        **mean,
        "ratio": pytest.approx(math.exp(sum(logs) / 5)),
    }


def test_a_parameters_name_is_shown_but_widens_no_pattern():
    axes = {"device": "'cpu'", "dtype": "'float32'", "mode": "''", "size": "128", "param5": "3"}
    benchmark = {"name": "a.time_b", "param_names": list(axes)}
    case = cases.Case("a.time_b", tuple(axes.values()), benchmark)
    assert case.label == "a.time_b(cpu, float32, , 128, 3)"
    assert case.shown == 'a.time_b(cpu, float32, mode="", size=128, 3)'
    assert cases.shown("f", {"on": "cpu", "to": "cpu"}) == "f(on=cpu, to=cpu)"
    finding = *case.names, *map(cases.exactly, case.names), "size=128", "float32, , 128"
    for pattern in (*finding, "size", "mode", "(?=size)", "^(?!.*, 128)", "size=64"):
        found = cases.matches(case, [pattern])
        accepted = acceptance.covering([Acceptance(pattern=pattern)], *case.names)
        assert found == bool(accepted) == (pattern in finding), pattern


def test_a_change_that_is_not_measured_is_named_in_the_report(project, tmp_path):
    project.commit("Pin", {"requirements.txt": "six==1.16.0"})
    project.write({"requirements.txt": "six==1.17.0"})
    data, _ = project.compare("-b", "'a'", "--markdown", tmp_path / "comment.md")
    (note,) = data["notes"]
    assert note.startswith("The sides differ in requirements.txt, but ")
    comment = (tmp_path / "comment.md").read_text(encoding="utf-8")
    assert note in comment


@pytest.mark.parametrize(("flags", "standing"), [((), "tie"), (("--budget=0",), "undecided")])
def test_a_ranking_with_no_winner_names_none(project, page, tmp_path, flags, standing):
    project.write(costs(b=1.01))
    project.torchpace("rank", *flags, "--html", tmp_path / "rank.html")
    page.goto((tmp_path / "rank.html").as_uri())
    assert standing in page.locator("h1").inner_text().lower()
    assert "fastest" not in page.locator("h1").inner_text()
    found = page.locator("table").first.locator("tr:has(td)").all_inner_texts()
    assert [standing in words for words in found] == [True, True]
    assert page.locator("[data-plot] g[font-weight='700']").count() == 2 * (standing == "tie")
