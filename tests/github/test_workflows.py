"""The workflows that `init` writes, run on a project with unusual names for branch and folders."""

import json
import re
import shutil

import pytest

import actions
import github_standin
from scratch import CONFIG, ROOT, Scratch, counter, run

WORKFLOWS = ROOT / ".github/workflows"
SUITE = """
    import lib
    better = "lower"
    def track_a(): return lib.A
    def track_b(): return lib.B
"""
ADOPTED = {
    "perf/asv.conf.json": json.dumps({**CONFIG, "repo": "..", "benchmark_dir": "my suite"}),
    "perf/my suite/__init__.py": "",
    "perf/my suite/counts.py": SUITE,
}


def counts(a=100, b=100):
    return {"lib.py": f"A, B = {a}, {b}"}


class Hosted(Scratch):
    """A repository on GitHub. Its checkout is only there to make commits with."""

    def __init__(self, folder, api):
        super().__init__(folder / "origin")
        self.folder, self.api = folder, api
        self.path.mkdir()
        self.git("init", "--initial-branch=trunk")
        self.first = self.commit("Start", counts())

    def adopt(self):
        self.write(ADOPTED)
        self.torchpace("init", "--uses", "o/torchpace@v1")
        self.callers = {
            name: next(iter(actions.load(path)["jobs"].values()))
            for path in self.path.glob(".github/workflows/*")
            if (name := path.stem.removeprefix("benchmark-"))
        }
        return self.commit("Add benchmarks")

    def start_run(self, workflow, name, event, ref="refs/heads/trunk", **given):
        caller = self.callers[workflow]
        caller = caller | {"with": caller.get("with", {}) | given}
        event = event | {"repository": {"default_branch": "trunk"}}
        arguments = self.folder, self.path, self.api.variables, caller, name, event, ref
        return actions.Run(*arguments).attempt()

    def branch(self, start="trunk"):
        self.git("checkout", "-B", "topic", start)

    def pull_request(self, home="o/r", **given):
        """Of the branch `topic`. The run gets the commit that merging it would make."""
        base, head = self.git("rev-parse", "trunk", "topic").split()
        self.git("checkout", "--detach", base)
        self.git("merge", "--no-ff", "topic")
        self.git("update-ref", "refs/pull/7/merge", "HEAD")
        self.git("checkout", "topic")
        self.api.pulls = [{"number": 7, "head": {"sha": head}}]
        repository = {"full_name": home, "owner": {"login": "fork"}}
        pull = {"base": {"sha": base}, "head": {"sha": head, "ref": "topic", "repo": repository}}
        event = {"pull_request": pull}
        return self.start_run("pr", "pull_request", event, "refs/pull/7/merge", **given)

    def comment_after(self, done, home):
        repository = {"full_name": home, "owner": {"login": "fork"}}
        ended = {"event": "pull_request", "conclusion": "failure", "id": done.github["run_id"]}
        ended |= {"head_sha": self.git("rev-parse", "topic"), "head_branch": "topic"}
        event = {"workflow_run": ended | {"head_repository": repository}}
        after = self.start_run("comment", "workflow_run", event)
        assert after.results == {"comment": "success"}, after.log
        return after

    @property
    def comment(self):
        (only,) = self.api.comments
        return only["body"]


@pytest.fixture
def hosted(tmp_path):
    with github_standin.serving() as api:
        yield Hosted(tmp_path, api)


def passes(done):
    assert done.results["verdict"] in ("success", "failure")
    return done.results["verdict"] == "success"


@pytest.mark.slow
def test_a_regression_fails_in_its_shard_until_a_commit_accepts_it(hosted):
    hosted.adopt()
    hosted.branch()
    hosted.commit("Slower", counts(b=150))
    done = hosted.pull_request(shards=2)
    assert not passes(done), done.log
    assert "download.pytorch.org/whl/cpu" in done.log
    assert "1 regression" in done.summary
    assert (done.artifacts / "comparison/comparison.html").is_file()
    # So "Re-run failed jobs" measures it again.
    assert sum(("compare", shard) in done.passed for shard in (1, 2)) == 1

    (trailer,) = re.findall(r"Perf-Accept: [^`\n]+", hosted.comment)
    hosted.commit(f"It is worth it\n\n{trailer}")
    assert passes(hosted.pull_request())
    assert "accepted" in hosted.comment


