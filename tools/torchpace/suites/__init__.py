"""The kinds of suite. Each is a class here, and an adapter of the same name in the worker."""
