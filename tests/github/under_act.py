"""The workflows that `init` writes, under act. `make workflows` runs these, and `make test` not."""

import json
import re
import tarfile

import pytest
from test_workflows import Hosted

import act
import github_standin

SUITE = """
    import lib
    def time_total(): lib.total()
    def track_size(): return lib.SIZE
    track_size.better = "lower"
"""


def code(repeats=1, size=100):
    return {"lib.py": f"SIZE = {size}\ndef total(): return sum(range({repeats * 20_000}))"}


class Acted(Hosted):
    def adopt(self):
        self.commit("A library", code())
        self.torchpace("init", "--uses", act.ADDRESS)
        test = "import lib\ndef test_total(): assert lib.total()"
        return self.commit(
            "Add benchmarks", {"benchmarks/example.py": SUITE, "tests/test_a.py": test}
        )

    def start_run(self, workflow, name, event, ref="refs/heads/trunk", **given):
        text = (self.path / f".github/workflows/benchmark-{workflow}.yml").read_text()
        path = self.folder / "workflow.yml"
        path.write_text(text + f"    with: {json.dumps(given)}\n" * bool(given))
        event = event | {"repository": {"default_branch": "trunk"}}
        place = {"GITHUB_REF": ref, "SHA_REF": self.git("rev-parse", ref)}
        with act.serving_git(self.path) as url:
            variables = self.api.variables | place | {"GITHUB_SERVER_URL": url}
            return self.runner.run(path, name, event, variables)

    def artifact(self, done, name):
        return self.runner.artifacts / str(done.id) / name


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return act.Runner(tmp_path_factory.mktemp("runner"))


@pytest.fixture
def hosted(runner, tmp_path):
    with github_standin.serving() as api:
        hosted = Acted(tmp_path, api)
        hosted.runner, hosted.base = runner, hosted.adopt()
        yield hosted


def failed_jobs(done):
    return re.findall(r"/(\w+)[-\d ]*\] 🏁  Job failed", done.stdout)


def test_a_slower_pull_request_fails_and_gets_its_comment(hosted):
    hosted.branch()
    hosted.commit("Slower", code(repeats=3))
    done = hosted.pull_request(quiet=True)
    assert failed_jobs(done) == ["compare", "verdict"], done.stdout
    assert re.search(r"Fails: 1 regression.*time_total.*× slower", hosted.comment, re.DOTALL)
    assert "Cache saved" in done.stdout


def test_a_fork_gets_its_comment_afterwards(hosted):
    hosted.branch()
    head = hosted.commit("Larger", code(size=150))
    done = hosted.pull_request(home="fork/r", args="-b size")
    assert failed_jobs(done) == ["compare", "verdict"], done.stdout
    assert not hosted.api.requests
    ended = {"event": "pull_request", "conclusion": "failure", "id": done.id, "head_sha": head}
    ended |= {"head_branch": "topic", "head_repository": {"id": 2, "owner": {"login": "fork"}}}
    after = hosted.start_run("comment", "workflow_run", {"workflow_run": ended})
    assert after.returncode == 0, after.stdout
    assert "1.50× larger" in hosted.comment


def test_a_merge_queue_is_judged_in_two_shards_by_benchmarks_and_tests(hosted):
    hosted.branch()
    group = {"base_sha": hosted.base, "head_sha": hosted.commit("Queued", code(size=50))}
    event = "merge_group", {"merge_group": group}, "refs/heads/topic"
    done = hosted.start_run("pr", *event, shards=2, tests="tests")
    assert done.returncode == 0, done.stdout
    assert hosted.artifact(done, "torchpace-shard-2/comparison.json").is_file()
    joined = json.loads(hosted.artifact(done, "comparison/comparison.json").read_text())
    verdicts = {case["name"]: case["verdict"] for case in joined["cases"]}
    assert (verdicts["example.track_size"], joined["tests"]["total"]) == ("smaller", 1)
    assert not hosted.api.requests


def test_the_history_is_stored_and_its_site_deployed(hosted):
    larger = hosted.commit("Larger", code(size=150))
    done = hosted.start_run("history", "push", {}, args="-b size --last=3")
    assert done.returncode == 0, done.stdout
    assert larger[:8] in hosted.git("ls-tree", "-r", "results")
    (deployment,) = hosted.api.deployments
    wanted = {"artifact_id": 42, "pages_build_version": hosted.git("rev-parse", "results")}
    assert wanted.items() <= deployment.items()
    with tarfile.open(hosted.artifact(done, "site-history-1/artifact.tar")) as site:
        assert "1.50×" in site.extractfile("./index.html").read().decode()
