"""The environment variables that the programs which torchpace starts inherit."""

import functools
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

_INSTALLER_VARIABLE = re.compile(r"(PIP|UV)_")
# These change how packages are fetched or reported, and never which.
_HARMLESS = re.compile(
    r"CACHE|PROGRESS|QUIET|VERBOSE|COLOR|LOG|TIMEOUT|RETRIES|CONCURRENT|LINK_MODE|OFFLINE|COMPILE"
    r"|USERNAME|PASSWORD|TOKEN|CERT|TLS|PROXY|VERSION_CHECK|ROOT_USER|^UV_(RUN|TOOL|PYTHON|PROJECT)"
)


def inherited(given: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Without those, such as GIT_DIR, that git sets for a hook.

    With them, a build's own git commands would write to the user's repository.
    """
    return {name: value for name, value in given.items() if name not in _git_repository_variables()}


def choosing_releases() -> list[tuple[str, str, list[bytes]]]:
    """The variables that may change what pip or uv installs, with the files that they name."""
    return [
        (name, value, [Path(word).read_bytes() for word in value.split() if os.path.isfile(word)])
        for name, value in sorted(os.environ.items())
        if _INSTALLER_VARIABLE.match(name) and not _HARMLESS.search(name)
    ]


@functools.cache
def _git_repository_variables() -> frozenset[str]:
    names = subprocess.check_output(["git", "rev-parse", "--local-env-vars"], cwd="/", text=True)
    return frozenset(name for name in names.split() if not name.startswith("GIT_CONFIG_"))
