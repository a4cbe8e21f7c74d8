"""Tests that are written for pytest-benchmark or pytest-codspeed."""

from torchpace.suites.pytest_suite import PytestSuite


class PytestBenchmarks(PytestSuite):
    kind, flag = "pytest_benchmark", "pytest"
