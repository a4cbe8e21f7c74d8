"""The workflows' logic, against real git remotes and a stand-in for GitHub's comment API."""

import json
import re
import sys

import pytest

from github_standin import DROP, DROP_AFTER, Clock, serving
from scratch import Scratch, run
from torchpace.errors import UsageError
from torchpace.github import comment, rest, runner
from torchpace.records import Build, CaseVerdict, Comparison, Rule
from torchpace.records.findings import Finding
from torchpace.render import tables
from torchpace.report import formats

HEAD = "b" * 40


def comparison(cases, head=HEAD):
    builds = [
        Build(label="x", commit=commit, python="3", packages={}) for commit in ("a" * 40, head)
    ]
    return Comparison(
        verdict="same", base=builds[0], head=builds[1], cases=cases, rule=Rule(), size="quick",
        allocator="steady", hardware=[], seconds=1, torchpace="0",
    )  # fmt: skip


def case(name, verdict="same", **more):
    return CaseVerdict(
        name=name, params={}, metric="time", better="lower", verdict=verdict, ratio=1.1, **more
    )


@pytest.fixture
def github(tmp_path, monkeypatch):
    clock = Clock()
    monkeypatch.setattr(rest, "time", clock)
    head = {
        "head_sha": HEAD,
        "head_branch": "topic",
        "head_repository": {"owner": {"login": "fork"}},
    }
    event = tmp_path / "event.json"
    event.write_text(json.dumps({"workflow_run": {"id": 5, "pull_requests": [], **head}}))

    def post(text, quiet=False):
        (tmp_path / "c.json").write_text(text, encoding="utf-8")
        return comment.post(tmp_path / "c.json", quiet)

    with serving(clock) as server:
        for name, value in {**server.variables, "GITHUB_EVENT_PATH": str(event)}.items():
            monkeypatch.setenv(name, value)
        server.pulls, server.comment = [{"number": 7, "head": {"sha": HEAD}}], post
        yield server


def test_one_comment_is_updated_in_place_past_pages_and_lookalikes(github):
    for _ in range(250):
        github.add_comment("someone", 7, "<!-- torchpace -->")
    github.comment(comparison([case("one", "slower")]).to_json())
    github.comment(comparison([case("two")]).to_json())
    assert [one["body"] for one in github.comments[:250]] == ["<!-- torchpace -->"] * 250
    (ours,) = github.comments[250:]
    assert "1 same" in ours["body"]


@pytest.mark.parametrize(
    "news",
    [
        case("a", "slower"),
        case("a", "slower", accepted=True),
        case("a", "inconclusive", suspect=True, pairs=[[(1, 1.1)]]),
        case("a", "removed"),
    ],
)
def test_a_quiet_comment_is_made_only_to_be_acted_on_and_never_goes_stale(github, news):
    fine = comparison([case("a", "faster")]).to_json()
    assert github.comment(fine, quiet=True).comments == {7: "needless"}
    assert not github.writes
    assert github.comment(comparison([news]).to_json(), quiet=True).comments == {7: "made"}
    assert github.comment(fine, quiet=True).comments == {7: "updated"}
    assert github.comment(fine, quiet=True).comments == {7: "kept"}
    assert "Passes: no regression" in github.comments[0]["body"]


def test_a_runs_own_comment_outlasts_an_artifact_that_cannot_be_had(github, tmp_path):
    event = json.loads((tmp_path / "event.json").read_text())
    event["workflow_run"]["head_repository"]["full_name"] = "o/r"
    (tmp_path / "event.json").write_text(json.dumps(event))
    assert github.comment("", quiet=True).comments == {7: "made"}
    github.comment(comparison([case("a", "slower")]).to_json())
    assert github.comment("") == (HEAD, {7: "kept"}, None)
    assert "1 regression" in github.comments[0]["body"]


def test_a_crash_cannot_print_a_workflow_command(tmp_path):
    code = """if True:
        from torchpace import cli
        from torchpace.cli import app, ci, subcommands, workflow
        app.app = lambda **_: exec("raise ValueError('a\\\\n::error::b')")
        cli.main()
    """
    said = run([sys.executable, "-c", code], tmp_path, status=3).stderr
    assert said.endswith("ValueError: a\n\\::error::b\n")


def test_a_huge_comparison_fits_with_its_changes_first(github):
    cases = [case(f"{'é' * 150}{number}") for number in range(3000)] + [case("culprit", "slower")]
    github.comment(comparison(cases).to_json())
    body = github.comments[0]["body"]
    assert body.index("culprit") < body.index("é")
    assert "more cases are in the JSON" in body


@pytest.mark.parametrize(
    "text", ["{", '{"pull_request": 1}', comparison([], "c" * 40).to_json()], ids=range(3)
)
def test_an_invalid_artifact_replaces_the_old_verdict_with_none(github, text):
    github.comment(comparison([case("one")]).to_json())
    assert github.comment(text).problem
    assert ["no verdict" in one["body"] for one in github.comments] == [True]


