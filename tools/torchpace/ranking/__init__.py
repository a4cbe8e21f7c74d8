"""Which variant is fastest, of a benchmark or of plain functions."""
