"""Chooses the Python for a project's config and workflows."""

import re
import sys
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from torchpace.errors import UsageError

CURRENT = "{}.{}".format(*sys.version_info)
# What the workflows use unless they are told otherwise.
DEFAULT = "3.11"
# The first that torchpace itself runs on.
_OLDEST = 10


def pinned(*folders: Path) -> list[str]:
    """What uv and pyenv would use."""
    paths = filter(Path.is_file, (folder / ".python-version" for folder in folders))
    texts = (path.read_text("utf-8-sig", "replace") for path in paths)
    return [one for text in texts for one in re.findall(r"(?m)^[a-z@-]*(3\.\d+)", text)]


def choose(allowed: str, *preferred: str) -> str:
    """The first that is allowed. It names a patch release only where the newest would not do."""
    # Poetry's own spellings.
    text = re.sub(r"\^\s*", ">=", re.sub(r"~\s*(\d+\.\d+)[.\d]*", r"==\1.*", allowed))
    text = re.sub(r"(?<=[\d*])\s+(?=[<>!=])", ",", text.strip().removeprefix("*"))
    text = re.sub(r"(^|\|)\s*(\d+\.\d+)[.\d*]*", r"\1==\2.*", text)
    try:
        sets = [SpecifierSet(part) for part in re.split(r"\|+", text)]
    except InvalidSpecifier:
        sets = []
    others = (f"3.{minor}" for minor in (*range(_OLDEST, 30), *range(_OLDEST - 1, 6, -1)))
    for minor in (*preferred, *others):
        for patch in range(99, -1, -1):
            if any(one.contains(f"{minor}.{patch}") for one in sets):
                return minor if patch == 99 else f"{minor}.{patch}"
    raise UsageError(
        f'no Python meets the project\'s requirement {allowed!r}. Write it as in ">=3.12"'
    )


def runs_torchpace(version: str) -> bool:
    found = re.match(r"3\.(\d+)", version)
    return bool(found and int(found[1]) >= _OLDEST)
