"""Runs a call that a test makes again, on larger inputs."""
