"""The site, in a real browser with the network blocked."""

import functools
import http.server
import json
import re
import shutil
import threading

import pytest
from playwright.sync_api import expect

import torchpace
from fabricated import commit_many, confirm, counter, measure, stored, timed
from scratch import SUITE, Scratch, costs, run
from torchpace.store.store import Store

HOSTILE = "<img src=x onerror=alert(1)></script>"
EXTRAS = f"""
    def track_fails():
        return lib.COST["a"] < 0.00105 or 1 / 0
    def track_named(name):
        "{HOSTILE}"
        return 1
    track_named.params = [{HOSTILE!r}]
    def time_gpu(): pass
    def no_gpu(): raise NotImplementedError("no GPU")
    time_gpu.setup = no_gpu
"""


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Six commits. The third is carried over.

    The fourth makes one case 10% slower and another fail; then the anchor moves.
    """
    project = Scratch.create(
        tmp_path_factory.mktemp("site") / "demo", show_commit_url="https://example.invalid/c/"
    )
    project.write(
        {"benchmarks/suite.py": SUITE + EXTRAS, "benchmarks/old.py": "def track_gone(): return 3"}
    )
    project.commit("Two", costs(b=1.001))
    project.commit("Three", {"README": "The same code"})
    project.torchpace("run", "ALL", "--anchor", "auto")
    (project.path / "benchmarks/old.py").unlink()
    project.culprit = project.commit(HOSTILE, costs(a=1.1))
    project.torchpace("run", "--anchor", "auto", status=3)
    project.commit("Five", costs(a=1.1, b=1.001))
    project.commit("Six", costs(a=1.1, b=1.002))
    project.torchpace("run", "NEW", "--anchor", "HEAD^", status=3)
    project.torchpace("publish")
    return project


@pytest.fixture(scope="module")
def address(history):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=history.path.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/demo/html/"
        server.shutdown()


def test_the_front_page_places_the_step_and_tells_standings_apart(history, address, page):
    page.goto(address)
    (change,) = page.locator("[data-state=open]").all()
    for words in ("1.10× slower", "time_it(a)", HOSTILE, "paired"):
        assert words in change.inner_text()
    assert change.locator(f"a[href='https://example.invalid/c/{history.culprit}']").count() == 1
    failing = page.locator("[data-standing=failing]").inner_text()
    assert all(
        words in failing for words in ("track_fails", "ZeroDivisionError", history.culprit[:8])
    )
    assert "track_gone" in page.locator("[data-standing=stale]").inner_text()
    assert "no GPU" in page.locator("[data-standing=skipped]").inner_text()
    page.get_by_label("Find a case").fill("gpu")
    assert page.locator(".cases li:visible").all_inner_texts() == ["suite.time_gpu skipped"]
    assert page.request.get(address + page.get_by_text("asv's pages").get_attribute("href")).ok


def test_a_case_has_a_continuous_anchored_line_at_a_link_that_can_be_shared(history, address, page):
    page.goto(address)
    page.locator(".cases").get_by_text("time_it(a)").click()
    line = []
    for _ in range(6):
        page.locator("[data-chart=anchored] svg").press("ArrowRight")
        line.append(float(page.locator("[data-chart=anchored] .readout b").inner_text()[:-1]))
    assert line == pytest.approx([1, 1, 1, 1.1, 1.1, 1.1], abs=0.015)
    expect(page.locator("[data-chart=raw] .point")).to_have_count(6)
    first = history.git("rev-list", "--max-parents=0", "HEAD")[:8]
    assert f"1× is the time at {first}" in page.locator("[data-meaning]").inner_text()
    assert "1 point carried over" in page.locator("[data-carried]").inner_text()
    page.goto(f"{page.url.partition('#')[0]}#{history.culprit[:8]}")
    expect(page.locator(".readout").first).to_contain_text(HOSTILE)


def test_every_page_fits_a_phone_in_dark_mode_and_keeps_text_as_text(history, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    paths = [path for path in (history.path / "html").rglob("*.html") if path.parent.name != "asv"]
    assert len(paths) >= 8
    for path in paths:
        page.goto(path.as_uri())
        expect(page.locator(".chart:visible:not(:has(svg)), #summary:empty")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(16, 20, 25)"
        assert page.locator("img:not([src*=badge])").count() == 0


def test_asvs_own_pages_are_given_no_markup(history):
    data = {path: path.read_text() for path in (history.path / "html/asv").rglob("*.json")}
    assert "onerror" in data[history.path / "html/asv/index.json"]
    assert [path for path, text in data.items() if "<" in text] == []


def test_a_shallow_clone_is_named_with_the_remedy(history, tmp_path):
    run(["git", "clone", "--depth=1", history.path.as_uri(), "clone"], tmp_path)
    clone = Scratch(tmp_path / "clone")
    shutil.copytree(history.results, clone.results)
    assert "git fetch --unshallow" in clone.torchpace("publish", status=2).stderr


WHY = f"aten::copy_ is called twice, from {HOSTILE}"
EXCUSE = f"It checks its input, {HOSTILE}"
VARIANTS = {"eager": 1.0, "script": 0.88, "tuned": 0.5}


def truth(case, number):
    seconds = 0.004 * VARIANTS.get(case.params.get("variant"), 1)
    ratios = {
        "knn.Search.time_it('tuned')": 1.2 if number >= 100 else 1,
        "text.Text.time_0": 1.1 if number >= 90 else 1,
        "text.Text.time_1": 1.3 if 20 <= number < 40 else 1,
        "text.Text.time_2": None if number >= 115 else 1,
    }
    ratio = ratios.get(case.key, 1)
    return ratio and seconds * ratio


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """120 anchored commits on one machine. Another measured every fifth of the first 60."""
    project = Scratch.create(
        tmp_path_factory.mktemp("long") / "demo", show_commit_url="https://example.invalid/commit/"
    )
    messages = [f"Commit {number}" for number in range(120)]
    messages[90] += "\n\nPerf-Accept: time_0 -- " + EXCUSE
    messages[95] += "\n\nPerf-Accept: resize, bounds checks are worth it"
    project.commits = commits = commit_many(project, messages)
    project.git("tag", "v1", commits[10])
    project.git("tag", "v2", commits[80])
    suite = [
        timed("knn.Search.time_it", *VARIANTS),
        *(timed(f"text.Text.time_{n}") for n in range(9)),
    ]
    measure(project, commits, suite, truth)
    measure(
        project, commits[:60:5], suite, lambda case, n: truth(case, 5 * n), "attic", False, 0.01
    )
    confirm(project, "knn.Search.time_it('tuned')", commits[99], commits[100], 1.2, [WHY])
    torchpace.Project(project.path).publish(asv_pages="never")
    project.page = lambda pattern: next(project.path.glob(f"html/{pattern}")).as_uri()
    return project


def test_the_site_leads_with_the_regressions_that_the_command_lists(long, page):
    page.goto(long.page("index.html"))
    listed = torchpace.Project(long.path).regressions().regressions
    assert [one.state for one in listed] == ["open", "accepted", "recovered"]
    cards = page.locator("[data-state]").all()
    assert [(card.get_attribute("id"), card.get_attribute("data-state")) for card in cards] == [
        (f"regression-{one.id}", one.state) for one in listed
    ]
    assert WHY in cards[0].inner_text()
    expect(page.locator("#summary")).to_contain_text("1 failing · 1 slower · 1 slower, accepted")
    assert page.locator("#since").inner_text() == "Since v2"
    assert WHY in page.locator("[data-kind=worse]").inner_text()
    assert page.get_by_alt_text("performance: 1 open regression").evaluate("i => i.naturalWidth")
    cards[1].get_by_text("time_0").click()
    expect(page.locator("[data-chart=anchored] .rule.step")).to_contain_text("slower, accepted")
    assert page.locator("[data-chosen]").first.get_attribute("data-chosen") == listed[1].id


def test_an_acceptance_shows_its_reason_and_its_commit(long, page):
    page.goto(long.page("index.html"))
    expect(page.locator("[data-kind=accepted]")).to_contain_text(EXCUSE)
    page.get_by_role("link", name="Regressions", exact=True).click()
    card = page.locator("[data-state=accepted]")
    expect(card.locator("[data-reason]")).to_contain_text(EXCUSE)
    link = f"https://example.invalid/commit/{long.commits[90]}"
    expect(card.locator(".state a")).to_have_attribute("href", link)
    expect(page.locator(".notice")).to_contain_text("matches no case: resize, bounds checks")


def test_the_whole_suite_has_one_line_that_a_lost_case_does_not_move(long, page):
    page.goto(long.page("index.html"))
    expect(page.locator("[data-mean]")).to_contain_text(re.compile(r"1\.0[23]× slower"))
    page.locator("[data-mean] a").click()
    page.locator(".chart svg").press("End")
    level = float(page.locator(".readout b").inner_text()[:-1])
    assert level == pytest.approx((1.2 * 1.1) ** (1 / 12), abs=0.006)


def test_a_failing_case_says_why_and_marks_its_points(long, page):
    page.goto(long.page("index.html"))
    page.locator("[data-standing=failing]").get_by_text("time_2").click()
    assert f"since {long.commits[115][:8]}: ValueError" in page.locator(".notice").inner_text()
    expect(page.locator("[data-chart=raw] .failed")).to_have_count(5)


def shown(page):
    """Each chart's span, axis and chosen point."""
    expect(page.locator(".chart svg")).to_have_count(2)
    return [
        chart.locator("[data-extent], .axis text, .readout code").all_text_contents()
        + [one.get_attribute("data-chosen") for one in chart.locator("[data-chosen]").all()]
        for chart in page.locator(".chart").all()
    ]


