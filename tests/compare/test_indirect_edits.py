"""An edit outside any function is judged at size, through the calls in which it acts."""

import pytest

from libraries import OPTIONS, library

pytestmark = pytest.mark.slow

SETTINGS = """
    import json, pathlib
    CHUNK = 1 << 20
    DATA = json.loads((pathlib.Path(__file__).parent / "data.json").read_text())
"""
LIB = """
    import torch, settings
    class Precise(torch.nn.Module):
        def __call__(self, x):
            return super().__call__(x.double()).float()
    class Loss(torch.nn.Module):
        def forward(self, x):
            return x.square().mean()
    def stream(x):
        yield from (part.relu() for part in x.split(settings.CHUNK))
    def solve(x):
        for _ in range(settings.DATA["steps"]):
            x = x.cos()
        return x
    def other(x):
        return x.sin()
"""
TESTS = """
    import lib, pytest, torch
    @pytest.mark.parametrize("number", range(40))
    def test_a(number): [lib.other(torch.ones(4, 5)) for _ in range(300)]
    def test_loss(): lib.Loss()(torch.ones(4, 5))
    def test_stream(): list(lib.stream(torch.ones(4, 5)))
    def test_solve(): lib.solve(torch.ones(4, 5))
"""
FILES = {"lib.py": LIB, "settings.py": SETTINGS, "data.json": '{"steps": 2}'}


@pytest.mark.parametrize(
    ("file", "old", "new", "test"),
    [
        ("lib.py", "Loss(torch.nn.Module)", "Loss(Precise)", "test_loss"),
        ("settings.py", "1 << 20", "4", "test_stream"),
        ("data.json", "2", "4", "test_solve"),
    ],
)
def test_the_call_that_it_makes_worse_is_the_one_that_is_grown(tmp_path, file, old, new, test):
    project = library(tmp_path / "lib", {**FILES, "tests/test_it.py": TESTS})
    project.write({file: FILES[file].replace(old, new)})
    data, _ = project.compare(*OPTIONS, "--no-timing", status=1)
    grown_from = {case["grown_from"] for case in data["cases"] if case["regression"]}
    assert grown_from - {None} == {f"test_it.{test}"}


def test_a_call_whose_work_is_all_in_a_thread_is_grown_and_the_account_says_so(tmp_path):
    source = """
        import concurrent.futures, time
        def work(x):
            return x.cos()
        def apart(x):
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                return pool.submit(work, x).result()
    """
    tests = "import lib, torch\ndef test_it(): lib.apart(torch.zeros(4))"
    project = library(tmp_path / "lib", {"lib.py": source, "tests/test_it.py": tests})
    project.write({"lib.py": source.replace("x.cos()", "time.sleep(len(x) / 1e7) or x.cos()")})
    data, _ = project.compare(*OPTIONS, status=1)
    ((size, not_grown),) = ((edit["size"], edit["not_grown"]) for edit in data["edits"])
    assert (int(size) > 100_000, not_grown) == (True, None)
