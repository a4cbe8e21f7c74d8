"""What `publish` makes of branches, of the config's keys, and of being killed."""

import contextlib
import json
import math
import os
import re
import time
from pathlib import Path

import psutil
import pytest

import torchpace
from fabricated import (
    changes,
    commit_many,
    confirm,
    counter,
    front_page,
    measure,
    store,
    stored,
    timed,
)
from scratch import Scratch, alive, costs, wait_for
from torchpace.asvlib.results import ResultFile
from torchpace.store import sidecar
from torchpace.timeline import caching
from torchpace.timeline.ancestry import Ancestry

N = "m.track_n"


def test_each_branch_has_a_line_of_its_own_and_the_first_keeps_its_address(project):
    results = store(project, counter(N))

    def commit(subject, value):
        results.save(stored(project.commit(subject), {N: value}))

    commit("Root", 200)
    project.git("branch", "maint")
    commit("Gain", 100)
    front_page(project)
    addresses = set(project.path.glob("html/box*/*.html"))
    project.git("checkout", "maint")
    commit("Backport", 200)
    commit("Bad backport", 300)
    project.git("checkout", "main")
    commit("Innocent", 100)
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
    lines = Ancestry(PARENTS, {"main": "d"}, head, set(tags)).lineages(set(measured))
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


def test_a_failed_publish_leaves_the_old_site_and_a_good_one_keeps_cname(project):
    store(project, counter(N)).save(stored(project.commit("One"), {N: 1}))
    project.torchpace("publish", "--asv-pages=never")
    (project.path / "html/CNAME").write_text("example.invalid")
    project.torchpace("publish", "--asv-pages=never")
    next(project.results.glob("box/*-*.json")).write_text("")
    assert "left as it was" in project.torchpace("publish", status=3).stderr
    assert (project.path / "html/index.html").exists()
    assert (project.path / "html/CNAME").read_text() == "example.invalid"
    assert "not a published site" in project.torchpace("publish", "-o", ".git", status=2).stderr


def test_results_off_the_branches_are_left_out_with_a_notice(project):
    results = store(project, counter(N))
    results.save(stored(project.commit("Kept"), {N: 1}))
    results.save(stored(lost := project.commit("Lost"), {N: 1}))
    project.git("reset", "--hard", "HEAD^")
    assert lost[:8] in project.torchpace("publish", "--asv-pages=never").stderr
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


def published(project, name, **options):
    """Every file of the site, by its path."""
    folder = project.path.parent / name
    torchpace.Project(project.path).publish(html_dir=folder, **options)
    files = filter(Path.is_file, folder.rglob("*"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_publishing_again_gives_the_site_of_a_full_build(project, monkeypatch, tmp_path):
    suite, commits = (
        [timed("m.time_it", "a", "b"), counter(N)],
        commit_many(project, "abcdefghijkl"),
    )
    measure(project, commits[:-1], suite, lambda case, number: 1 + (number > 5))

    def result(number):
        return project.results / "box" / f"{commits[number][:8]}-env.json"

    def rewrite():
        # With its size and time as they were.
        old = result(3).stat()
        result(3).write_text(result(3).read_text().replace(f'"{N}": [[1]', f'"{N}": [[7]'))
        os.utime(result(3), ns=(old.st_atime_ns, old.st_mtime_ns))

    def damage():
        for path in caching.folder_for(project.results).glob("extracts*"):
            path.write_bytes(path.read_bytes()[:-500])
        result(2).write_text("{")

    events = [
        lambda: store(project, *suite).save(stored(commits[-1], {N: 5})),
        rewrite,
        lambda: sidecar.path(project.results, result(4).relative_to(project.results)).unlink(),
        lambda: result(6).unlink(),
        lambda: project.git("tag", "v1", commits[5]),
        lambda: confirm(project, "m.time_it('a')", commits[5], commits[7], 2.0, ["more work"]),
        lambda: project.git("commit", "--amend", "--allow-empty", "-m", "Perf-Accept: track"),
        lambda: project.configure(regressions_thresholds={"m": 3}),
        damage,
    ]
    before = published(project, "site", asv_pages="never")
    for number, event in enumerate(events):
        event()
        site = published(project, "site", asv_pages="never")
        with monkeypatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(tmp_path / f"empty-{number}"))
            assert site == published(project, "full", asv_pages="never"), number
        assert site != before, number
        before = site


def test_only_new_results_are_parsed(project, monkeypatch):
    results = store(project, counter(N))
    results.save(stored(project.commit("One"), {N: 1}))
    front_page(project)
    results.save(stored(new := project.commit("Two"), {N: 1}))
    parsed, load = [], ResultFile.load
    monkeypatch.setattr(ResultFile, "load", lambda path: parsed.append(path.name) or load(path))
    front_page(project)
    assert parsed == [f"{new[:8]}-env.json"]


def test_asvs_pages_are_kept_for_as_long_as_is_asked_and_say_so(project, monkeypatch):
    results = store(project, counter(N))
    results.save(stored(project.commit("One"), {N: 1}))
    assert b"as of" not in published(project, "first", asv_pages="1d")["index.html"]
    results.save(stored(new := project.commit("Two"), {N: 2}))
    kept = published(project, "second", asv_pages="1d")
    assert new.encode() not in kept["asv/index.json"]
    assert new[:8].encode() in kept["index.html"]
    assert all(
        re.search(rb"as of 2.* UTC", kept[name]) for name in ("index.html", "asv/index.html")
    )
    tomorrow = time.time() + 86401
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert new.encode() in published(project, "second", asv_pages="1d")["asv/index.json"]
    assert "1d or 2w" in project.torchpace("publish", "--asv-pages=daily", status=2).stderr


def test_too_few_unpaired_times_do_not_make_a_green_badge(project):
    commits = commit_many(project, "abcdefghij")
    for count, words in ((3, "too few results"), (10, "no open regression")):
        measure(project, commits[:count], [timed("m.time_it")], lambda *_: 1, anchored=False)
        skipped = stored(commits[0], {"m.time_on_gpu": math.nan})
        store(project, timed("m.time_it")).save(skipped)
        assert words in front_page(project).lower().partition("</h1>")[0]
        assert words in (project.path / "html/badge.svg").read_text()


def test_a_workload_shows_its_stored_ranking_and_carries_it_on(project):
    first = project.commit("Ranked", costs(b=0.5))
    project.torchpace("rank", "--store")
    commits = [first, project.commit("Slower")]
    suite = [timed("suite.Work.time_it", "a", "b") | {"param_names": ["kind"]}]
    measure(project, commits, suite, lambda case, number: 1.6 if number and "b" in case.key else 1)
    front_page(project)
    (page,) = (path.read_text(encoding="utf-8") for path in project.path.glob("html/*/suite-*"))
    ranked, carried = page.split("data-order")
    assert "Ranking, at the quick size" in ranked
    assert re.search(r"(1\.99|2\.0\d)×.*\[", ranked)
    assert re.search(r">1\.2[3-7]×<", carried)
