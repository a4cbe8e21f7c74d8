"""`regressions` on stored histories: one for each commit, and how each stands."""

import json
import os
import random
import re
import subprocess

import hypothesis
import pytest
from hypothesis import strategies

import torchpace
from fabricated import counter, store, stored
from scratch import strict_json
from torchpace.store import checks
from torchpace.store.sidecar import Anchored
from torchpace.timeline.ancestry import Ancestry

A, B, TIME = "suite.track_a", "suite.track_b", "suite.time_t"


class History:
    """Adds commits, each with an edit, and perhaps with results."""

    def __init__(self, project):
        self.project, self.commits = project, []
        timed = counter(TIME, type="time", unit="seconds")
        self.store = store(project, counter(A), counter(B), timed)

    def add(self, a=None, b=100, message="Edit"):
        commit = self.project.commit(message, {"edit": str(len(self.commits))})
        self.commits.append(commit)
        if a is not None:
            self.store.save(stored(commit, {A: a, B: b}))
        return commit

    def timed(self, levels, noise=0.005, anchored=True):
        """Many commits at once. Raw times move with the machine, and anchored ones hardly."""
        stream = "reset refs/heads/main\nfrom refs/heads/main^0\n"
        stream += "commit refs/heads/main\ncommitter a <> 0 +0000\ndata 1\n.\n" * len(levels)
        importing = ["git", "fast-import", "--quiet"]
        subprocess.run(importing, cwd=self.project.path, input=stream.encode(), check=True)
        self.commits = self.project.git("rev-list", "--reverse", "main").split()[1:]
        chance = random.Random(1)
        for commit, level in zip(self.commits, levels, strict=True):
            one = stored(commit, {TIME: level * chance.lognormvariate(0, 0.2)})
            ratio = level * chance.lognormvariate(0, noise)
            paired = Anchored(
                ratio=ratio, interval=(ratio / 1.015, ratio * 1.015), version="1", measured_at=1
            )
            if anchored and commit != self.commits[0]:
                one.sidecar.anchors[self.commits[0]] = {TIME: paired}
            self.store.save(one)

    def found(self, **options):
        return torchpace.Project(self.project.path).regressions(**options)

    def states(self, **options):
        return {one.commit: one.state for one in self.found(**options).regressions}


@pytest.fixture
def history(project):
    return History(project)


def test_one_regression_for_each_commit_is_open_until_all_its_cases_recover(history, project):
    start, bad = history.add(100), history.add(150, 120, "Cache <b>it</b>")
    history.add(150, 120)
    shown = project.torchpace("regressions", "--json", "out.json", status=1).stdout
    assert shown.startswith(f"1 open regression\n\n{bad[:8]}  open, not yet confirmed\n")
    assert f"{A}  1.50× larger  100 → 150" in shown
    (one,) = strict_json((project.path / "out.json").read_text())["regressions"]
    assert [one[key] for key in ("since", "commit", "commits", "ratio")] == [start, bad, 1, 1.5]
    assert [case["name"] for case in one["cases"]] == [A, B]

    history.add(100, 110)
    (one,) = history.found().regressions
    assert [(c.name, c.state, c.remaining) for c in one.cases] == [
        (B, "open", 1.1), (A, "recovered", None)
    ]  # fmt: skip
    mended = history.add(100, 100)
    result = history.found()
    assert [(r.state, r.recovered_at) for r in result.regressions] == [("recovered", mended)]
    assert result.exit_status == 0


def test_a_revert_recovers_its_own_step_and_not_a_later_one(history):
    _, first, second, _ = (history.add(value) for value in (100, 200, 240, 120))
    assert history.states() == {second: "open", first: "recovered"}


def test_a_sparse_history_gives_the_range(history, project):
    start, *_, end = history.add(100), history.add(), history.add(), history.add(130)
    history.found(markdown=project.path / "out.md")
    words = f"somewhere in the 3 commits after {start[:8]}, up to {end[:8]}"
    assert words in (project.path / "out.md").read_text()


