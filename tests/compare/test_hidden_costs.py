"""What asv's way of measuring leaves out still fails a comparison."""

import pytest

from scratch import Scratch

LIB = """
    import clock, functools, gc, multiprocessing, torch
    def litter():
        clock.spend(0.001 + {slow} * gc.isenabled())
    @functools.cache
    def table():
        clock.spend(0.001 + {slow})
    def fill():
        bytearray(b"x") * {size}
    def in_child():
        (child := multiprocessing.get_context("fork").Process(target=fill)).start()
        child.join()
    def result():
        return dict(weights=torch.ones({size} // 100))
"""
SUITE = """
    import clock, lib
    timer, number = clock.read, 1
    def time_collector():
        lib.litter()
    def time_cached():
        clock.spend(0.001), lib.table()
    def peakmem_child():
        lib.in_child()
    def mem_result():
        return lib.result()
"""


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    project = Scratch.create(tmp_path_factory.mktemp("hidden") / "demo")
    project.commit("Base", {"lib.py": LIB.format(slow=0, size=1000), "benchmarks/suite.py": SUITE})
    project.write({"lib.py": LIB.format(slow=0.02, size=400_000_000)})
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ASV_PYTHONPATH")
        return project.compare(status=1)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["time_collector", "time_cached:first_call", "peakmem_child", "mem_result"]
)
def test_it_is_a_regression(cases, name):
    assert cases[name]["regression"]


@pytest.mark.slow
def test_a_first_call_has_a_row_only_where_it_shows_what_later_calls_do_not(cases):
    assert cases["time_cached"]["verdict"] == "same"
    assert "time_collector:first_call" not in cases


@pytest.mark.parametrize(
    "lazy", ["yield clock.spend(0.001)", "return (clock.spend(n) for n in [0.001])"]
)
def test_work_put_off_into_a_generator_that_the_benchmark_drops_is_no_pass(project, lazy):
    lib = "import clock\ndef work():\n    {}"
    suite = """
        import clock, lib
        timer, number = clock.read, 1
        def time_dropped():
            clock.spend(0.001)
            lib.work()
        def time_returned():
            clock.spend(0.001)
            return lib.work()
    """
    project.commit(
        "Base", {"lib.py": lib.format("clock.spend(0.001)"), "benchmarks/suite.py": suite}
    )
    project.write({"lib.py": lib.format(lazy)})
    _, cases = project.compare(status=3)
    assert cases["time_returned"]["verdict"] == "same"
    assert cases["time_dropped"]["verdict"] == "broken"
    assert "work now gives a generator" in cases["time_dropped"]["reason"]
