"""Plumbing that knows nothing of benchmarks: files, units, progress and variables."""