def test_a_trailer_accepts_its_own_step_and_its_own_cases(history):
    _, old = history.add(100), history.add(110)
    own = history.add(130, message="Check more\n\nPerf-Accept: track_a")
    both = history.add(150, 150, "Check all\n\nPerf-Accept: track_a")
    history.add(150, 150, "Changes code, and so not about `old`\n\nPerf-Accept: track_a")
    result = history.found()
    assert history.states() == {old: "open", own: "accepted", both: "open"}
    assert result.regressions[-1].accepted_by == own
    assert [case.state for case in result.regressions[0].cases] == ["open", "accepted"]


def test_a_pull_requests_trailer_counts_whichever_of_its_commits_has_it(history, project):
    history.add(100)
    project.git("switch", "-c", "topic")
    slow, trailer = history.add(150), history.add(message="Say so\n\nPerf-Accept: track_a")
    project.git("switch", "main")
    project.git("merge", "--no-ff", "topic")
    history.add(150)
    (one,) = history.found().regressions
    assert (one.commit, one.state, one.accepted_by) == (slow, "accepted", trailer)


def test_a_step_that_has_landed_is_accepted_afterwards(history, project):
    _, first, second, third = (history.add(value) for value in (100, 120, 150, 200))
    project.commit("Empty, so about the newest\n\nPerf-Accept: track_")
    assert history.states() == {first: "open", second: "open", third: "accepted"}
    line = history.found().open[-1].accepting_line
    history.add(message=f"Accept\n\n{line}\nPerf-Accept-Commit: {second} track_b")
    project.commit("Mistyped\n\nPerf-Accept-Commit: 0123456789\nPerf-Accept-Commit: track_a")
    assert history.states() == {first: "accepted", second: "open", third: "accepted"}
    said = [line.rpartition(": ")[2] for line in history.found().idle_acceptances]
    assert said == ["track_a", "0123456789", f"{second} track_b"]


def test_a_trailer_accepts_no_step_of_another_change(history, project):
    _, old = history.add(100), history.add(150)
    project.commit("Only prose\n\nPerf-Accept: track_a", {"README": "Words"})
    project.commit("Empty, but not just after it\n\nPerf-Accept: track_a")
    history.add(150), history.add()
    sparse = history.add(200, message="Not the only suspect\n\nPerf-Accept: track_a")
    assert history.states() == {old: "open", sparse: "open"}
    said = history.found().idle_acceptances
    assert [f"did not cause {old[:8]}" in line for line in said] == [True] * 3


def test_commits_that_were_rebased_together_are_one_change(history, project, monkeypatch):
    _, old = history.add(100), history.add(120)
    monkeypatch.setenv("GIT_AUTHOR_DATE", "2020-01-01T00:00:00Z")
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-02T00:00:00Z")
    slow, _ = history.add(150), history.add(150, message="Tidy\n\nPerf-Accept: track_a")
    assert history.states() == {old: "open", slow: "accepted"}


def test_an_acceptance_gives_its_reason_until_it_is_reverted(history, project):
    _, slow = (
        history.add(100),
        history.add(150, message="Check\n\nPerf-Accept: track_a, it is safer"),
    )
    project.commit(f"Keep\n\nPerf-Accept-Commit: {slow[:8]} -- @all <b>safer</b>", {"why": "1"})
    shown = project.torchpace("regressions", "--markdown", "../out.md").stdout
    assert "    reason: @all <b>safer</b>\n" in shown
    assert 'matches no case: track_a, it is safer (a reason goes after " -- ")' in shown
    assert "The reason given is `@all <b>safer</b>`." in (project.path / "../out.md").read_text()
    project.git("revert", "--no-edit", "HEAD")
    assert history.states() == {slow: "open"}


