"""The environment variables that the programs which torchpace starts inherit."""

import functools
import os
import subprocess
from collections.abc import Mapping


def inherited(given: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Without the repository and index that git names to a hook: builds would write to them."""
    return {name: value for name, value in given.items() if name not in _of_a_repository()}


@functools.cache
def _of_a_repository() -> frozenset[str]:
    names = subprocess.check_output(["git", "rev-parse", "--local-env-vars"], cwd="/", text=True)
    return frozenset(name for name in names.split() if not name.startswith("GIT_CONFIG_"))
