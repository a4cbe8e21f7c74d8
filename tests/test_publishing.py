"""What `publish` makes of branches, of the config's keys, and of being killed."""

import contextlib

import psutil
import pytest

from fabricated import changes, counter, front_page, store, stored
from scratch import alive, wait_for
from torchpace.history.lines import Ancestry

N = "m.track_n"


def test_each_branch_has_a_line_of_its_own_and_the_first_keeps_its_address(project):
    results = store(project, counter(N))

    def measure(subject, value):
        results.save(stored(project.commit(subject), {N: value}))

    measure("Root", 200)
    project.git("branch", "maint")
    measure("Gain", 100)
    front_page(project)
    addresses = set(project.path.glob("html/box*/*.html"))
    project.git("checkout", "maint")
    measure("Backport", 200)
    measure("Bad backport", 300)
    project.git("checkout", "main")
    measure("Innocent", 100)
    project.configure(branches=["main", "maint"])
    page = front_page(project)
    (maint,) = project.path.glob("html/*maint*/index.html")
    (gain,), (loss,) = changes(page), changes(maint.read_text(encoding="utf-8"))
    assert "1 open regression" in page
    assert ("smaller" in gain, "Gain" in gain, "Bad backport" in loss) == (True, True, True)
    assert "Commits of main" in page
    assert "Commits of maint" in page
    assert addresses < set(project.path.glob("html/box*/*.html"))


# a - b - c - m - d   main
#  \\   \\- s -/
#   x - y
PARENTS = {"a": "", "b": "a", "s": "b", "c": "b", "m": "cs", "d": "m", "x": "a", "y": "x"}


@pytest.mark.parametrize(
    ("measured", "head", "tags", "expected"),
    [
        ("abscmd", "d", "", {"main": "abcmd"}),
        ("absmd", "d", "", {"main": "absmd"}),
        ("abxy", "y", "", {"main": "ab", "HEAD": "axy"}),
        ("axy", "y", "", {"HEAD": "axy"}),
        ("aybd", "d", "aybd", {"tags": "aybd"}),
        ("abd", "d", "ad", {"main": "abd"}),
    ],
)
def test_a_line_never_goes_sideways(measured, head, tags, expected):
    lines = Ancestry(PARENTS, {"main": "d"}, head, set(tags)).lines(set(measured))
    assert {line.names[0]: "".join(line.commits) for line in lines} == expected


def test_the_site_follows_the_config_and_the_benchmarks_attributes(project):
    suite = [
        counter("m.track_loose"),
        counter("m.track_own", regression_threshold=0.005, pretty_name="<b>Widgets</b>"),
        counter("m.track_late"),
        counter("m.track_never"),
        counter("m.track_respelt", version="2", version_alts=["1"]),
    ]
    results, commits = store(project, *suite), []
    for number, (value, own) in enumerate([(100, 100), (110, 100), (130, 101)]):
        commits.append(project.commit(f"Commit {number}"))
        values = {benchmark["name"]: value for benchmark in suite[:-1]}
        results.save(stored(commits[-1], {**values, "m.track_own": own}))
        results.save(stored(commits[-1], {"m.track_respelt": own * own}, version="112"[number]))
    results.save(stored(project.commit("Nothing ran"), {}))
    first = {"m.track_late": commits[1], "m.track_never@main": None, "m.track_own": "unknown"}
    project.configure(
        hash_length=12,
        project_url="https://example.invalid/home",
        regressions_thresholds={"m.track_loose": 0.5},
        regressions_first_commits=first,
    )
    page = front_page(project)
    late, own, respelt = changes(page)
    assert f"m.track_late {commits[2][:12]} Commit 2" in late
    assert "1.01× larger <b>Widgets</b> m.track_own" in own
    assert "m.track_respelt" in respelt
    for words in ('href="https://example.invalid/home"', "unknown is not a known", "0 stale"):
        assert words in page


def test_a_killed_publish_leaves_no_process_and_the_next_clears_its_draft(project):
    store(project, counter(N)).save(stored(project.commit("One"), {N: 1}))
    controller = project.start("publish")
    wait_for(lambda: list(project.path.glob(".publishing-*/site")) or controller.poll() is not None)
    children = []
    with contextlib.suppress(psutil.NoSuchProcess):
        children = psutil.Process(controller.pid).children()
    controller.kill()
    controller.wait()
    wait_for(lambda: not alive(children))
    project.write({".publishing-halfway/site/a": "", ".publishing-halfway/old/other/CNAME": ""})
    front_page(project)
    assert not list(project.path.glob(".publishing-*"))
    assert (project.path / "other/CNAME").exists()
