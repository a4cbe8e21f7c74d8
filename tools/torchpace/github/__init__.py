"""The logic of the GitHub workflows."""
