"""`audit` names each kind of waste at its line, and nothing in code that has none."""

import json

import pytest

from libraries import OPTIONS, library
from scratch import strict_json

LIB = """
    import torch
    def clean(x):
        return x.softmax(-1).sum(0)
    def waits(x):
        return [row.sum().item() for row in x]
    def promotes(x):
        return x + torch.ones(x.shape[-1], dtype=torch.float64)
    def attends(q):
        return (q @ q.mT).softmax(-1) @ q
    class Base:
        def __call__(self, x):
            return self.of(x)
    class Whole(Base):
        def of(self, x):
            return x.sum(1)
    class Looped(Base):
        def of(self, x):
            return [row.sum() for row in x]
    class Log:
        def __init__(self):
            self.losses = []
        def add(self, x):
            self.losses.append(x.exp().sum())
"""
TESTS = """
    import lib, torch
    def test_clean(): lib.clean(torch.ones(2, 3)).tolist()
    def test_waits(): lib.waits(torch.ones(2, 3))
    def test_promotes(): lib.promotes(torch.ones(2, 3))
    def test_attends(): lib.attends(torch.ones(2, 5, 3))
    def test_log(): lib.Log().add(torch.ones(3, requires_grad=True))
    def test_both(): [kind()(torch.ones(2, 3)) for kind in (lib.Whole, lib.Looped)]
    def test_fails(): 1 / 0
"""


@pytest.mark.slow
def test_the_findings_are_the_same_in_json_and_in_sarif(tmp_path):
    project = library(tmp_path / "lib", {"my lib.py": "", "lib.py": LIB, "tests/test_it.py": TESTS})
    files = "--json", tmp_path / "audit.json", "--sarif", tmp_path / "audit.sarif"
    report = project.torchpace("audit", *OPTIONS, *files).stdout
    data = strict_json((tmp_path / "audit.json").read_text())
    found = [(f["kind"], f["function"], f["line"]) for f in data["findings"]]
    assert set(found) == {
        ("waits", "waits", 6),
        ("launches", "waits", 6),
        ("promotion", "promotes", 8),
        ("attention", "attends", 10),
        ("launches", "Looped.of", 19),
        ("kept_memory", "Log.add", 24),
    }
    assert data["passed"]
    assert "1 left out, such as test_it.test_fails" in report
    results = json.loads((tmp_path / "audit.sarif").read_text())["runs"][0]["results"]
    regions = (result["locations"][0]["physicalLocation"]["region"] for result in results)
    assert [region["startLine"] for region in regions] == [line for *_, line in found]