def test_a_zoom_and_its_point_are_in_the_address(long, page):
    page.goto(long.page("box*/*tuned*.html"))
    whole, box = shown(page), page.locator("[data-chart=anchored] svg").bounding_box()
    page.mouse.move(box["x"] + 0.76 * box["width"], box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.92 * box["width"], box["y"] + 100)
    page.mouse.up()
    page.mouse.click(box["x"] + 0.5 * box["width"], box["y"] + 100)
    page.mouse.move(0, 0)
    zoomed, url = shown(page), page.url
    anchored, raw = zoomed
    assert anchored == raw
    assert re.fullmatch(r"2\d of 120 commits", raw[0])
    assert len([text for text in raw if text.startswith("2024-")]) >= 4
    assert f"at={raw[-1]}" in url
    page.goto("about:blank")
    page.goto(url)
    assert shown(page) == zoomed
    page.get_by_label("Show all").first.click()
    assert page.url.partition("#")[2] == f"at={raw[-1]}"
    assert shown(page)[0][: len(whole[0])] == whole[0]


def test_a_phone_zooms_and_labels_stay_whole(long, page):
    page.set_viewport_size({"width": 390, "height": 740})
    page.goto(long.page("box*/*tuned*.html") + f"#at={long.commits[100][:8]}")
    page.get_by_label("Zoom in").first.click()
    assert shown(page)[1][0] == "60 of 120 commits"
    box = page.locator(".chart svg").first.bounding_box()
    touch = page.context.new_cdp_session(page)
    for kind, x in (("Start", 150), ("Move", 200), ("Move", 265), ("End", None)):
        points = [{"x": x, "y": box["y"] + 100}] if x else []
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    expect(page.locator("[data-extent]").first).to_have_text(re.compile(r"^2\d of"))
    page.goto(
        page.url.partition("#")[0] + f"#from={long.commits[80][:8]}&to={long.commits[100][:8]}"
    )
    expect(page.locator(".rule.step")).to_contain_text("× slower")
    boxes = page.locator(".chart text").evaluate_all(
        "all => all.map(one => one.getBBox()).map(b => [b.x, b.x + b.width])"
    )
    assert all(start >= 0 and end <= box["width"] for start, end in boxes)


