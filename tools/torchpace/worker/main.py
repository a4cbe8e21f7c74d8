"""Starts a worker, which needs only the standard library and asv_runner, on Python 3.9 or later.

Usage: main.py SOCKET_FD [SUITE_JSON]. With a suite it serves one case; without, it is a forker.
"""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    # This folder becomes a package of a private name, so that it hides none of a suite's modules.
    package = sys.modules["_torchpace"] = types.ModuleType("_torchpace")
    package.__path__ = [os.path.dirname(os.path.abspath(__file__))]
    if sys.path[0] in package.__path__:
        del sys.path[0]
    importlib.import_module("_torchpace.gpu").install_if_asked()
    importlib.import_module("_torchpace.serving").main(*sys.argv[1:])
