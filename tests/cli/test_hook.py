"""The pre-commit hook's command, run by git itself in the middle of a commit."""

import re
import sys

import pytest

from libraries import library
from scratch import ROOT, run

LIB = "import torch\ndef total(x):\n    return {}"
TESTS = "import lib, torch\ndef test_it():\n    lib.total(torch.ones(2, 3))"


@pytest.mark.slow
def test_it_stops_a_commit_that_adds_a_loop_and_leaves_what_is_staged(tmp_path):
    entry = re.search(r"entry: (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text())[1]
    project = library(
        tmp_path / "lib", {"lib.py": LIB.format("x.sum(1)"), "tests/test_it.py": TESTS}
    )
    hook = (
        f"#!/bin/sh\nexec '{sys.executable}' -m {entry} --tests=tests --python='{sys.executable}'"
    )
    project.write({".git/hooks/pre-commit": hook})
    (project.path / ".git/hooks/pre-commit").chmod(0o755)
    project.write({"lib.py": LIB.format("torch.stack([row.sum() for row in x])")})
    assert "total, lib.py:3" in run(["git", "commit", "-am", "Loop"], project.path, status=1).stderr
    project.commit("Harmless", {"lib.py": LIB.format("x.sum(-1)")})
    assert project.git("status", "--short") == ""
    assert "x.sum(-1)" in project.git("show", "HEAD:lib.py")