def test_the_current_machine_comes_first_and_a_sparse_one_blames_a_range(long, page):
    page.goto(long.page("box*/text.Text.time-1-*.html"))
    current, old = page.locator("[data-switch] a").all()
    assert ("box" in current.inner_text(), current.get_attribute("aria-current")) == (True, "page")
    old.click()
    better = page.locator(".changes tbody tr").first
    assert re.search(r"Somewhere in these 5 commits, after \w+ \(2023-12-19\)", better.inner_text())
    wanted = f"https://example.invalid/compare/{long.commits[35]}...{long.commits[40]}"
    assert better.get_by_text("these 5 commits").get_attribute("href") == wanted


def test_a_search_has_an_address(long, page):
    page.goto(long.page("index.html"))
    assert page.locator(".cases li:visible").count() == 12
    page.get_by_label("Find a case").fill("KNN scr")
    page.reload()
    assert page.locator(".cases li:visible").all_inner_texts() == [
        "knn.Search.time_it(script) ranking"
    ]
    page.get_by_role("link", name="ranking").click()
    expect(page.locator("details:target [data-order]")).to_be_in_viewport()


def test_any_two_commits_or_releases_are_compared(long, page):
    def compare(base, head):
        page.get_by_label("Base").fill(base)
        page.get_by_label("Head").fill(head)
        page.get_by_role("button").click()
        return expect(page.locator("main"))

    page.goto(long.page("box*/compare.html"))
    compare("v1", "v2").to_contain_text("No case is shown to have changed")
    compare(long.commits[110], "v1").to_contain_text("1 slower · 1 slower, accepted")
    expect(page.locator(".notice")).to_contain_text("v1 is the older of the two")
    compare("v1", long.commits[30][:7]).to_contain_text("1 slower · 11 same")
    page.reload()
    expect(page.locator("[data-kind=worse]")).to_contain_text(re.compile(r"1\.(29|3\d)×.*time_1"))
    compare(HOSTILE, "v1").to_contain_text(f'"{HOSTILE}" is no single commit')
    compare("v1", "HEAD").to_contain_text("ValueError: wrong answer")
    page.goto(long.page("attic*/compare.html"))
    compare("v2", "main").to_contain_text("Not compared")
    expect(page.locator("#comparison")).to_contain_text(f"before v2: {long.commits[55][:8]}")
    compare("v1", long.commits[22][:8]).to_contain_text("has no results")
    expect(page.locator("#summary")).to_have_text("Not compared")
    expect(page.locator("[data-kind]")).to_have_count(0)
    page.get_by_role("link", name=f"and {long.commits[20][:8]}").click()
    expect(page.locator("[data-kind=worse]")).to_contain_text("Commit 20")


