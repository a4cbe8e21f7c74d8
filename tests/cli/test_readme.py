"""The README's first command, as written, in a library that has never met torchpace."""

import re
import shlex

import pytest

from libraries import library
from scratch import ROOT

TORCH = re.search(r"torch==[\d.]+", (ROOT / "workloads/pyproject.toml").read_text())[0]
PACKAGING = f"""
    [project]
    name = "fitting"
    version = "1"
    dependencies = ["{TORCH}"]
"""
LIB = """
    import torch
    def fit(weights, path):
        optimiser = torch.optim.SGD([weights], lr=0.1)
        for _ in range({}):
            weights.square().sum().backward()
            optimiser.step()
        torch.save(weights, path)
"""
TEST = """
    import fitting, torch
    def test_fit():
        fitting.fit(torch.ones(4, requires_grad=True), "checkpoints/best.pt")
"""


@pytest.mark.slow
def test_it_finds_a_regression_and_leaves_the_checkout_as_it_was(tmp_path):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    command = shlex.split(
        re.search(r"^torchpace compare .*", readme, re.MULTILINE)[0], comments=True
    )
    files = {
        "pyproject.toml": PACKAGING,
        "fitting/__init__.py": LIB.format(2),
        "tests/test_fit.py": TEST,
        ".gitignore": "/checkpoints",
        "checkpoints/best.pt": "A week of training",
    }
    project = library(tmp_path / "fitting", files)
    project.write({"fitting/__init__.py": LIB.format(40)})
    report = project.torchpace(*command[1:], status=1).stdout
    assert report.startswith("Fails")
    assert "operators at fitting/__init__.py:6" in report
    assert (project.path / "checkpoints/best.pt").read_text() == "A week of training"
    assert project.git("status", "--short") == "M fitting/__init__.py"
