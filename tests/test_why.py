"""Planted causes, each of which must be named in the first line."""

import json

import pytest

from scratch import Scratch

SUITE = """
    import torch, lib
    class Model:
        params = {names}
        def setup(self, name):
            if not hasattr(self, "x"):
                self.x, self.w = torch.rand(512, 1024), torch.rand(1024, 4)
        def time_call(self, name):
            getattr(lib, name)(self.x, self.w)
"""
BASE = """
import torch
def clone(x, w): return x @ w
def cast(x, w): return x @ w
def loop(x, w): return x @ w
def overhead(x, w): return x @ w
def spin(x, w): return x @ w
def shape(x, w): return x @ w
def _inner(x, w): return (x @ w).sin()
_compiled = []
def graph(x, w):
    if not _compiled:
        _compiled.append(torch.compile(_inner, backend="eager"))
    return _compiled[0](x, w)
"""
HEAD = """
def clone(x, w): return x.clone() @ w
def cast(x, w): return (x.double() @ w.double()).float()
def loop(x, w): return torch.stack([row @ w for row in x])
def validate(i): return i
def overhead(x, w):
    for i in range(5000): validate(i)
    return x @ w
def spin(x, w):
    for i in range(500_000): pass
    return x @ w
def shape(x, w): return x @ torch.empty(1024, 512)
def _inner(x, w):
    y = x @ w
    torch._dynamo.graph_break()
    return y.sin()
"""
EXPECTED = {
    "clone": ["aten::clone: 0 → 1 call, +2.00 MiB"],
    "cast": ["float32 → float64"],
    "loop": ["aten::matmul: 1 → 512 calls", "Python loop in loop"],
    "overhead": ["Python calls", "from overhead", "validate (lib.py): 0 → 5,000"],
    "spin": ["Python time in spin (lib.py)"],
    "shape": ["aten::matmul: shapes 512×1024, 1024×4 → 512×1024, 1024×512"],
    "graph": ["graph breaks: 0 → 1"],
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    project = Scratch.create(tmp_path_factory.mktemp("why") / "demo")
    project.commit(
        "Base", {"lib.py": BASE, "benchmarks/suite.py": SUITE.format(names=list(EXPECTED))}
    )
    project.commit("Head", {"lib.py": BASE + HEAD})
    return project


def why_lines(output):
    return [line for line in output.splitlines() if line.startswith("why: ")]


@pytest.mark.parametrize("name", EXPECTED)
def test_the_cause_is_in_the_first_line(planted, name):
    first = why_lines(planted.torchpace("explain", f"'{name}'", "HEAD^", "HEAD").stdout)[0]
    assert all(words in first for words in EXPECTED[name]), first


def test_compare_carries_the_line_into_every_format(planted, tmp_path):
    outputs = {kind: tmp_path / f"out.{kind}" for kind in ("json", "markdown", "html")}
    options = [part for kind, path in outputs.items() for part in (f"--{kind}", path)]
    done = planted.torchpace("compare", "HEAD^", "HEAD", "-b", "shape", *options, status=1)
    for text in (done.stdout, *(path.read_text() for path in outputs.values())):
        assert "aten::matmul: shapes" in text


def test_one_case_gets_its_tables_and_a_trace(planted, tmp_path):
    output = planted.torchpace("explain", "clone", "-o", tmp_path).stdout
    assert "aten::clone" in output
    assert "2.01 MiB" in output
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "aten::clone" in {event["name"] for event in events}
    assert "cases match" in planted.torchpace("explain", "Model", status=2).stderr


def test_without_torch_there_is_the_python_part(project):
    project.commit(
        "Suite",
        {
            "benchmarks/suite.py": "import lib\ndef time_it(): lib.work()",
            "lib.py": "def work(): pass",
        },
    )
    project.write({"lib.py": "def step(): pass\ndef work(): [step() for _ in range(99)]"})
    assert (
        "step (lib.py): 0 → 99"
        in why_lines(project.torchpace("explain", "time_it", "HEAD").stdout)[0]
    )


def test_when_nothing_explains_a_change_it_says_so():
    from torchpace.decide import why
    from torchpace.profiles import Profile

    assert why.lines(Profile(), Profile(), [], False) == [why.NOTHING]
    assert why.lines(Profile(), Profile(), ["torch 1 → 2"], False) == ["packages: torch 1 → 2"]
    synchronised = why.lines(Profile(), Profile(synchronisations=3), [], False)
    assert synchronised == ["host synchronisations: 0 → 3"]


def test_seconds_explain_time_and_never_memory():
    from torchpace.decide import why
    from torchpace.profiles import Function, Profile

    base, head = (
        Profile(functions=[Function(name="f", file="f.py", calls=1, seconds=s, callees=0)])
        for s in (1, 2)
    )
    assert why.lines(base, head, [], memory=False)[0].startswith("Python time in f")
    assert why.lines(base, head, [], memory=True) == [why.NOTHING]
