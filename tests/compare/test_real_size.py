"""A change is judged at a size that matters, and not at the tests' own."""

import shlex

import pytest

from libraries import OPTIONS, library
from scratch import strict_json

COUNTS = *OPTIONS, "--no-timing"
LIB = """
    import functools, torch
    def checked(function):
        @functools.wraps(function)
        def wrapper(*arguments):
            return function(*arguments)
        return wrapper
    @checked
    def scale(diagonal, matrix):
        return diagonal[:, None] * matrix
    def total(x):
        return x.sum(1)
    class Metric:
        def __init__(self):
            self.seen, self.last = [], torch.empty(0)
        def update(self, x):
            self.seen.append(x.sum().detach())
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 4)
        @torch.no_grad()
        def encode(self, x):
            for _ in range(4):
                x = self.layer(x).tanh()
            return x
    def greet(name):
        return name.upper()
"""
TESTS = """
    import lib, torch
    def test_scale(): assert lib.scale(torch.ones(4), torch.ones(4, 5)).shape == (4, 5)
    def test_total(): assert lib.total(torch.ones(2, 3)).tolist() == [3, 3]
    def test_metric(): lib.Metric().update(torch.ones(3))
    def test_encode(): lib.Net().encode(torch.ones(2, 4))
    def test_greet(): assert lib.greet("a") == "A"
"""
DENSE = "diagonal[:, None] * matrix", "torch.diag(diagonal) @ matrix"


def edited(*edits):
    source = LIB
    for old, new in edits:
        source = source.replace(old, new)
    return {"lib.py": source}


@pytest.fixture
def project(tmp_path):
    return library(tmp_path / "lib", {"lib.py": LIB, "tests/test_it.py": TESTS})


@pytest.mark.slow
def test_each_way_of_costing_more_at_size_fails_with_its_function_and_its_reason(project):
    project.write(
        edited(
            DENSE,
            ("x.sum(1)", "torch.stack([row.sum() for row in x])"),
            ("self.seen.append(x.sum().detach())", "self.last = torch.cat([self.last, x])"),
            ("        @torch.no_grad()\n", ""),
            ("name.upper()", "str(name).upper()"),
        )
    )
    data, _ = project.compare(*COUNTS, status=1)
    failing = {
        case["function"]: case for case in data["cases"] if case["regression"] and case["size"]
    }
    reasons = {function: " ".join(case["why"]) for function, case in failing.items()}
    assert "aten::mul became aten::matmul at lib.py:10" in reasons["scale"]
    assert "FLOPs grow as n³, and grew as n²" in reasons["scale"]
    assert failing["scale"]["tested_size"] == "4×5"
    assert "operators grow as n, and did not grow" in reasons["total"]
    assert "the work grows with each call" in reasons["Metric.update"]
    assert "autograd is now on" in reasons["Net.encode"]
    edits = {edit["function"]: edit for edit in data["edits"]}
    assert (edits["greet"]["state"], edits["greet"]["not_grown"]) == (
        "judged",
        "it takes no tensor",
    )
    assert not data["passed"]
    assert not data["timed"]


@pytest.mark.slow
def test_a_harmless_edit_has_no_row_and_a_counter_fails_only_past_its_tolerance(project):
    project.write(edited(("x.sum(1)", "x.to(x.dtype).view(len(x), -1).sum(1).clamp_(min=0)")))
    report = project.torchpace("compare", *COUNTS, "--fail-on=operators:100%").stdout
    assert report.startswith("Passes")
    assert "A little more work in total" in report
    assert "Work that changed" not in report
    data, _ = project.compare(*COUNTS, "--fail-on=operators:50%", status=1)
    errors = [
        (f["kind"], f["path"], f["line"]) for f in data["findings"] if f["severity"] == "error"
    ]
    assert errors == [("operators", "lib.py", 12)]


@pytest.mark.parametrize("words", ["slower:5%", "flops:lots", "launches"])
def test_fail_on_refuses_what_it_does_not_know(project, words):
    assert (
        "--fail-on" in project.torchpace("compare", *OPTIONS, "--fail-on", words, status=2).stderr
    )


@pytest.mark.slow
def test_slower_on_six_numbers_and_faster_at_size_is_a_trade_off(project):
    project.commit("A loop", edited(("x.sum(1)", "torch.stack([row.sum() for row in x])")))
    project.write(edited(("return x.sum(1)", "return __import__('time').sleep(0.002) or x.sum(1)")))
    data, _ = project.compare(*OPTIONS)
    assert any("a trade-off: it is faster" in (case["excused"] or "") for case in data["cases"])