def test_a_front_page_says_what_is_newer_than_its_results(long, page):
    page.goto(long.page("box*/index.html"))
    expect(page.locator("[data-unmeasured]")).to_have_count(0)
    page.goto(long.page("attic*/index.html"))
    expect(page.locator("[data-unmeasured]")).to_contain_text(
        "Not measured: v2. main is 64 commits"
    )
    assert page.locator("#since").inner_text() == "Since v1"
    page.get_by_role("link", name="Regressions", exact=True).click()
    page.get_by_role("link", name="Compare", exact=True).click()
    assert "attic" in page.url


def test_links_lead_to_the_commit_the_step_and_its_fix(long, page):
    page.goto(long.page("index.html"))
    card = page.locator("[data-state=recovered]")
    links = card.locator("a[href*='example.invalid']").evaluate_all("all => all.map(a => a.href)")
    assert set(links) == {f"https://example.invalid/commit/{long.commits[n]}" for n in (20, 40)}
    card.get_by_text("time_1").first.click()
    assert f"to={long.commits[70][:8]}" in page.url
    page.set_viewport_size({"width": 800, "height": 400})
    page.locator(".changes a[href^='#']").last.click()
    expect(page.locator("[data-chart]").first).to_be_in_viewport()
    page.goto(page.url.partition("#")[0] + "#from=v2&to=HEAD")
    expect(page.locator("[data-extent]").first).to_have_text("40 of 120 commits")
    expect(page.locator(".readout .warn")).to_have_count(0)


def test_each_branch_has_a_timeline_of_its_own(project, page):
    project.configure(branches=["main", "next"])
    project.commit("Track both")
    shared = commit_many(project, ["Shared"] * 3)
    project.git("switch", "-c", "next")
    ahead = [project.commit(f"Ahead {number}") for number in range(3)]
    project.git("switch", "main")
    commits = [*shared, project.commit("Apart"), *ahead]
    measure(project, commits, [counter("m.track_n")], lambda _, n: 1 + (n > 4), anchored=False)
    torchpace.Project(project.path).publish(asv_pages="never")
    page.goto((project.path / "html/index.html").as_uri())
    page.locator("[data-switch]").get_by_text("Commits of main").click()
    expect(page.locator("#comparison")).to_contain_text("No case is shown to have changed")
    page.locator("[data-switch]").get_by_text("Commits of next").click()
    expect(page.locator("[data-kind=worse]")).to_contain_text("Ahead 1")


