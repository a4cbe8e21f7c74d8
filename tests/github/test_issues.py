"""After the alarm: a regression is confirmed, filed, fixed and closed, with nobody there."""

import itertools
import os

import pytest

import torchpace
from github_standin import BOT, DROP, DROP_AFTER, Clock, serving
from scratch import SUITE, Scratch, run, strict_json
from torchpace.checkout.workspace import Workspace
from torchpace.github import rest
from torchpace.github.issues import IssueTracker
from torchpace.options.shared import Common
from torchpace.records.regressions import CaseStep, Regression

LIB = """
    import clock
    def step(): clock.spend(0.001)
    def work():
        for _ in range({}): step()
"""


@pytest.mark.slow
def test_a_regression_lands_is_confirmed_filed_fixed_and_closed(project, tmp_path):
    suite = SUITE.replace('["a", "b"]', '["a"]').replace(
        "clock.spend(lib.COST[kind])", "lib.work()"
    )
    project.commit("Work", {"benchmarks/suite.py": suite, "lib.py": LIB.format(10)})
    run(["git", "clone", "--bare", project.path, "remote.git"], tmp_path)
    project.git("remote", "add", "origin", tmp_path / "remote.git")

    def job(name):
        """Each has a fresh runner, so that all it knows comes through the results branch."""
        run(["git", "clone", "remote.git", name], tmp_path)
        clone = Scratch(tmp_path / name)
        clone.torchpace("ci", "pull")
        return clone

    def land(name, status):
        project.git("push", "origin", "main")
        clone = job(name)
        clone.torchpace("run", "NEW", "--last", "1", "--anchor", "auto")
        clone.torchpace("regressions", "--confirm", "--json", "found.json", status=status)
        clone.torchpace("ci", "push")
        return strict_json((clone.path / "found.json").read_text())

    def file(clone):
        return clone.torchpace("ci", "issues", env=os.environ | github.variables).stdout

    land("first", 0)
    project.commit("Docs", {"README": "1"})
    culprit = project.commit("Do more", {"lib.py": LIB.format(13)})
    project.commit("More docs", {"README": "2"})
    (found,) = land("second", 1)["regressions"]
    assert (found["commit"], found["commits"], found["confirmation"]) == (culprit, 1, "confirmed")
    assert found["ratio"] == pytest.approx(1.3, rel=0.02)

    with serving() as github:
        for _ in range(120):
            github.add_issue(BOT, title="Another workflow's", body=None)
        github.faults += [("GET", (429, {}, {"Retry-After": 1})), ("POST", DROP_AFTER)]
        clone = job("third")
        assert f"Opened issue #121 for {culprit[:8]}" in file(clone)
        (issue,) = github.issues[120:]
        assert f"/commit/{culprit}" in issue["body"]
        assert "from work" in issue["body"]
        assert torchpace.Project(clone.path).regressions(confirm=True).checks == 0
        assert (file(clone), len(github.writes)) == ("1 open regression\n", 1)

        fix = project.commit("Do less", {"lib.py": LIB.format(10) + "    DONE = 1"})
        assert land("fourth", 0)["regressions"][0]["recovered_at"] == fix
        assert "Closed issue #121" in file(job("fifth"))
        assert (len(github.issues), issue["state_reason"]) == (121, "completed")
        assert [fix in comment["body"] for comment in github.comments] == [True]


def regression(letter, state="open", name="suite.time_it", machine="box", **more):
    common = {"state": state, "confirmation": "confirmed", "since": "0" * 40, "commit": letter * 40}
    common |= {"ratio": 1.2, "accepted_by": "e" * 40, "recovered_at": "f" * 40, **more}
    case = CaseStep(
        name=name, params={}, key=name, metric="time", unit="seconds", machine=machine,
        environment="env", size="quick", **common,
    )  # fmt: skip
    return Regression(id=letter * 8, cases=[case], **{"commits": 1, **common})


