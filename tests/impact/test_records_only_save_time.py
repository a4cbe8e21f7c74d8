"""With the records of earlier comparisons or without them, a verdict is the same."""

import random

import pytest

from libraries import LAX, OPTIONS, library, states
from scratch import strict_json

LIB = """
    import os, pathlib
    ROOT = pathlib.Path(__file__).parent
    def first():
        return {first}
    def second():
        return {second}
    def third():
        return {third}
    class Base:
        def run(self):
            return first()
    class Job(Base):
        {method}
    chosen = {alias}
    def by_variable():
        return third() if os.environ.get("MODE") == "third" else 0
    def by_file():
        path = ROOT / "local.txt"
        return second() if path.exists() and path.read_text() == "second" else 0
"""
CALLS = {
    "method": "lib.Job().run()",
    "alias": "lib.chosen()",
    "variable": "lib.by_variable()",
    "file": "lib.by_file()",
}
TESTS = "import lib, os, pytest\n" + "".join(
    f"def test_{name}():\n    {call}\n" for name, call in CALLS.items()
)
TESTS += "def test_skip():\n    os.environ.get('MODE') or pytest.skip('no mode'), lib.third()\n"
BENCHMARKS = "import lib\nbetter = 'lower'\n" + "".join(
    f"def track_{name}():\n    return 1 + {call}\n" for name, call in CALLS.items()
)
ASV = '{"version": 1, "repo": ".", "environment_type": "existing", "build_command": []}'
SUITES = {
    "tests": ({"tests/test_it.py": TESTS}, (*OPTIONS, *LAX)),
    "benchmarks": (
        {"benchmarks/__init__.py": "", "benchmarks/suite.py": BENCHMARKS, "asv.conf.json": ASV},
        (),
    ),
}


class History:
    """A library whose code, variables and ignored files change at random."""

    def __init__(self, path, files, seed, monkeypatch):
        self.draw, self.monkeypatch = random.Random(seed), monkeypatch
        self.code = {"first": 1, "second": 1, "third": 1, "method": "pass", "alias": "first"}
        files = {**files, "lib.py": LIB.format(**self.code), ".gitignore": "local.txt\n/env"}
        self.project = library(path, files)

    def step(self):
        """Changes the surroundings, perhaps commits the last edit, and makes another."""
        draw, local = self.draw, self.project.path / "local.txt"
        self.monkeypatch.setenv("MODE", draw.choice(["", "third", "other"]))
        if draw.random() < 0.5:
            local.unlink() if local.exists() else local.write_text(draw.choice(["second", "none"]))
        if draw.random() < 0.6:
            self.project.commit("A step")
        name = draw.choice([*self.code, "second", "third"])
        others = {"method": ["pass", "def run(self): return third()"], "alias": ["first", "second"]}
        values = others.get(name, range(1, 9))
        self.code[name] = draw.choice([value for value in values if value != self.code[name]])
        self.project.write({"lib.py": LIB.format(**self.code)})

    def verdict(self, options, cache):
        self.monkeypatch.setenv("TORCHPACE_WORK_CACHE", str(cache))
        output = self.project.path.parent / "result.json"
        done = self.project.torchpace("compare", "HEAD", *options, f"--json={output}", status=None)
        data = strict_json(output.read_text(encoding="utf-8"))
        failing = {case["name"] for case in data["cases"] if case["regression"]}
        return done.returncode, states(data), failing


@pytest.mark.slow
@pytest.mark.parametrize("kind", SUITES)
@pytest.mark.parametrize("seed", [1, 2])
def test_a_record_changes_no_verdict(tmp_path, monkeypatch, kind, seed):
    files, options = SUITES[kind]
    history, seen = History(tmp_path / "lib", files, seed, monkeypatch), set()
    for step in range(10):
        history.step()
        with_records = history.verdict(options, tmp_path / "kept")
        assert with_records == history.verdict(options, tmp_path / f"fresh{step}"), history.code
        seen.update(with_records[1].values())
    assert "judged" in seen