def test_the_change_that_adds_the_config_passes_and_so_does_one_from_before_it(hosted):
    hosted.branch()
    adopted = hosted.adopt()
    done = hosted.pull_request()
    assert passes(done), done.log
    assert "own was used" in hosted.comment

    hosted.git("branch", "--force", "trunk", adopted)
    hosted.branch(hosted.first)
    hosted.commit("Faster", counts(a=50))
    # This time by the Action alone.
    checkout = {"uses": "actions/checkout", "with": {"fetch-depth": 0}}
    action = {"uses": "$/.", "with": hosted.callers["pr"]["with"] | {"comment": "false"}}
    hosted.callers["pr"] = {"steps": [checkout, action]}
    done = hosted.pull_request()
    assert passes(done), done.log
    assert "1 smaller · 1 same" in done.summary
    assert "own was used" in hosted.comment
    hosted.comment_after(done, "o/r")
    assert "1 smaller · 1 same" in hosted.comment

    action["with"] |= {"python-version": "3.0"}
    done = hosted.pull_request()
    assert not passes(done)
    assert "this runner has no python3.0 with venv" in done.log


def test_ordinary_tests_judge_in_shards_and_a_quiet_pass_gets_no_comment(hosted):
    hosted.adopt()
    hosted.git("rm", "-r", "perf")
    test = "import lib\ndef test_f(): assert lib.f() > 0"
    hosted.commit(
        "Tests", {"my tests/test_it.py": test, "lib.py": "def f(): return 1\ndef g(): return 1"}
    )
    hosted.branch()
    hosted.commit("Unused", {"lib.py": "def f(): return 1\ndef g(): return 2"})
    given = {"args": "--python=same", "tests": "my tests", "quiet": True, "shards": 2}
    done = hosted.pull_request(**given)
    assert passes(done), done.log
    assert "no test runs the change" in done.summary
    assert {path.parts[-4][:5] for path in hosted.folder.glob("caches/**/records/*")} == {"work-"}
    assert "nothing to act on" in hosted.comment_after(done, "fork/r").log
    assert not hosted.api.comments


def test_deleting_the_benchmarks_does_not_leave_a_change_to_the_tests(project):
    project.commit("Tests", {**counter(100), "tests/test_it.py": "def test_it(): pass"})
    project.git("rm", "-r", "benchmarks")
    project.commit("Larger", {"lib.py": "N = 150"})
    found = project.compare("HEAD^", "HEAD", "--base-suite", "--tests=tests", status=3)[1]
    assert found["track_n"]["ratio"] == 1.5


def test_a_fork_cannot_loosen_its_own_check_and_gets_its_comment_afterwards(hosted):
    hosted.adopt()
    hosted.branch()
    loose = json.loads(ADOPTED["perf/asv.conf.json"]) | {"regressions_thresholds": {".*": 9}}
    suite = {"perf/my suite/counts.py": SUITE.replace("lib.A", "100")}
    hosted.commit("Hide", {**counts(a=150), **suite, "perf/asv.conf.json": json.dumps(loose)})
    done = hosted.pull_request(home="fork/r")
    assert not passes(done), done.log
    assert not hosted.api.requests

    hosted.comment_after(done, "fork/r")
    assert "1 regression" in hosted.comment


@pytest.mark.slow
def test_a_merge_queue_is_judged_and_nothing_passes_unmeasured(hosted, tmp_path):
    base = hosted.adopt()
    hosted.branch()
    (tmp_path / "outage").touch()
    outage = f"import os\nassert not os.path.exists({str(tmp_path / 'outage')!r})\nA = B = 100"
    group = {"base_sha": base, "head_sha": hosted.commit("Queued", {"lib.py": outage})}
    done = hosted.start_run("pr", "merge_group", {"merge_group": group}, "refs/heads/topic")
    assert not passes(done), done.log
    (tmp_path / "outage").unlink()
    assert passes(done.attempt()), done.log

    for name, hint in ("push", "needs a pull_request"), ("pull_request_target", "a fork's code"):
        done = hosted.start_run("pr", name, {})
        assert not passes(done)
        assert hint in done.log


