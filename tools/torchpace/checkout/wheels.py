"""What a built wheel is, and what it asks for."""

import email.parser
import zipfile
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchpace.errors import BuildError


class Wheel(NamedTuple):
    path: Path
    name: str
    requirements: list[str]


def all_in(folder: Path) -> list[Wheel]:
    return [_read(path) for path in sorted(folder.glob("*.whl"))]


def project_in(folder: Path) -> Wheel | None:
    """The project's wheel. Where its dependencies were built too, it is the one that none needs."""
    wheels = all_in(folder)
    needed = {
        canonicalize_name(Requirement(text).name)
        for wheel in wheels
        for text in wheel.requirements
        if "extra" not in text.partition(";")[2]
    }
    candidates = [wheel for wheel in wheels if wheel.name not in needed] or wheels
    if len(candidates) > 1:
        names = ", ".join(wheel.path.name for wheel in candidates)
        raise BuildError(f"the build made several wheels, and any may be the project's: {names}")
    return candidates[0] if candidates else None


def _read(path: Path) -> Wheel:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
            fields = email.parser.BytesHeaderParser().parsebytes(archive.read(min(names, key=len)))
    except (zipfile.BadZipFile, ValueError):
        raise BuildError(f"the build made {path.name}, which is not a whole wheel") from None
    requirements = sorted(fields.get_all("Requires-Dist", []))
    return Wheel(path, canonicalize_name(fields["Name"]), requirements)
