"""Makes a commit's wheel from another's, where its build would only copy other functions in.

A build of a pure Python package spends seconds on installing its backend, at every edit.
"""

import base64
import hashlib
import zipfile
from collections.abc import Sequence
from pathlib import Path

from torchpace.checkout import syntax
from torchpace.checkout.contents import Namesakes
from torchpace.checkout.git import Repository


def patch(wheel: Path, old: Path, new: Path, suite_places: Sequence[str], folder: Path) -> bool:
    """Put into `folder` the wheel of the checkout `new`, given that of `old`.

    Gives False, and does nothing, if a real build might make anything else but another version.
    """
    tracked, tracked_now = Repository(old).tracked(), Repository(new).tracked()
    if tracked.keys() != tracked_now.keys():
        return False
    with zipfile.ZipFile(wheel) as archive:
        members = {member: archive.read(member) for member in archive.infolist()}
    sources = _sources({member.filename: data for member, data in members.items()}, old, [*tracked])
    if sources is None:
        return False
    replaced = {}
    for path in (path for path in tracked if tracked[path] != tracked_now[path]):
        if path in sources and _differs_only_in_functions(old / path, new / path):
            replaced[sources[path]] = (old / path).read_bytes(), (new / path).read_bytes()
        elif path in sources or not _is_suite_code(Path(path), suite_places):
            return False
    with zipfile.ZipFile(folder / wheel.name, "w") as archive:
        for member, data in members.items():
            if member.filename.endswith(".dist-info/RECORD"):
                for name, (before, after) in replaced.items():
                    data = data.replace(_record_row(name, before), _record_row(name, after))
            member.compress_type = zipfile.ZIP_STORED
            archive.writestr(member, replaced.get(member.filename, (data, data))[1])
    return True


def _sources(
    members: dict[str, bytes], checkout: Path, tracked: list[str]
) -> dict[str, str] | None:
    """The member that each path was copied to, where that is sure. None if any is no copy."""
    namesakes, sources = Namesakes(tracked), {}
    for name, data in members.items():
        if name.endswith("/") or name.partition("/")[0].endswith(".dist-info"):
            continue
        paths = [path for path in namesakes.ending_in(name) if _holds(checkout / path, data)]
        if not paths:
            return None
        if len(paths) == 1:
            sources[paths[0]] = name
    return sources


def _holds(file: Path, data: bytes) -> bool:
    return not file.is_symlink() and file.read_bytes() == data


def _differs_only_in_functions(old: Path, new: Path) -> bool:
    """A build may read a module's constants, for the version or the requirements."""
    if old.suffix != ".py" or new.is_symlink():
        return False
    before, after = syntax.parse(old.read_bytes()), syntax.parse(new.read_bytes())
    return bool(before and after and before.statements == after.statements)


def _is_suite_code(path: Path, suite_places: Sequence[str]) -> bool:
    return path.suffix == ".py" and any(map(path.is_relative_to, suite_places))


def _record_row(name: str, data: bytes) -> bytes:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}".encode()
