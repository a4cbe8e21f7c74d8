"""What a step learns from GitHub's runner, and what it tells the steps after it."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchpace.basics import files
from torchpace.checkout.git import Repository
from torchpace.errors import UsageError
from torchpace.records.findings import Finding

# What a workflow command would otherwise read as its own.
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = {**_IN_MESSAGE, **str.maketrans({":": "%3A", ",": "%2C"})}


def variable(name: str) -> str:
    if not os.environ.get(name):
        raise UsageError(f"{name} is not set. This command is a step of a GitHub workflow")
    return os.environ[name]


def repository_url() -> str:
    return f"{variable('GITHUB_SERVER_URL')}/{variable('GITHUB_REPOSITORY')}"


def event() -> dict[str, Any]:
    payload: dict[str, Any] = json.loads(files.read(Path(variable("GITHUB_EVENT_PATH"))))
    return payload


def folder(name: str) -> Path:
    """A folder outside the checkout, which the runner empties after each job."""
    return Path(variable("RUNNER_TEMP"), f"torchpace-{name}")


def output(name: str, value: object) -> None:
    files.append(Path(variable("GITHUB_OUTPUT")), f"{name}={value}\n")


def checkout() -> Repository:
    """The job's clone. actions/checkout does not record the default branch in it, so this does."""
    repository = Repository.around(Path.cwd())
    if repository is None:
        raise UsageError("there is no clone here. Run actions/checkout first, with fetch-depth: 0")
    if branch := event().get("repository", {}).get("default_branch"):
        repository.ask("remote", "set-head", "origin", branch)
    return repository


def compared() -> tuple[str, str]:
    """The base and the head of the pull request, or of the merge queue's group."""
    if os.environ.get("GITHUB_EVENT_NAME") == "pull_request_target":
        raise UsageError(
            "pull_request_target would run a fork's code with a token that can write. Use"
            " pull_request, and comment.yml for the comment"
        )
    payload = event()
    if pull := payload.get("pull_request"):
        return pull["base"]["sha"], pull["head"]["sha"]
    if group := payload.get("merge_group"):
        return group["base_sha"], group["head_sha"]
    raise UsageError("a verdict needs a pull_request or a merge_group event. Name them under `on:`")


def annotate(findings: Sequence[Finding]) -> None:
    """Put them on the pull request's lines. GitHub takes ten of each level from one step."""
    for severity, level in ("error", "error"), ("warning", "warning"), ("note", "notice"):
        for finding in [each for each in findings if each.severity == severity][:10]:
            named = {
                "file": finding.path,
                "line": finding.line,
                "title": f"torchpace: {finding.kind}",
            }
            properties = (f"{k}={str(v).translate(_IN_PROPERTY)}" for k, v in named.items() if v)
            print(f"::{level} {','.join(properties)}::{finding.message.translate(_IN_MESSAGE)}")