@pytest.mark.slow
def test_history_is_stored_confirmed_filed_and_deployed_anew_each_time(hosted):
    hosted.adopt()
    for _ in range(2):
        hosted.commit("Nothing")
    slower = hosted.commit("Slower", counts(b=150))
    hosted.api.faults = [("POST", (400, {"message": "Pages is not enabled"}))]
    done = hosted.start_run("history", "push", {}, shards=2, issues=True)
    assert [job for job, how in done.results.items() if how != "success"] == ["publish"], done.log
    assert "set the source of Pages" in done.log
    (issue,) = hosted.api.issues
    assert slower in issue["body"]
    assert "_checks/" in hosted.git("ls-tree", "-r", "results")

    assert done.attempt().results["publish"] == "success", done.log
    assert "1.50×" in (done.artifacts / "site-history-2/index.html").read_text()
    done.passed.remove(("publish", 0))
    assert "restored torchpace-publish-" in done.attempt().log
    versions = {deployment["pages_build_version"] for deployment in hosted.api.deployments}
    assert len(versions) == 2
    assert versions <= set(hosted.git("rev-list", "results").split())
    assert len(hosted.api.issues) == 1

    newest = hosted.commit("Nothing")
    done = hosted.start_run("history", "push", {}, pages=False)
    assert set(done.results.values()) == {"success"}, done.log
    uploaded = {path.name[:8] for path in done.artifacts.glob("results.*/*/*-*.json")}
    assert uploaded == {newest[:8]}
    assert newest[:8] in hosted.git("ls-tree", "-r", "results")


def test_jobs_that_run_the_projects_code_can_write_nothing():
    for name, measuring in ("compare", {"compare"}), ("history", {"measure", "confirm"}):
        text = (WORKFLOWS / f"{name}.yml").read_text()
        assert not re.search(r"secrets[.:]\S", text)
        found = {
            name: job["permissions"]
            for name, job in actions.load(WORKFLOWS / f"{name}.yml")["jobs"].items()
            for step in job["steps"]
            if step.get("uses") == "$/." and step["with"].get("command") != "install"
        }
        assert found == {name: {"contents": "read"} for name in measuring}


def test_the_manuals_workflows_and_inits_pass_actionlint_with_the_inputs_that_exist(hosted):
    hosted.adopt()
    folder = hosted.path / ".github/workflows"
    manual = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/github.md").read_text(), re.DOTALL)
    examples = [*manual, *(path.read_text() for path in folder.iterdir())]
    shutil.copytree(WORKFLOWS, folder, dirs_exist_ok=True)
    shutil.copy(ROOT / "action.yml", hosted.path)
    # actionlint checks a call's inputs only within one repository.
    local = r"\w+/torchpace/?(\S*)@\w+"
    paths = [folder / f"example-{number}.yml" for number in range(len(examples))]
    for path, example in zip(paths, examples, strict=True):
        path.write_text(re.sub(local, r"./\1", example))
    assert run(["actionlint", *paths], hosted.path).stdout == ""


@pytest.mark.slow
def test_pytest_benchmarks_with_no_config_get_a_verdict_and_a_site(hosted):
    hosted.adopt()
    hosted.git("rm", "-r", "perf")
    hosted.commit("No config")
    hosted.branch()
    test = "import lib\ndef test_sum(benchmark): assert benchmark(sum, range(lib.A)) < 5000"
    hosted.commit("Add benchmarks", {"speed/test_it.py": test, **counts(a=200)})
    args = "--pytest speed --python=same --budget=0"
    done = hosted.pull_request(args=args)
    assert not passes(done), done.log
    assert "1 broken" in hosted.comment

    hosted.git("branch", "--force", "trunk", hosted.commit("Mend", counts()))
    done = hosted.start_run("history", "push", {}, args=f"{args} --last=1", pages=False)
    assert set(done.results.values()) == {"success"}, done.log
    assert (done.artifacts / "site-history-1/index.html").is_file()
    assert not hosted.api.deployments
