"""Runs our workflows as GitHub would: their own conditions and shell steps, on a local remote.

Only the actions of others are stood in for. Each job gets a new home folder and a new clone.
"""

import json
import os
import re
import select
import shutil
import subprocess
from pathlib import Path

import yaml

from scratch import FORKS, ROOT, _command_line, run

# Hands its arguments to the tests' process, which has done the importing.
TORCHPACE = """#!/bin/bash
cd "$CALLS" && : > out && : > err
printf '%s\\0' "$OLDPWD" "$@" > arguments && env -0 > variables
echo > asked && read -r status < answered
cat out err
exit "$status"
"""
# torchpace is installed already.
PYTHON = '#!/bin/sh\ntest "$1 $2 $3" = "-m pip install"\n'
LEVELS = [None, "read", "write"]


def load(path):
    return yaml.safe_load(path.read_text(encoding="utf-8"))


def evaluate(expression, context, failed=False):
    def look_up(name):
        value = context
        for key in name.split("."):
            value = value.get(key, "") if isinstance(value, dict) else ""
        return value

    def python(token):
        word = token[0]
        if word in (words := {"&&": "and", "||": "or", "!": "not "}):
            return words[word]
        return word if word[0] == "'" or word[-1] == "(" else f"look_up({word!r})"

    code = re.sub(r"'[^']*'|&&|\|\||!(?!=)|[a-z][\w.-]*\(?", python, expression)
    functions = {"always": lambda: True, "cancelled": lambda: False, "success": lambda: not failed}
    return eval(code, {"look_up": look_up, "fromJSON": json.loads, **functions})


def filled(value, context):
    if isinstance(value, dict):
        return {key: filled(one, context) for key, one in value.items()}
    if not isinstance(value, str):
        return value
    if whole := re.fullmatch(r"\$\{\{([^}]*)}}", value):
        return evaluate(whole[1].strip(), context)
    return re.sub(r"\$\{\{ *(.*?)}}", lambda found: text(evaluate(found[1], context)), value)


def text(value):
    return value if isinstance(value, str) else json.dumps(value)


def texts(values, context):
    return {name: text(value) for name, value in filled(values or {}, context).items()}


def is_due(item, context, failed):
    condition = item.get("if", "success()").removeprefix("${{").removesuffix("}}")
    if not re.search(r"(always|cancelled|success)\(", condition):
        condition = f"success() && ({condition})"
    return evaluate(f"({condition})", context, failed)


def inputs(declared, given):
    assert given.keys() <= declared.keys()
    return {name: about["default"] for name, about in declared.items()} | given


