"""A plain timed case has its peak tensor bytes and graph breaks compared."""

import pytest

LIB = """
    import torch
    def scale(x):
        {}
        return x * 2
"""
SUITE = """
    import clock, lib, torch
    compiled = torch.compile(lib.scale, backend="eager")
    class Plain:
        timer = staticmethod(clock.read)
        number = 1
        def setup(self):
            self.x = torch.ones(10_000)
        def time_scale(self):
            clock.spend(0.001)
            lib.scale(self.x)
        def time_steady(self):
            clock.spend(0.001)
            self.x + 1
        def time_compiled(self):
            clock.spend(0.001)
            compiled(self.x[:1])
        def time_scalar(self):
            clock.spend(0.001)
            lib.scale(self.x[:1])
"""


@pytest.mark.slow
def test_a_copy_and_a_break_that_cost_no_time_are_found_and_placed(project):
    project.commit("Plain", {"benchmarks/suite.py": SUITE, "lib.py": LIB.format("")})
    project.write({"lib.py": LIB.format("x = x.clone(); torch._dynamo.graph_break()")})
    data, found = project.compare(status=1)
    verdicts = {label: case["verdict"] for label, case in found.items() if case["counter_of"]}
    assert verdicts == {
        "Plain.time_scale:peak_bytes": "larger",
        "Plain.time_steady:peak_bytes": "same",
        "Plain.time_compiled:graph_breaks": "larger",
    }
    grown = found["Plain.time_scale:peak_bytes"]
    assert (grown["head"] - grown["base"], data["suite_cases"]) == (pytest.approx(40_000), 4)
    assert "lib.py:4" in grown["why"][0]
    assert "lib.py:4" in found["Plain.time_compiled:graph_breaks"]["why"][0]