def test_a_stored_ranking_is_on_its_workloads_page(project, page):
    suite = SUITE.replace('["kind"]', '["variant"]')
    project.commit("Variants", {"benchmarks/suite.py": suite, **costs(b=0.5)})
    project.torchpace("run")
    project.torchpace("rank", "--store", "--repeats=7")
    project.torchpace("publish", "--asv-pages=never")
    page.goto((project.path / "html/index.html").as_uri())
    expect(page.locator(".cases").first).to_contain_text("ranked in pairs")
    page.locator(".cases h3 a").first.click()
    expect(page.locator(".ranking")).to_contain_text(re.compile(r"(1\.9\d|2\.0\d)×"))
    expect(page.locator("[data-plot=speed-ups] title").last).to_contain_text("not the fastest")


def test_variants_are_in_their_true_order_and_raw_times_are_not_ranked(long, page):
    page.goto(long.page("box*/knn-*.html"))
    rows = [row.split("\t") for row in page.locator("[data-order] tbody tr").all_inner_texts()]
    assert [row[0] for row in rows] == ["tuned", "script", "eager"]
    for (_, _, interval), true in zip(rows, (1 / 0.6, 1 / 0.88), strict=False):
        low, high = json.loads(interval)
        assert low < true < high < 1.15 * low
    expect(page.locator("[data-chart=overlay] polyline")).to_have_count(3)
    assert "quick size" in page.locator("main").inner_text()
    page.goto(long.page("attic*/knn-*.html"))
    assert "cannot say which variant is fastest" in page.locator(".notice").inner_text()
    assert " ms" not in page.locator("main").inner_text()
    page.goto(long.page("box*/text-*.html"))
    assert page.locator(".rows tr").count() == 9


def test_a_drift_is_creep_and_is_neither_the_same_nor_a_step(project, page):
    commits = commit_many(project, ["Edit"] * 100)
    project.git("tag", "v1", commits[20])
    suite = [timed("m.time_creep"), timed("m.time_10"), timed("m.time_2")]

    def drifting(case, number):
        return 1.003 ** max(0, number - 20) if case.name == "m.time_creep" else 1

    def raw(case, number):
        """A step down that a drift then undoes, a rise of 7%, and a failure."""
        undone = 0.8 * 1.25 ** ((number - 40) / 59) if number >= 40 else 1
        return [undone, 1.07 if number >= 50 else 1, 1 if number < 99 else None][
            suite.index(case.benchmark)
        ]

    measure(project, commits, suite, drifting)
    measure(project, commits, suite, raw, "raw", False, 0.003)
    torchpace.Project(project.path).publish(asv_pages="never")
    page.goto((project.path / "html/index.html").as_uri())
    expect(page.locator("h1")).to_contain_text("1 case creeping · 1 case failing")
    expect(page.locator("main")).to_contain_text("0 failing here, and 1 elsewhere")
    page.locator("[data-creep] a").first.click()
    expect(page.locator("[data-creep]")).to_contain_text("since v1")
    expect(page.locator("[data-extent]").first).to_have_text("80 of 100 commits")
    expect(page.locator(".rule.step, .changes")).to_have_count(0)

    compare = next(project.path.glob("html/raw*/compare.html")).as_uri()
    page.goto(f"{compare}#base=v1&head=main")
    expect(page.locator("[data-kind=suspect]")).to_contain_text("time_10")
    expect(page.locator("[data-kind=better]")).to_have_count(0)
    page.goto((project.path / "html/index.html").as_uri())
    names = page.locator(".cases li:visible").all_inner_texts()
    assert names == ["m.time_2", "m.time_10", "m.time_creep"]


def test_a_series_of_releases_goes_by_version(project, page):
    results = Store(project.path / "results-releases", print)
    results.save_benchmarks("quick", [counter("m.track_n")])
    for number, (version, value) in enumerate([("1.10", 300), ("1.2", 100), ("1.9", 200)]):
        one = stored(str(number) * 40, {"m.track_n": value})
        one.sidecar.release = f"lib=={version}"
        results.save(one)
    torchpace.Project(project.path).publish()
    page.goto((project.path / "html/index.html").as_uri())
    expect(page.locator(".lead")).to_have_text("Since 1.9: 1 larger")
    assert "not tracked" in (project.path / "html/badge.svg").read_text()
    page.locator("#comparison").get_by_text("m.track_n").click()
    expect(page.locator(".axis text")).to_have_text(["1.10", "1.9"])
    page.get_by_label("Show all").click()
    expect(page.locator(".axis text")).to_have_text(["1.10", "1.9", "1.2"])