class Run:
    """One run of a job, which may call a workflow of ours. `results` has how each job ended."""

    def __init__(self, folder, origin, variables, caller, name, event, ref):
        self.folder, self.origin, self.variables = folder, origin, variables
        self.artifacts = folder / f"artifacts-{len(list(folder.glob('artifacts-*')))}"
        self.artifacts.mkdir(parents=True)
        (folder / "event.json").write_text(json.dumps(event))
        self.github = {
            "event": event, "event_name": name, "ref": ref, "repository": "o/r", "token": "token",
            "run_id": self.artifacts.name, "run_attempt": 0, "action_path": str(ROOT),
        }  # fmt: skip
        self.workflow, self.inputs = {"jobs": {"verdict": caller}}, {}
        if "uses" in caller:
            self._call(caller)
        self.results, self.outputs, self.log, self.summary = {}, {}, "", ""
        self.passed = set()

    def _call(self, caller):
        self.workflow = load(ROOT / ".github/workflows" / Path(caller["uses"].split("@")[0]).name)
        # YAML reads the key `on` as true.
        called = self.workflow[True]
        declared = called["workflow_call"]["inputs"] if isinstance(called, dict) else {}
        self.inputs = inputs(declared, filled(caller.get("with", {}), {}))
        for job in self.workflow["jobs"].values():
            for scope, level in job.get("permissions", {}).items():
                assert LEVELS.index(level) <= LEVELS.index(caller["permissions"].get(scope))

    def attempt(self):
        """After the first, this is "Re-run failed jobs"."""
        self.github["run_attempt"] += 1
        self.log = self.summary = ""
        for name, job in self.workflow["jobs"].items():
            needs = job.get("needs", [])
            needs = {
                one: {"result": self.results[one], "outputs": self.outputs.get(one)}
                for one in ([needs] if isinstance(needs, str) else needs)
            }
            context = {"github": self.github, "inputs": self.inputs, "needs": needs}
            if not is_due(job, context, any(n["result"] != "success" for n in needs.values())):
                self.results[name] = "skipped"
                continue
            shards = filled(job.get("strategy", {}), context).get("matrix", {}).get("shard", [0])
            for shard in shards:
                again = (name, shard) not in self.passed
                if again and self._job(name, job, context | {"matrix": {"shard": shard}}):
                    self.passed.add((name, shard))
            whole = all((name, shard) in self.passed for shard in shards)
            self.results[name] = "success" if whole else "failure"
        return self

    def _job(self, name, job, context):
        self.home = self.folder / "home"
        shutil.rmtree(self.home, ignore_errors=True)
        for part in ("work", "temp", "bin"):
            (self.home / part).mkdir(parents=True)
        for program, script in ("torchpace", TORCHPACE), ("python", PYTHON):
            (self.home / "bin" / program).write_text(script)
            (self.home / "bin" / program).chmod(0o755)
        for pipe in ("asked", "answered"):
            os.mkfifo(self.home / pipe)
        runner = {"environment": "github-hosted", "temp": str(self.home / "temp")}
        context = context | {"runner": runner, "steps": {}}
        self.at_the_end = []
        passed = self._steps(job["steps"], context, texts(self.workflow.get("env"), context))
        for step in self.at_the_end * passed:
            step()
        self.outputs[name] = texts(job.get("outputs"), context)
        return passed

    def _steps(self, steps, context, variables):
        failed = False
        for step in (one for one in steps if is_due(one, context, failed)):
            own = variables | texts(step.get("env"), context)
            given, outputs = texts(step.get("with"), context), {}
            if "run" in step:
                passed = self._shell(filled(step, context), own, outputs)
            elif step["uses"] == "$/.":
                action = load(ROOT / "action.yml")
                inner = context | {"inputs": inputs(action["inputs"], given), "steps": {}}
                passed = self._steps(action["runs"]["steps"], inner, own)
            else:
                name = re.sub(r"\W", "_", step["uses"].partition("@")[0].removeprefix("actions/"))
                outputs = getattr(self, name)(given) or {}
                passed = "error" not in outputs
            outcome = "success" if passed else "failure"
            context["steps"][step.get("id")] = {"outputs": outputs, "outcome": outcome}
            failed |= not passed and not step.get("continue-on-error")
        return not failed

    def _shell(self, step, variables, outputs):
        files = {f"GITHUB_{name}": self.home / name for name in ("OUTPUT", "STEP_SUMMARY", "PATH")}
        for path in files.values():
            path.write_text("")
        variables = {
            **{name: value for name, value in os.environ.items() if name != "XDG_CACHE_HOME"},
            **{name: value for name, value in self.variables.items() if name != "GITHUB_TOKEN"},
            **files,
            "CALLS": self.home,
            "HOME": self.home,
            "PATH": f"{self.home / 'bin'}:{os.environ['PATH']}",
            "RUNNER_TEMP": self.home / "temp",
            "GITHUB_EVENT_NAME": self.github["event_name"],
            "GITHUB_EVENT_PATH": self.folder / "event.json",
            "GITHUB_RUN_ID": self.github["run_id"],
            **variables,
        }
        folder = self.home / "work" / step.get("working-directory", "")
        with (self.home / "log").open("w+") as log, (self.home / "asked").open("r+b", 0) as asked:
            command = ["bash", "-eo", "pipefail", "-c", step["run"]]
            shell = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
            while shell.poll() is None:
                if select.select([asked], [], [], 0.01)[0]:
                    asked.read(1)
                    (self.home / "answered").write_text(f"{self._torchpace()}\n")
            log.seek(0)
            self.log += log.read()
        assert "Traceback" not in self.log, self.log
        self.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        outputs.update(re.findall("(.*?)=(.*)", files["GITHUB_OUTPUT"].read_text()))
        return shell.returncode == 0

    def _torchpace(self):
        (folder, *arguments), variables = (
            (self.home / name).read_text().split("\0")[:-1] for name in ("arguments", "variables")
        )
        variables = dict(one.split("=", 1) for one in variables)
        # No test may reach out to PyTorch's index.
        self.log += f"index: {variables.pop('PIP_EXTRA_INDEX_URL', '')}\n"
        given = arguments, folder, variables, (self.home / "out", self.home / "err")
        process = FORKS.Process(target=_command_line, args=given)
        process.start()
        process.join()
        return process.exitcode

    def _path(self, given):
        return self.home / "work" / re.sub("^~", str(self.home), given["path"])

    def setup_python(self, given):
        return {} if given["python-version"] == "3.11" else {"error": "no such build"}

    def checkout(self, given):
        """As the real one leaves it: no origin/HEAD, and no local branch but the pushed one."""
        ref, deep = given.get("ref", self.github["ref"]), given.get("fetch-depth") == "0"
        wanted = ["+refs/heads/*:refs/remotes/origin/*", "--tags"] if deep else ["--depth=1"]
        branch = ref.removeprefix("refs/heads/")
        for arguments in (
            ["init", "--initial-branch=unborn"],
            ["remote", "add", "origin", self.origin.as_uri()],
            ["-c", "remote.origin.followRemoteHEAD=never", "fetch", "origin", ref, *wanted],
            ["checkout", *(["-B", branch] if branch != ref else []), "FETCH_HEAD"],
        ):
            run(["git", *arguments], self.home / "work")

    def upload_artifact(self, given):
        place = self.artifacts / given["name"]
        if place.exists() and given.get("overwrite") != "true":
            return {"error": "an artifact of that name exists"}
        if any(path.is_file() for path in self._path(given).rglob("*")):
            shutil.rmtree(place, ignore_errors=True)
            shutil.copytree(self._path(given), place)
        return {"artifact_id": str(len(list(self.folder.glob("artifacts-*/*"))))}

    upload_pages_artifact = upload_artifact

    def download_artifact(self, given):
        of_run = self.folder / given.get("run-id", self.artifacts.name)
        found = list(of_run.glob(given.get("name") or given["pattern"]))
        for one in found:
            shutil.copytree(one, self._path(given) / (one.name if found[1:] else ""))
        return {"error": "no such artifact"} if "name" in given and not found else {}

    def cache_restore(self, given):
        entries = sorted(self.folder.glob("caches/*"), key=lambda path: -path.stat().st_ctime_ns)
        for start in (given["key"], *given["restore-keys"].split()):
            for entry in (one for one in entries if one.name.startswith(start)):
                shutil.copytree(entry, self._path(given), symlinks=True, dirs_exist_ok=True)
                self.log += f"restored {entry.name}\n"
                return {"cache-matched-key": entry.name}
        return {}

    def cache_save(self, given):
        entry = self.folder / "caches" / given["key"]
        if self._path(given).exists() and not entry.exists():
            shutil.copytree(self._path(given), entry, symlinks=True)

    def cache(self, given):
        self.at_the_end.append(lambda: self.cache_save(given))
        return self.cache_restore(given)
