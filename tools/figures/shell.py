"""Scratch repositories, and commands timed in them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from torchpace.basics import files
from torchpace.checkout.git import Repository
from torchpace.records import Comparison


def timed(folder: Path, *arguments: str) -> tuple[float, float]:
    """Seconds that `python -m ARGUMENTS` takes, and its own process's peak resident MiB."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(
        [sys.executable, "-m", *arguments], cwd=folder, stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{' '.join(arguments)} ended with status {process.returncode}")
    return time.perf_counter() - start, peak / 2**20


def compare(
    folder: Path, *arguments: str, tools: str | None = None
) -> tuple[int, float, Comparison]:
    """The status, seconds and result of a comparison, by the torchpace in `tools` if given."""
    with tempfile.TemporaryDirectory() as scratch:
        output, start = Path(scratch) / "result.json", time.perf_counter()
        command = [sys.executable, "-m", "torchpace", "compare", *arguments, f"--json={output}"]
        variables = {**os.environ, "PYTHONPATH": tools} if tools else None
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        if not output.exists():
            sys.exit(done.stderr)
        return done.returncode, time.perf_counter() - start, files.load(output, Comparison)


def commit(folder: Path, subject: str) -> None:
    repository = Repository(folder)
    repository.git("add", "--all")
    identity = "-c", "user.name=torchpace", "-c", "user.email="
    repository.git(*identity, "commit", "--allow-empty", "-m", subject)


def plain_project(folder: Path, suite: str) -> None:
    """An asv project with nothing to build."""
    os.makedirs(folder / "benchmarks")
    (folder / "benchmarks" / "__init__.py").touch()
    (folder / "benchmarks" / "suite.py").write_text(suite)
    config = {
        "version": 1,
        "repo": ".",
        "branches": ["main"],
        "environment_type": "existing",
        "build_command": [],
    }
    (folder / "asv.conf.json").write_text(json.dumps(config))
    Repository(folder).git("init", "--initial-branch=main")
    commit(folder, "Start")
