"""Which commits a run covers."""

import io

import pytest

from torchpace.checkout import ranges
from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError
from torchpace.options.shared import Common


def covered(project, spec):
    workspace = Workspace(project.path, Common())
    return [one.commit.subject for one in ranges.of_commits(workspace, spec, None)]


@pytest.fixture
def commits(project):
    return {name: project.commit(name) for name in ("one", "two", "three", "four")}


def test_tags_are_each_tagged_commit_once_and_oldest_first(project, commits):
    with pytest.raises(UsageError, match="TAGS has no commits"):
        covered(project, "TAGS")
    project.git("tag", "v10", commits["three"])
    project.git("tag", "--annotate", "-m", "Release", "v9", commits["one"])
    project.git("tag", "latest", commits["three"])
    project.git("tag", "a-key", project.git("rev-parse", "HEAD:lib.py"))
    project.git("switch", "-c", "maintenance", commits["three"])
    project.git("tag", "v10.1", project.commit("patch"))
    assert covered(project, "TAGS") == ["one", "three", "patch"]


def test_a_hashfile_as_people_save_it_names_each_commit_once(project, commits, monkeypatch):
    project.git("tag", "v1", commits["one"])
    path = project.path / "my hashes.txt"
    text = f"# Releases\r\n{commits['three'][:9]}  # slow\r\n\r\nv1\r\n{commits['three']}\r\n"
    path.write_text(text, encoding="utf-8-sig", newline="")
    assert covered(project, f"HASHFILE:{path}") == ["one", "three"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\ufeff" + text))
    assert covered(project, "HASHFILE:-") == ["one", "three"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "no file"),
        ("# Nothing\n", "has no commits"),
        ("HEAD\nv7\n", "line 2: unknown ref v7"),
    ],
)
def test_a_wrong_hashfile_is_refused_before_anything_runs(project, text, words):
    path = project.path / "hashes"
    if text:
        path.write_text(text)
    with pytest.raises(UsageError, match=words):
        covered(project, f"HASHFILE:{path}")