@pytest.mark.slow
def test_the_commands_that_a_report_offers_reach_its_verdict(project, tmp_path):
    project.git("switch", "-c", "change")
    project.commit("Before", edited(("name.upper()", "str(name).upper()")))
    culprit = project.commit("Dense", edited(DENSE))
    project.commit("After", edited(DENSE, ("name.upper()", "str(name).upper()")))
    lines = project.torchpace("compare", *OPTIONS, status=1).stdout.splitlines()
    assert "scale, lib.py:10" in lines
    explain = next(
        shlex.split(line) for line in lines if "explain 'test_it.test_scale:scale(" in line
    )
    project.torchpace(*explain[1:], "--json", tmp_path / "why.json", "-o", tmp_path / "traces")
    assert "became aten::matmul" in strict_json((tmp_path / "why.json").read_text())["why"][0]
    project.torchpace("bisect", "main", "change", *COUNTS, "--json", tmp_path / "b.json", status=1)
    assert strict_json((tmp_path / "b.json").read_text())["commits"] == [culprit]
    project.commit(
        "\n".join(["Accept\n", *(line for line in lines if line.startswith("Perf-Accept"))])
    )
    assert "accepted" in project.torchpace("compare", *OPTIONS).stdout


@pytest.mark.slow
def test_the_command_that_settles_an_undecided_call_does(project):
    project.write(edited(("x.sum(1)", "x.sum(-1)")))
    lines = project.torchpace("compare", *OPTIONS, "--budget=0").stdout.splitlines()
    settle = next(shlex.split(line) for line in lines if line.startswith("torchpace compare"))
    assert project.torchpace(*settle[1:]).stdout.startswith("Passes: no regression")


@pytest.mark.slow
def test_leaks_and_a_promotion_fail_and_an_ignored_argument_is_not_grown(tmp_path):
    source = """
        import torch
        seen = []
        def ramp(x):
            return x * torch.arange(x.shape[-1], dtype=x.dtype)
        def log(x):
            return x.sum()
        def blank(unused):
            return torch.zeros(300)
        class Mean:
            total = 0
            def update(self, x):
                self.total = self.total + x.detach().square().mean()
    """
    tests = """
        import lib, torch
        def test_a_doubles(): lib.ramp(torch.ones(2, 3).double())
        def test_b_singles(): lib.ramp(torch.ones(2, 3))
        def test_log(): lib.log(torch.ones(2, 3))
        def test_mean(): lib.Mean().update(torch.ones(2, 3))
        def test_blank(): lib.blank(torch.ones(2, 3))
    """
    project = library(tmp_path / "lib", {"lib.py": source, "tests/test_it.py": tests})
    source = source.replace("x.dtype", "torch.float64").replace("(300)", "(1500)")
    source = source.replace("x.detach()", "x")
    project.write({"lib.py": source.replace("x.sum()", "seen.append(torch.ones(512)) or x.sum()")})
    data, _ = project.compare(*COUNTS, status=1)
    failing = {f["function"] for f in data["findings"] if f["severity"] == "error"}
    assert failing == {"ramp", "log", "Mean.update"}
    assert (
        "ignores larger" in next(e for e in data["edits"] if e["function"] == "blank")["not_grown"]
    )


@pytest.mark.slow
def test_a_package_that_now_imports_torch_fails_although_its_tests_import_it_anyway(tmp_path):
    files = {
        "kit/__init__.py": "def width():\n    return 8",
        "tests/test_it.py": "import kit, torch\ndef test_it():\n    torch.ones(kit.width())",
    }
    project = library(tmp_path / "lib", files)
    project.write(
        {"kit/__init__.py": "import torch\nTYPE = torch.half\ndef width():\n    return 8"}
    )
    data, _ = project.compare(*COUNTS, status=1)
    assert "imports torch at kit/__init__.py:1" in data["findings"][0]["message"]


@pytest.mark.slow
def test_a_call_that_is_the_same_at_size_does_not_excuse_an_edited_constant(tmp_path):
    source = """
        import time
        WAIT = 0.02
        def total(x):
            time.sleep(0.02)
            return x.sum(1)
        def wait():
            time.sleep(WAIT)
    """
    test = "import lib, torch\ndef test_it():\n    lib.total(torch.ones(2, 3)), lib.wait()"
    project = library(tmp_path / "lib", {"lib.py": source, "tests/test_it.py": test})
    project.write({"lib.py": source.replace("= 0.02", "= 0.035").replace("sum(1)", "sum(-1)")})
    _, cases = project.compare(*OPTIONS, status=1)
    assert cases["test_it"]["regression"]


@pytest.mark.slow
def test_a_faster_call_does_not_excuse_another_functions_first_call(tmp_path):
    source = """
        import functools, time, torch
        def total(x):
            return torch.stack([row.sum() for row in x])
        @functools.cache
        def table():
            time.sleep(0)
        def look(x):
            table()
            return x + 1
    """
    test = "import lib, torch\ndef test_it():\n    lib.look(lib.total(torch.ones(2, 3)))"
    project = library(tmp_path / "lib", {"lib.py": source, "tests/test_it.py": test})
    source = source.replace("torch.stack([row.sum() for row in x])", "x.sum(1)")
    project.write({"lib.py": source.replace("sleep(0)", "sleep(0.2)")})
    project.compare(*OPTIONS, status=1)


