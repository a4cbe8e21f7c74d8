"""Benchmarks of torchpace itself, for docs/figures.md. Run as: python -m figures.NAME FOLDER"""