def test_the_command_says_what_it_did_and_fails_without_a_verdict(github, tmp_path):
    done = Scratch(tmp_path).torchpace("ci", "comment", "missing.json", status=2)
    assert done.stdout == "Commented on pull request 7\n"
    assert "did not finish" in done.stderr


def test_a_pull_request_that_has_moved_on_gets_no_comment(github):
    github.pulls[0]["head"]["sha"] = "c" * 40
    github.comment(comparison([]).to_json())
    assert github.comments == []


SECONDARY = 403, {"message": "You have exceeded a secondary rate limit"}


@pytest.mark.parametrize(
    ("faults", "least_wait"),
    [
        ([("GET", (429, {}, {"Retry-After": 30}))], 30),
        ([("POST", SECONDARY)] * 3, 60 + 120 + 240),
        ([("GET", (502, {})), ("GET", DROP)], 3),
        ([("POST", DROP), ("POST", (502, {})), ("POST", DROP_AFTER)], 3),
    ],
)
def test_limits_and_lost_answers_are_waited_out_and_leave_one_comment(github, faults, least_wait):
    github.faults += faults
    github.comment(comparison([]).to_json())
    assert (len(github.comments), github.faults) == (1, [])
    assert least_wait <= github.clock.now - github.clock.start < least_wait + 5


def test_the_last_allowed_request_is_followed_by_none_until_the_reset(github):
    github.limit, github.window = 2, 600
    github.comment(comparison([]).to_json())
    assert [at - github.clock.start for at, _ in github.requests] == [0, 0, 601]


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        ([("POST", (403, {"message": "Resource not accessible"}))], "needs: pull-requests: write"),
        ([("GET", (429, {}, {"Retry-After": 3000}))], "lasts 50 more minutes"),
        ([("GET", SECONDARY)] * 5, "secondary rate limit"),
        ([("POST", DROP)] * 5, "cannot reach GitHub"),
    ],
)
def test_giving_up_names_the_cause(github, faults, words):
    github.faults += faults
    with pytest.raises(UsageError, match=words):
        github.comment(comparison([]).to_json())
    assert (github.comments, github.faults) == ([], [])


def test_another_token_finds_its_own_comment_or_says_how_to(github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "ghp_token")
    made = [github.comment(comparison([]).to_json()).comments for _ in range(2)]
    assert made == [{7: "made"}, {7: "kept"}]
    monkeypatch.setenv("GITHUB_TOKEN", "ghs_app")
    with pytest.raises(UsageError, match=r"Set TORCHPACE_COMMENT_AUTHOR=app\[bot\]"):
        github.comment(comparison([]).to_json())
    monkeypatch.setenv("TORCHPACE_COMMENT_AUTHOR", "app[bot]")
    assert github.comment(comparison([]).to_json()).comments == {7: "kept"}


def test_users_text_stays_text_in_markdown():
    from markdown_it import MarkdownIt

    hostile = "`a|b\\|` <img src=x> [l](http://x) @team #1\n# **h**"
    result = comparison([case(hostile, "broken", reason=hostile, why=[hostile])])
    result.notes, result.base.label = [hostile], hostile
    for text in (
        formats.as_markdown(result),
        tables.markdown([tables.Table(hostile, [hostile], [[hostile]])]),
    ):
        page = MarkdownIt("commonmark").enable("table").render(text)
        outside_code = re.sub(r"<code>.*?</code>", "", page)
        assert not re.search(r"<img|<a |<h1|@team|#1|<strong>h", outside_code)
        assert page.count("<td") == len(re.findall("<th[ >]", page))


@pytest.mark.slow
def test_runs_that_race_to_the_results_branch_lose_nothing(project, tmp_path):
    run(["git", "clone", "--bare", project.path, "remote.git"], tmp_path)
    # The hook holds each push long enough for the other to start from the same tip.
    hook = tmp_path / "remote.git/hooks/pre-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\nsleep 2\n")
    hook.chmod(0o755)
    clones = []
    for number in (1, 2, 3):
        run(["git", "clone", "remote.git", f"clone{number}"], tmp_path)
        clones.append(Scratch(tmp_path / f"clone{number}"))
    for number, clone in enumerate(clones[:2], 1):
        clone.torchpace("ci", "pull")
        clone.torchpace("run", "NEW", "--shard", f"{number}/2")
    pushes = [clone.start("ci", "push") for clone in clones[:2]]
    assert [push.wait(120) for push in pushes] == [0, 0]
    clones[2].torchpace("ci", "pull")
    assert [row["status"] for row in clones[2].stored().values()] == ["ok", "ok"]
    assert "already" in clones[2].torchpace("ci", "push").stdout
    assert clones[0].git("status", "--porcelain") == ""
    assert (
        "not a results branch"
        in clones[0].torchpace("ci", "push", "--branch", "main", status=2).stderr
    )


def test_a_finding_becomes_an_annotation_whose_text_stays_text(capsys):
    runner.annotate([Finding.at("a,b.py:3", "f", "time", "error", "5% slower\n::stop-commands::x")])
    assert capsys.readouterr().out == (
        "::error file=a%2Cb.py,line=3,title=torchpace%3A time::5%25 slower%0A::stop-commands::x\n"
    )
