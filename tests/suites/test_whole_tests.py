"""A test runs whole, once, in a fresh process, and all that it does counts."""

import pytest

from libraries import LAX, OPTIONS, library, states

SLOWED = """
    import asyncio, functools, multiprocessing, threading
    from time import sleep
    def generator():
        yield sleep({0})
    async def coroutine():
        sleep({0})
    def closure():
        return lambda: sleep({0})
    def in_thread():
        sleep({0})
    def in_child():
        sleep({0})
    def in_fixture():
        sleep({0})
    @functools.lru_cache
    def cached():
        sleep({0})
    def stateful(items):
        sleep({0}), items.pop()
    def small_part():
        sleep({0} / 10)
"""
TESTS = """
    import asyncio, lib, multiprocessing, pytest, threading, time
    def test_generator():
        list(lib.generator())
    def test_coroutine():
        asyncio.run(lib.coroutine())
    def test_closure():
        lib.closure()()
    @pytest.mark.parametrize("kind", ["thread", "child"])
    def test_elsewhere(kind):
        start = dict(thread=threading.Thread, child=multiprocessing.context.ForkProcess)[kind]
        (runner := start(target=getattr(lib, f"in_{kind}"))).start()
        runner.join()
    @pytest.fixture(scope="session")
    def prepared():
        lib.in_fixture()
    def test_fixture(prepared):
        pass
    def test_cached():
        lib.cached()
    @pytest.fixture
    def items():
        return [1]
    def test_stateful(items):
        lib.stateful(items)
    def test_small_part():
        time.sleep(0.1), lib.small_part()
"""
FUNCTIONS = [
    "generator", "coroutine", "closure", "in_thread", "in_child", "in_fixture", "cached",
    "stateful", "small_part",
]  # fmt: skip


@pytest.fixture(scope="module")
def slowed(tmp_path_factory):
    files = {"lib.py": SLOWED.format(0), "tests/test_it.py": TESTS}
    project = library(tmp_path_factory.mktemp("whole") / "lib", files)
    project.write({"lib.py": SLOWED.format(0.04)})
    return project.compare(*OPTIONS, status=1)[0]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_slower_function_fails_the_check_however_it_is_run(slowed, function):
    failing = (case for case in slowed["cases"] if case["regression"])
    reasons = [line for case in failing for line in case["why"]]
    assert f"changed functions that it ran: {function}" in reasons
    assert states(slowed)[function] == "judged"


def test_a_function_that_is_a_small_part_of_its_test_has_a_row_of_its_own(slowed):
    failing = {case["name"] for case in slowed["cases"] if case["regression"]}
    assert "test_it.test_small_part:small_part" in failing
    assert "test_it.test_small_part" not in failing


@pytest.mark.parametrize(
    ("base", "head"),
    [
        ("from parts import quick as work", "from parts import slow as work"),
        ("import parts\nwork = parts.quick", "import parts\nwork = parts.slow"),
        (
            "import parts\nclass Job(parts.Quick): pass\nwork = Job().run",
            "import parts\nclass Job(parts.Quick):\n def run(self): parts.slow()\nwork = Job().run",
        ),
    ],
    ids=["import", "alias", "override"],
)
@pytest.mark.slow
def test_an_edit_of_unknown_effect_reaches_the_tests_that_import_it(tmp_path, base, head):
    parts = """
        import time
        def quick(): pass
        def slow(): time.sleep(0.05)
        class Quick:
            def run(self): pass
    """
    test = "import lib\ndef test_it():\n    lib.work()"
    project = library(
        tmp_path / "lib", {"lib.py": base, "parts.py": parts, "tests/test_it.py": test}
    )
    project.write({"lib.py": head})
    assert project.compare(*OPTIONS, status=1)[1]["test_it"]["verdict"] == "slower"


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("import time\ndef table():\n    time.sleep(0.1)", "test_it:table at import"),
        pytest.param(
            "import heavy\ndef table():\n    pass",
            "test_it:project at import",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["function", "module"],
)
@pytest.mark.slow
def test_what_is_slower_as_the_tests_are_imported_fails_the_check(tmp_path, head, row):
    files = {
        "lib.py": "import time\ndef table():\n    pass",
        "heavy.py": "import time\ntime.sleep(1.5)",
        "tests/test_it.py": "import lib\nTABLE = lib.table()\ndef test_it():\n    pass",
        "tests/test_other.py": "def test_other():\n    pass",
    }
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": head})
    _, cases = project.compare(*OPTIONS, status=1)
    assert [label for label, case in cases.items() if case["regression"]] == [row]
    assert "lib.py:" in cases[row]["why"][0]


@pytest.mark.slow
def test_the_clocks_own_cost_for_more_python_calls_is_no_regression(tmp_path):
    lib = "def work():\n    return sum({})"
    test = "import lib, time\ndef test_it():\n    time.sleep(0.03), lib.work()"
    files = {"lib.py": lib.format("[n * n for n in range(5000)]"), "tests/test_it.py": test}
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": lib.format("n * n for n in range(5000)")})
    assert list(project.compare(*OPTIONS)[1]) == ["test_it"]


