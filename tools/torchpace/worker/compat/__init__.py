"""Every private interface of torch, pytest and CPython that the worker relies on."""
