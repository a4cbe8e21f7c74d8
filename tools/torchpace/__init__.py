"""Benchmark verdicts for asv suites that hold on noisy machines."""

__version__ = "0.1.0"
