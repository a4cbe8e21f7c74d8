"""The oldest and the newest Python and torch that a suite's environment may have."""

import shutil

import pytest

from libraries import LAX, library
from scratch import run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("micromamba"), reason="it needs micromamba"),
]

LIB = """
    import time, torch
    def scale(x):
        time.sleep({})
        return x * {}
"""
TEST = """
    import lib, torch
    def test_scale():
        lib.scale(torch.ones(4, requires_grad=True)).sum().backward()
"""


def changed_library(tmp_path, python, torch):
    """The project, and the options that run its tests on these versions."""
    packages = f"python={python}", f"pytorch={torch}.*=cpu*", "pytest"
    run(
        ["micromamba", "create", "-qy", "-p", tmp_path / "env", "-c", "conda-forge", *packages], "/"
    )
    project = library(tmp_path / "lib", {"lib.py": LIB.format(0, 2), "tests/test_it.py": TEST})
    (project.path / "pytest.ini").unlink()
    project.commit("The default plugins")
    project.write({"lib.py": LIB.format(0.05, "x.max().item()")})
    return project, ("--tests", "tests", "--python", tmp_path / "env/bin/python")


@pytest.mark.parametrize(("python", "torch"), [("3.9", "2.5"), ("3.13", "2.14"), ("3.14", "2.10")])
def test_a_change_is_timed_counted_and_placed(tmp_path, python, torch):
    project, options = changed_library(tmp_path, python, torch)
    data, cases = project.compare(*options, status=1)
    assert data["head"]["python"].startswith(python)
    assert cases["test_scale"]["why"][0].startswith("scale takes")
    (waits,) = (row for row in data["work"] if row["counter"] == "synchronisations")
    assert (waits["base"], waits["head"], waits["place"]) == (0, 1, "lib.py:5")
    project.write({"lib.py": LIB.format(0, "2 + x.exp().tanh().sin()")})
    data, _ = project.compare(*options, "--gpu=a100", status=1)
    assert "gpu_seconds" in {finding["kind"] for finding in data["findings"]}


def test_an_older_torch_is_refused(tmp_path):
    project, options = changed_library(tmp_path, "3.11", "2.4")
    done = project.torchpace("compare", *options, *LAX, status=2)
    assert "is too old for its work to be counted. Use 2.5 or later" in done.stderr
