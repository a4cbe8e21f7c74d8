"""`regressions`."""
