"""Chooses the Python for a project's config and workflows."""

import re
import sys
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from torchpace.errors import UsageError

CURRENT = "{}.{}".format(*sys.version_info)
# What the workflows use unless they are told otherwise.
DEFAULT = "3.11"
# The oldest minor version that torchpace itself runs on.
_OLDEST = 10


def pinned(*folders: Path) -> list[str]:
    """The versions in these folders' .python-version files, which uv and pyenv would use."""
    paths = filter(Path.is_file, (folder / ".python-version" for folder in folders))
    texts = (path.read_text("utf-8-sig", "replace") for path in paths)
    return [version for text in texts for version in re.findall(r"(?m)^[a-z@-]*(3\.\d+)", text)]


def choose(allowed: str, *preferred: str) -> str:
    """The first that is allowed. It names a patch release only where the newest would not do."""
    # Turn Poetry's spellings, such as ^3.10, ~3.10 and 3.10.*, into standard specifiers.
    text = re.sub(r"\^\s*", ">=", re.sub(r"~\s*(\d+\.\d+)[.\d]*", r"==\1.*", allowed))
    text = re.sub(r"(?<=[\d*])\s+(?=[<>!=])", ",", text.strip().removeprefix("*"))
    text = re.sub(r"(^|\|)\s*(\d+\.\d+)[.\d*]*", r"\1==\2.*", text)
    try:
        alternatives = [SpecifierSet(part) for part in re.split(r"\|+", text)]
    except InvalidSpecifier:
        alternatives = []
    others = (f"3.{minor}" for minor in (*range(_OLDEST, 30), *range(_OLDEST - 1, 6, -1)))
    for minor in (*preferred, *others):
        for patch in range(99, -1, -1):
            if any(specifier.contains(f"{minor}.{patch}") for specifier in alternatives):
                return minor if patch == 99 else f"{minor}.{patch}"
    raise UsageError(
        f'no Python meets the project\'s requirement {allowed!r}. Write it as in ">=3.12"'
    )


def runs_torchpace(version: str) -> bool:
    match = re.match(r"3\.(\d+)", version)
    return bool(match and int(match[1]) >= _OLDEST)
