"""Reading and writing files so that a kill or a bad file loses nothing."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import pydantic

from torchpace.errors import UsageError

MAX_BYTES = 64 << 20
_Model = TypeVar("_Model", bound=pydantic.BaseModel)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Give this path to an error that has none, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


def is_full(message: str) -> bool:
    """Whether an error, ours or another program's, is that of a full disk."""
    return any(os.strerror(number) in message for number in (errno.ENOSPC, errno.EDQUOT))


def write(path: Path, text: str) -> None:
    """Readers see the old file or the new one, never a part."""
    with naming(path):
        _replace(path, text)


def append(path: Path, text: str) -> None:
    with naming(path), path.open("a", encoding="utf-8") as stream:
        stream.write(text)


def _replace(path: Path, text: str) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout
        path.write_text(text, encoding="utf-8")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("w", encoding="utf-8", newline="") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path, limit: int = MAX_BYTES) -> str:
    if path.stat().st_size > limit:
        raise UsageError(f"{path} is larger than the limit of {limit >> 10:,} KiB")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8") from None


def load(path: Path, model: type[_Model], limit: int = MAX_BYTES) -> _Model:
    try:
        return model.model_validate_json(read(path, limit))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        raise UsageError(f"{path}: {field + ': ' if field else ''}{problem['msg']}") from None
