"""asv names a benchmark after the module that it finds it in, so the names stay the same."""

from benchmarks.metrics import Distributed, Metrics

__all__ = ["Distributed", "Metrics"]
