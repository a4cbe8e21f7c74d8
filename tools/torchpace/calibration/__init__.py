"""The paired test's error rates, from trials whose answers are known."""
