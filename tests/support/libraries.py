"""Small libraries that have ordinary tests, and no config."""

import sys

from scratch import Scratch

OPTIONS = "--tests", "tests", "--python", sys.executable
# For where the time is beside the point.
LAX = "--budget=0", "--floor=1000%"
# The plugins of torchpace's own environment would take longer to load than these tests to run.
LEAN = {"pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload"}


def library(path, files):
    path.mkdir()
    project = Scratch(path)
    project.git("init", "--initial-branch=main")
    project.commit("Base", {**LEAN, **files})
    return project


def states(data):
    """Of a comparison's edits, by function or else by file."""
    return {edit["function"] or edit["path"]: edit["state"] for edit in data["edits"]}