@pytest.mark.slow
def test_a_deadline_that_comes_before_a_grown_call_is_read_is_no_pass(tmp_path):
    source = """
        import os, time
        def total(x):
            runs = os.path.join(os.environ["TORCHPACE_TREE"], "runs")
            if len(x) > 2 and not os.path.exists(runs):
                open(runs, "w").write(str(os.getpid()))
            if len(x) > 2 and open(runs).read() != str(os.getpid()):
                time.sleep(600)
            return x.sum(1)
    """
    files = {
        "lib.py": source,
        "tests/test_it.py": "import lib, torch\ndef test_it():\n    lib.total(torch.ones(2, 3))",
    }
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": source.replace("sum(1)", "sum(-1)")})
    data, _ = project.compare(*OPTIONS, "--deadline=20", status=3)
    assert data["edits"][0]["cut_short"]


@pytest.mark.slow
def test_a_call_with_the_same_counts_that_is_slower_only_at_size_fails(tmp_path):
    lib = "import time\ndef total(x):\n    time.sleep({} * (x.numel() > 50))\n    return x.sum(1)"
    test = "import lib, torch\ndef test_it():\n    lib.total(torch.ones(2, 3))"
    project = library(tmp_path / "lib", {"lib.py": lib.format(0), "tests/test_it.py": test})
    project.write({"lib.py": lib.format(0.05)})
    data, _ = project.compare(*OPTIONS, status=1)
    (call,) = (case for case in data["cases"] if case["regression"])
    assert (call["tested_size"], call["basis"]) == ("2×3", "measured")


CELL = """
    import torch
    class Cell(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 4)
        def forward(self, x):
            for _ in range(8):
                x = self.layer(x).tanh()
            return x
"""
INFERENCE = "import lib, torch\ndef test_a(): lib.Cell()(torch.ones(2, 4))"


@pytest.mark.slow
def test_a_heavier_backward_pass_fails_although_quicker_tests_without_one_run_the_edit(tmp_path):
    training = """
import time, pytest
@pytest.mark.parametrize("number", range(30))
def test_b(number): test_a(), time.sleep(0.06)
def test_c(): lib.Cell()(torch.ones(2, 4)).sum().backward(), time.sleep(0.1)
"""
    project = library(tmp_path / "lib", {"lib.py": CELL, "tests/test_it.py": INFERENCE + training})
    hooked = "return x.register_hook(lambda g: g / (g @ g.T).diagonal()[:, None]) and x"
    project.write({"lib.py": CELL.replace("return x", hooked)})
    data, _ = project.compare(*COUNTS, status=1)
    assert {case["grown_from"] for case in data["cases"] if case["verdict"] == "larger"} == {
        "test_it.test_c"
    }
    assert {row["place"] for row in data["work"] if row["counter"] == "flops"} == {"lib.py:10"}


@pytest.mark.slow
@pytest.mark.parametrize(("last", "status"), [("x", 1), ("x.detach().mean()", 0)])
def test_a_graph_that_each_call_leaves_on_its_module_fails_and_a_number_does_not(
    tmp_path, last, status
):
    project = library(tmp_path / "lib", {"lib.py": CELL, "tests/test_it.py": INFERENCE})
    project.write({"lib.py": CELL.replace("return x", f"self.last = {last}; return x")})
    data, cases = project.compare(*COUNTS, status=status)
    at_size = {(row["counter"], row["place"]) for row in data["work"] if "(" in row["case"]}
    assert at_size == ({("peak_bytes", "lib.py:10")} if status else set())
    reasons = [line for case in cases.values() for line in case["why"]]
    assert any("kept after the call" in line for line in reasons) == bool(status)


@pytest.mark.slow
def test_a_backward_pass_that_is_quadratic_fails_while_it_is_still_a_small_part(tmp_path):
    source = """
        import torch
        weight = torch.eye(96, requires_grad=True)
        def unroll(steps):
            outputs = [step @ weight for step in steps.unbind()]
            return torch.stack(outputs)
    """
    tests = """
        import lib, torch
        def test_unroll(): lib.unroll(torch.ones(3, 1, 96)).sum().backward()
    """
    project = library(tmp_path / "lib", {"lib.py": source, "tests/test_it.py": tests})
    in_place = "result = torch.empty_like(steps)\n            for place, row in enumerate(outputs):"
    in_place += " result[place] = row\n            return result"
    project.write({"lib.py": source.replace("return torch.stack(outputs)", in_place)})
    data, _ = project.compare(*OPTIONS, "--budget=0", status=1)
    reasons = [line for case in data["cases"] if case["regression"] for line in case["why"]]
    assert any(line.startswith("bytes moved grow as") for line in reasons)


@pytest.mark.slow
def test_a_functions_name_accepts_the_tests_that_run_no_other_edit(project):
    both = "    def test_both(): test_greet(), test_total()\n"
    project.commit("Both", {"tests/test_it.py": TESTS + both})
    slower = "name.upper()", "__import__('time').sleep(0.6) or name.upper()"
    project.write(edited(slower, ("x.sum(1)", "x.sum(-1)")))
    data, _ = project.compare(*OPTIONS, "--measure-all", "--accept=^greet$", "--budget=0", status=1)
    slow = (case for case in data["cases"] if case["verdict"] == "slower" and not case["clock"])
    accepted = {case["name"]: case["accepted"] for case in slow}
    assert accepted == {"test_it.test_greet": True, "test_it.test_both": False}