@pytest.mark.slow
def test_the_allowance_for_the_clock_hides_no_loop_of_python_calls(tmp_path):
    lib = "def work():\n    return sum(n for n in range({}))"
    test = "import lib, time\ndef test_it():\n    time.sleep(0.3), lib.work()"
    project = library(tmp_path / "lib", {"lib.py": lib.format(1), "tests/test_it.py": test})
    project.write({"lib.py": lib.format(100_000)})
    assert project.compare(*OPTIONS, status=1)[1]["test_it:work"]["regression"]


def test_a_test_that_ran_a_deleted_override_is_timed(tmp_path):
    lib = (
        "class Base:\n def run(self): pass\nclass Special(Base):\n {}\ndef big(): sum(range(10**5))"
    )
    tests = "import lib\ndef test_big(): lib.big()\ndef test_special(): lib.Special().run()"
    files = {"lib.py": lib.format("def run(self): pass"), "tests/test_it.py": tests}
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": lib.format("pass")})
    assert "test_special" in project.compare(*OPTIONS, *LAX)[1]


@pytest.mark.slow
def test_a_function_that_runs_only_as_torchscript_is_judged_by_its_whole_test(tmp_path):
    lib = "def work(x):\n    for _ in range({}):\n        x = (x @ x).tanh()\n    return x"
    test = "import lib, torch\ndef test_it():\n    torch.jit.script(lib.work)(torch.rand(200, 200))"
    project = library(tmp_path / "lib", {"lib.py": lib.format(1), "tests/test_it.py": test})
    project.write({"lib.py": lib.format(2000)})
    assert states(project.compare(*OPTIONS, status=1)[0]) == {"work": "judged"}


@pytest.mark.slow
def test_no_timed_run_pays_for_the_compiler_that_an_optimiser_imports(tmp_path):
    lib = "import torch\ndef build():\n    return torch.optim.SGD([torch.ones(1)], lr={})"
    test = "import lib\ndef test_it():\n    lib.build()"
    noting = """
        import os, pytest, sys
        @pytest.fixture(autouse=True)
        def note():
            with open(os.environ["LOG"], "a") as log:
                print("torch._dynamo" in sys.modules, file=log)
    """
    files = {"lib.py": lib.format(1), "tests/test_it.py": test, "conftest.py": noting}
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": lib.format(2)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOG", str(tmp_path / "log"))
        project.compare(*OPTIONS, "--floor=1000%")
    # The record and each side's screening meet it first.
    assert (tmp_path / "log").read_text().split().count("False") == 3


@pytest.mark.slow
def test_the_backward_pass_and_a_built_models_work_are_charged_to_the_edited_line(tmp_path):
    lib = """
        import torch
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x * 2)
            backward = staticmethod(lambda context, grad: grad + grad + 0 + 0 + 0)
        def double(x):
            return {}
        def build():
            return torch.nn.Sequential(*[torch.nn.ReLU()] * {})
    """
    tests = """
        import lib, torch
        def test_backward():
            lib.double(torch.ones(4, requires_grad=True)).sum().backward()
        def test_model():
            lib.build()(torch.ones(4))
    """
    files = {"lib.py": lib.format("x * 2", 1), "tests/test_it.py": tests}
    project = library(tmp_path / "lib", files)
    project.write({"lib.py": lib.format("Twice.apply(x)", 5)})
    data, _ = project.compare(*OPTIONS, *LAX)
    rows = [row for row in data["work"] if row["counter"] == "operators"]
    assert {row["place"]: row["head"] - row["base"] for row in rows} == {
        "lib.py:7": 3,
        "lib.py:9": 4,
    }


@pytest.mark.slow
def test_a_slow_test_that_compiles_is_run_although_a_quick_one_has_every_edited_line(tmp_path):
    tests = """
        import lib, time, torch
        def test_eager():
            lib.step(torch.ones(2))
        def test_compiled():
            time.sleep(2)
            torch.compile(lib.step, backend="eager")(torch.ones(2))
    """
    source = "def step(x):\n    x = x + 1\n    {}\n    return x * 2"
    project = library(
        tmp_path / "lib", {"lib.py": source.format("pass"), "tests/test_it.py": tests}
    )
    project.write({"lib.py": source.format("print(end='')")})
    data, _ = project.compare(*OPTIONS, "--no-timing", status=1)
    assert data["findings"][0]["kind"] == "graph_breaks"


@pytest.mark.slow
def test_a_test_that_cannot_run_on_both_sides_at_once_is_judged_all_the_same(tmp_path):
    tests = f"""
        import fcntl, lib, time
        def test_alone():
            with open({str(tmp_path / "lock")!r}, "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                time.sleep(0.5)
                lib.step()
    """
    project = library(tmp_path / "lib", {"lib.py": "def step(): 1", "tests/test_it.py": tests})
    project.write({"lib.py": "def step(): str(2)"})
    data, _ = project.compare(*OPTIONS, *LAX, "--budget=0")
    assert states(data) == {"step": "judged"}
