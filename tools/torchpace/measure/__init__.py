"""Runs cases in processes inside the built environments, and gathers raw values."""
