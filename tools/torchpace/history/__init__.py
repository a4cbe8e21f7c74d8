"""Stored results: writing them safely, merging them, and reading them as series."""
