"""Stored results as a series for each case, and the steps in those."""