def test_no_text_of_a_user_becomes_a_workflow_command(history, project):
    history.add(100), history.add(150, message="::error::subject ##[error]old form")
    shown = project.torchpace("regressions", status=1).stdout
    assert "    \\::error::subject ##\\[error]old form" in shown
    name = "suite.track_\n::error::##[error]"
    history.store.save(stored(history.add(), {name: 1}))
    for form in ("table", "markdown", "csv", "json"):
        on_github = {**os.environ, "GITHUB_ACTIONS": "true"}
        shown = project.torchpace("report", "--format", form, env=on_github).stdout
        assert not re.search(r"^\s*::|##\[", shown, re.M), form
    assert strict_json(shown)["results"][0]["rows"][0]["name"] == name


def test_asvs_first_commits_and_thresholds_are_honoured(history, project):
    _, first, second = history.add(100), history.add(120, 150), history.add(150, 150)
    project.configure(regressions_first_commits={A: first, B: None})
    assert history.states() == {second: "open"}
    project.configure(regressions_thresholds={".*": 0.22})
    assert [[case.name for case in one.cases] for one in history.found().open] == [[A], [B]]


def test_small_steps_add_up_to_creep_since_the_last_tag(history, project):
    history.timed([1.0] * 10 + [1.006**number for number in range(30)])
    result = history.found()
    assert (result.regressions, result.exit_status) == ([], 0)
    project.git("tag", "v1", history.commits[19])
    result = history.found(fail_on="creep")
    (creep,) = result.creep
    assert (creep.tag, creep.points, result.exit_status) == ("v1", 20, 1)
    assert creep.ratio == pytest.approx(1.006**20, abs=0.03)
    assert not history.found(threshold="20%").creep
    project.git("tag", "v2", history.commits[-5])
    assert not history.found().creep
    assert history.found(since="v1").creep == [creep]


def test_noise_is_no_regression_and_a_step_is_no_creep(history):
    history.timed([1.0] * 20 + [1.08] * 20)
    result = history.found()
    assert [(one.commit, round(one.ratio, 2)) for one in result.open] == [
        (history.commits[20], 1.08)
    ]
    assert (result.creep, result.too_short) == ([], 0)


def test_what_could_not_show_a_regression_is_named(history, project):
    history.timed([1, 1, 3], anchored=False)
    assert "1 of 1 series are too short" in project.torchpace("regressions").stdout
    history.add(100), history.add(100, 200), history.add(100, None)
    result = history.found()
    assert [case.name for case in result.failing] == [B]
    assert "the case fails since" in result.open[0].cases[0].remark
    assert history.found(bench="track_a", fail_on="failing").exit_status == 0


def test_nothing_to_look_at_and_wrong_flags_are_errors(history):
    with pytest.raises(torchpace.BrokenError, match="no results"):
        history.found()
    history.add(100)
    wrong = {"since": "v9", "machine": "other", "bench": "none", "fail_on": "slower"}
    for name, value in wrong.items():
        with pytest.raises(torchpace.UsageError, match=value):
            history.found(**{name: value})


def test_a_refuted_step_is_dismissed_unless_its_check_cannot_be_read(history, project):
    ends = history.add(100), history.add(150)
    refuted = {A: checks.CaseCheck(outcome="refuted", compared=ends)}
    where = {"machine": "box", "environment": "env", "size": "quick"}
    check = checks.Check(**where, since=ends[0], commit=ends[1], at=1, cases=refuted)
    checks.save(project.results, check)
    assert history.states() == {ends[1]: "dismissed"}
    (path,) = checks.paths(project.results)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"schema": 2}))
    result = history.found()
    assert (result.exit_status, "needs a later torchpace" in result.notes[0]) == (1, True)


@hypothesis.given(strategies.data())
def test_a_range_is_the_ancestors_that_its_start_lacks(data):
    parents, ancestors = {}, {}
    for name in map(str, range(12)):
        earlier = strategies.lists(strategies.sampled_from([*parents] or [""]), unique=True)
        parents[name] = [parent for parent in data.draw(earlier)[:2] if parent]
        ancestors[name] = {name}.union(*map(ancestors.get, parents[name]))
    graph = Ancestry(parents, {})
    for since in parents:
        for commit in parents:
            assert graph.between(since, commit) == ancestors[commit] - ancestors[since]
