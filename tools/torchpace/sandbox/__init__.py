"""Runs a user's code so that it cannot change their files, and leaves no process behind."""