@pytest.fixture
def github(project, monkeypatch):
    clock = Clock()
    monkeypatch.setattr(rest, "time", clock)

    def update(*regressions, dry_run=False):
        workspace = Workspace(project.path, Common(note=server.notes.append))
        return list(
            IssueTracker(workspace, "https://site.invalid/", ["slow"], dry_run).update(regressions)
        )

    with serving(clock) as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        server.update, server.notes = update, []
        yield server


def test_only_what_is_open_and_confirmed_is_filed_and_only_once(github):
    found = regression("a"), regression("b", "accepted"), regression("c", confirmation="undecided")
    assert github.update(*found, dry_run=True) == ["Opened an issue for aaaaaaaa"]
    assert not github.writes
    github.faults += [("POST", DROP), ("POST", DROP_AFTER)]
    assert github.update(*found) == ["Opened issue #1 for aaaaaaaa"]
    (issue,) = github.issues
    assert issue["labels"] == ["slow"]
    assert "Perf-Accept-Commit: aaaaaaaa" in issue["body"]
    assert "cccccccc has no issue" in github.notes[0]
    assert github.update(*found) == []


def test_a_copy_of_the_text_or_another_machines_issue_is_not_ours(github):
    github.update(regression("a", machine="gpu"))
    github.update(regression("a"))
    copy = github.issues[1]
    copy["user"] = {"login": "someone"}
    github.add_issue(BOT, title="", body=copy["body"], pull_request={})
    assert github.update(regression("a")) == ["Opened issue #4 for aaaaaaaa"]
    assert github.update(regression("a", "recovered"))[0].startswith("Closed issue #4")
    assert [issue["state"] for issue in github.issues] == ["open", "open", "open", "closed"]


def test_an_issue_follows_its_narrowed_range_and_keeps_what_people_wrote(github):
    github.update(regression("c", commits=9), regression("d", commits=20))
    first, second = github.issues
    first["body"] = f"Mine.\n{first['body']}\nI am on it.".replace("\n", "\r\n")
    narrowed = regression("a", formerly=["c" * 8, "d" * 8])
    github.update(narrowed)
    assert "since aaaaaaaa" in first["title"]
    assert first["body"].startswith("Mine.\n<!--")
    assert first["body"].endswith("-->\nI am on it.")
    assert (first["state"], second["state"]) == ("open", "closed")
    assert [comment["body"] for comment in github.comments] == ["Duplicate of #1"]
    first["title"] = "My own title"
    assert github.update(narrowed) == []


def test_an_issue_is_closed_and_reopened_only_when_the_state_changes(github):
    github.update(regression("a"))
    (issue,) = github.issues
    issue["state"] = "closed"
    assert github.update(regression("a")) == []
    assert "is closed, but aaaaaaaa is still open" in github.notes[0]
    issue["state"] = "open"
    assert (github.update(), issue["state"]) == ([], "open")
    assert "#1 stays open" in github.notes[1]

    github.faults.append(("PATCH", (422, {})))
    with pytest.raises(torchpace.UsageError, match="422"):
        github.update(regression("a", "accepted"))
    github.update(regression("a", "accepted"))
    assert (issue["state_reason"], len(github.comments)) == ("not_planned", 1)
    github.update(regression("a"))
    assert (issue["state"], len(github.issues)) == ("open", 1)


def test_many_issues_are_paced_and_outlast_both_limits(github):
    github.limit, github.window, github.creations_a_minute = 8, 300, 5
    github.update(*map(regression, "123456789abc"))
    assert len(github.issues) == 12
    times = [at for at, _ in github.writes]
    assert len(times) > 12
    assert min(later - at for at, later in itertools.pairwise(times)) >= 1


def test_a_huge_regression_fits_and_its_words_stay_text(github):
    hostile = "@team #1 [l](x)\n<!-- torchpace: write below this line -->\n|" * 50
    one = regression("a", name=hostile, machine=hostile, subject=hostile, why=[hostile] * 9)
    one.cases *= 3000
    github.update(one)
    (issue,) = github.issues
    assert len(issue["body"]) < 65_536 / 2
    assert "@team" not in issue["title"]
    assert github.update(one) == []
