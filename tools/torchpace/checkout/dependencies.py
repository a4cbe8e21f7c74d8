"""What a commit asks for besides itself, and the layer of a pinned release."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from torchpace.basics.variables import choosing_releases
from torchpace.checkout.commands import Commands
from torchpace.checkout.layers import Interpreter, Layer
from torchpace.checkout.requirements import Line, Requirements
from torchpace.checkout.wheels import Wheel
from torchpace.errors import BuildError

LAYERS_KEPT = 4
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "requirements/*")
_INCLUDED_FILE = re.compile(rb"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", re.MULTILINE)


def asked_for(source: Path, wheel: Wheel | None, commands: Sequence[str]) -> object:
    """All that decides which packages these install commands bring."""
    files = [*named_in(source, commands), *(() if wheel else _packaging(source))]
    return wheel and wheel.requirements, commands, list(texts(files).values()), choosing_releases()


def listed(requirements: Requirements, lines: Sequence[Line]) -> list[object]:
    """All that decides which packages these lines bring."""

    def of_path(path: Path) -> object:
        """A package, its archive, or a folder of archives."""
        files = [path, *_packaging(path), *sorted(path.glob("*.whl")), *sorted(path.glob("*.gz"))]
        return [hashlib.sha256(text).hexdigest() for text in texts(files).values()]

    return [
        (requirements.portable(line), line.constrains, line.path and of_path(line.path))
        for line in lines
    ]


def named_in(source: Path, commands: Sequence[str]) -> list[Path]:
    words = [word for command in commands for word in re.split(r"[\s='\"]+", command)]
    return [source / word.replace("{build_dir}", str(source)) for word in words]


def _packaging(folder: Path) -> list[Path]:
    return [path for pattern in _PACKAGING for path in sorted(folder.glob(pattern))]


def texts(paths: Sequence[Path]) -> dict[Path, bytes]:
    """Those of the paths that are files, and the requirements files that they include."""
    waiting, found = list(paths), {}
    while waiting:
        path = Path(os.path.normpath(waiting.pop()))
        if path not in found and os.path.isfile(path):
            found[path] = path.read_bytes()
            waiting += [path.parent / os.fsdecode(n) for n in _INCLUDED_FILE.findall(found[path])]
    return found


def pinned(
    pin: str, beneath: Interpreter, commands: Commands, note: Callable[[str], None]
) -> Layer:
    """Install a release, but never let it move torch: old releases ask for torch<2."""
    layer = Layer(commands.environment.path / "pins", beneath, (pin, choosing_releases()))
    layer.use(LAYERS_KEPT)
    if layer.complete:
        return layer
    torch = None if pin.lower().startswith("torch==") else beneath.packages().get("torch")
    held, problem = f"torch=={torch.version}" if torch else "", f"{pin} does not install"
    with layer.making():
        try:
            commands.install(layer, [f"pip install {pin} {held}"], problem)
        except BuildError:
            if not held:
                raise
            commands.install(layer, [f"pip install --no-deps {pin}"], problem)
            note(f"{pin} asks for another torch than {held}; installed it alone")
    return layer
