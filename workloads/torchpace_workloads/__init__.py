"""The code under test.

Each module has `VARIANTS`, which maps a variant's name to a function that builds it. Building is
not timed; calling what it returns is. Inputs and references belong to the benchmarks.
"""
