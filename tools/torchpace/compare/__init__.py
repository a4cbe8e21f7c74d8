"""The paired test of two sides, and its verdicts."""
