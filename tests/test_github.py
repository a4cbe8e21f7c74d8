"""The workflows' logic, against real git remotes and a stand-in for GitHub's comment API."""

import http.server
import json
import os
import re
import threading
import time
import urllib.parse

import pytest
import yaml

from scratch import ROOT, Scratch, run
from torchpace.records import Build, CaseVerdict, Comparison, Rule
from torchpace.render import comparison as report
from torchpace.render import tables

HEAD = "b" * 40
BOT = {"login": "github-actions[bot]"}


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


class GitHub(http.server.BaseHTTPRequestHandler):
    """Pages of 30 to 100 with Link headers, bodies of at most 65,536 characters, rate limits."""

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def serve(self):
        state, url = self.server, urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        route = f"{self.command} {url.path.removeprefix('/repos/o/r/')}"
        if self.headers["Authorization"] != "Bearer token":
            return self.answer(401, {"message": "Bad credentials"})
        if state.errors:
            return self.answer(*state.errors.pop(0))
        if len(body.get("body", "")) > 65_536:
            return self.answer(422, {"message": "Body is too long"})
        if route == "GET pulls":
            return self.answer(200, state.pulls if query["head"] == "fork:topic" else [])
        if route == "GET issues/7/comments":
            size, number = min(100, int(query.get("per_page", 30))), int(query.get("page", 1))
            following = f"http://{self.headers['Host']}{url.path}?per_page={size}&page={number + 1}"
            link = {"Link": f'<{following}>; rel="next"'} if state.comments[size * number :] else {}
            return self.answer(200, state.comments[size * (number - 1) : size * number], link)
        if route == "POST issues/7/comments":
            state.comments.append({"id": len(state.comments), "user": BOT, **body})
            return self.answer(201, state.comments[-1])
        if found := re.fullmatch(r"PATCH issues/comments/(\d+)", route):
            state.comments[int(found[1])].update(body)
            return self.answer(200, {})
        return self.answer(404, {"message": "Not Found"})

    do_GET = do_POST = do_PATCH = serve


@pytest.fixture
def github(tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), GitHub) as server:
        server.comments, server.errors = [], []
        server.pulls = [{"number": 7, "head": {"sha": HEAD}}]
        head = {
            "head_sha": HEAD,
            "head_branch": "topic",
            "head_repository": {"owner": {"login": "fork"}},
        }
        (tmp_path / "event.json").write_text(
            json.dumps({"workflow_run": {"id": 5, "pull_requests": [], **head}})
        )
        variables = {
            "GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}",
            "GITHUB_SERVER_URL": "https://example.invalid",
            "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_TOKEN": "token",
            "NO_PROXY": "127.0.0.1",
        }

        def comment(text, status=0):
            (tmp_path / "c.json").write_text(text, encoding="utf-8")
            return Scratch(tmp_path).torchpace(
                "ci", "comment", "c.json", status=status, env=os.environ | variables
            )

        server.comment = comment
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_one_comment_is_updated_in_place_past_pages_and_lookalikes(github):
    github.comments += [
        {"id": i, "user": {"login": "someone"}, "body": "<!-- torchpace -->"} for i in range(250)
    ]
    github.comment(comparison([case("one", "slower")]).to_json())
    github.comment(comparison([case("two")]).to_json())
    assert [comment["body"] for comment in github.comments[:250]] == ["<!-- torchpace -->"] * 250
    (ours,) = github.comments[250:]
    assert "1 same" in ours["body"]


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
    github.comment(text, status=2)
    assert ["no verdict" in comment["body"] for comment in github.comments] == [True]


def test_a_pull_request_that_has_moved_on_gets_no_comment(github):
    github.pulls[0]["head"]["sha"] = "c" * 40
    github.comment(comparison([]).to_json())
    assert github.comments == []


def test_rate_limits_are_waited_out_and_refusals_are_explained(github):
    github.errors += [
        (429, {}, {"Retry-After": "0"}),
        (403, {}, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()))}),
        (502, {}),
    ]
    github.comment(comparison([]).to_json())
    assert len(github.comments) == 1
    github.errors.append((403, {"message": "Resource not accessible by integration"}))
    assert "pull-requests: write" in github.comment(comparison([]).to_json(), status=2).stderr


def test_users_text_stays_text_in_markdown():
    from markdown_it import MarkdownIt

    hostile = "`a|b\\|` <img src=x> [l](http://x) @team #1\n# **h**"
    result = comparison([case(hostile, "broken", reason=hostile, why=[hostile])])
    result.notes, result.base.label = [hostile], hostile
    for text in (
        report.markdown(result),
        tables.markdown([tables.Table(hostile, [hostile], [[hostile]])]),
    ):
        page = MarkdownIt("commonmark").enable("table").render(text)
        outside_code = re.sub(r"<code>.*?</code>", "", page)
        assert not re.search(r"<img|<a |<h1|@team|#1|<strong>h", outside_code)
        assert page.count("<td") == len(re.findall("<th[ >]", page))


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


def test_the_job_that_runs_a_forks_code_can_write_nothing():
    text = (ROOT / ".github/workflows/benchmark-pr.yml").read_text()
    workflow = yaml.safe_load(text)
    assert workflow["permissions"] == {"contents": "read"}
    assert not any("permissions" in job for job in workflow["jobs"].values())
    assert not re.search(r"secrets\.\w", text)


def test_the_documented_workflow_passes_actionlint(tmp_path):
    (example,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/github.md").read_text(), re.DOTALL)
    (tmp_path / "example.yml").write_text(example)
    assert run(["actionlint", "example.yml"], tmp_path).stdout == ""
