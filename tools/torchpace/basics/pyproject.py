"""Reads pyproject.toml."""

import sys
from pathlib import Path
from typing import Any

from torchpace.basics import files
from torchpace.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def load(path: Path) -> dict[str, Any]:
    """A file that does not exist is empty."""
    return parse(path, files.read(path)) if path.is_file() else {}


def parse(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise UsageError(f"{path.name} is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path.name} is not valid TOML: {error}") from None


def table(data: Any, name: str) -> dict[str, Any]:
    """The table at a dotted name, such as "tool.uv". It is empty if there is none."""
    for key in name.split("."):
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}
