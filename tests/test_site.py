"""The site and the HTML report, in a real browser with the network blocked."""

import functools
import http.server
import json
import shutil
import threading

import pytest
from playwright.sync_api import sync_playwright

from scratch import SUITE, Scratch, costs, run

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


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("google-chrome")
        )


@pytest.fixture
def page(browser):
    """Fails the test on any request beyond this machine, script error, dialog or missing file."""
    problems = []

    def route(request):
        if request.request.url.startswith(("http://127.0.0.1", "file:")):
            request.continue_()
        else:
            problems.append(request.request.url)
            request.abort()

    page = browser.new_page()
    page.route("**/*", route)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("response", lambda response: response.status >= 400 and problems.append(response.url))
    yield page
    page.close()
    assert problems == []


def test_the_front_page_places_the_step_and_tells_standings_apart(history, address, page):
    page.goto(address)
    (change,) = page.locator(".changes tbody tr").all()
    for words in ("1.10× slower", "time_it(a)", HOSTILE, "paired"):
        assert words in change.inner_text()
    assert change.locator(f"a[href='https://example.invalid/c/{history.culprit}']").count() == 1
    failing = page.locator("[data-standing=failing]").inner_text()
    assert all(
        words in failing for words in ("track_fails", "ZeroDivisionError", history.culprit[:8])
    )
    assert "track_gone" in page.locator("[data-standing=stale]").inner_text()
    assert "no GPU" in page.locator("[data-standing=skipped]").inner_text()
    assert page.request.get(address + page.get_by_text("asv's pages").get_attribute("href")).ok


def test_a_case_has_a_continuous_anchored_line_at_a_link_that_can_be_shared(history, address, page):
    page.goto(address)
    page.get_by_text("time_it(a)").click()
    line = page.wait_for_function(
        "document.querySelector('[data-chart=anchored]')?.data?.[2].y"
    ).json_value()
    assert line == pytest.approx([1, 1, 1, 1.1, 1.1, 1.1], abs=0.015)
    assert page.locator("[data-chart=raw] .point").count() == 6
    assert "1 point carried over" in page.locator("[data-carried]").inner_text()
    page.goto(f"{page.url}#{history.culprit[:8]}")
    page.reload()
    assert HOSTILE in page.locator("#selected").inner_text()


def test_every_page_fits_a_phone_in_dark_mode_and_keeps_text_as_text(history, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    paths = [path for path in (history.path / "html").rglob("*.html") if path.parent.name != "asv"]
    assert len(paths) >= 8
    for path in paths:
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(16, 20, 25)"
        assert page.locator("img").count() == 0
        assert page.locator("[data-chart]").count() == page.locator(".js-plotly-plot").count()


def test_asvs_own_pages_are_given_no_markup(history):
    data = {path: path.read_text() for path in (history.path / "html/asv").rglob("*.json")}
    assert "onerror" in data[history.path / "html/asv/index.json"]
    assert [path for path, text in data.items() if "<" in text] == []


def test_the_comparison_report_is_one_offline_file(history, page, tmp_path):
    history.torchpace(
        "compare", "HEAD~3", "HEAD", "--measure-all", "--html", tmp_path / "report.html", status=3
    )
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("h1").inner_text() == "Fails: 1 broken case, 1 regression"
    assert page.locator(".errorbar").count() >= 2
    page.set_viewport_size({"width": 390, "height": 740})
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert "inconclusive" in page.locator("dl").inner_text()


def test_a_failed_publish_leaves_the_old_site_and_a_good_one_keeps_cname(project):
    project.torchpace("run")
    project.torchpace("publish")
    (project.path / "html/CNAME").write_text("example.invalid")
    project.torchpace("publish")
    next(project.results.glob("box/*-*.json")).write_text("")
    assert "left as it was" in project.torchpace("publish", status=3).stderr
    assert (project.path / "html/index.html").exists()
    assert (project.path / "html/CNAME").read_text() == "example.invalid"
    assert "not a published site" in project.torchpace("publish", "-o", ".git", status=2).stderr


def test_a_shallow_clone_is_named_with_the_remedy(history, tmp_path):
    run(["git", "clone", "--depth=1", history.path.as_uri(), "clone"], tmp_path)
    clone = Scratch(tmp_path / "clone")
    shutil.copytree(history.results, clone.results)
    assert "git fetch --unshallow" in clone.torchpace("publish", status=2).stderr


def test_results_off_the_branches_are_left_out_with_a_notice(project):
    project.torchpace("run")
    lost = project.commit("Lost")
    project.torchpace("run")
    project.git("reset", "--hard", "HEAD^")
    assert lost[:8] in project.torchpace("publish").stderr
    assert lost[:8] in (project.path / "html/index.html").read_text()


def test_another_projects_old_results_publish_with_no_config_or_repository(tmp_path):
    folder = Scratch(tmp_path)
    for number in range(3):
        old = {
            "version": 1, "commit_hash": f"{number}" * 40, "date": 1000 + number, "python": "2.7",
            "params": {"machine": "old", "cpu": f"CPU {number // 2}"}, "requirements": {},
            "results": {"io.time_read": 0.5},
        }  # fmt: skip
        folder.write({f"results/old/{number}-py2.7.json": json.dumps(old)})
    assert "commits go by date" in folder.torchpace("publish", "--results", "results").stderr
    (case,) = tmp_path.glob("html/*/io.time-read*.html")
    assert "500 ms" in case.read_text()
    assert "hardware: CPU 1" in case.read_text()
