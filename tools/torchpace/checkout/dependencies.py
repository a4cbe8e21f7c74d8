"""The recipes that name the layers of dependencies, and the layer of a pinned release."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from torchpace.basics.variables import choosing_releases
from torchpace.checkout.commands import BuildCommands
from torchpace.checkout.layers import Interpreter, Layer
from torchpace.checkout.requirements import RequirementLine, Requirements
from torchpace.checkout.wheels import Wheel
from torchpace.errors import BuildError

LAYERS_KEPT = 4
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "requirements/*")
_INCLUDED_FILE = re.compile(rb"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", re.MULTILINE)


def recipe_of_commands(source: Path, wheel: Wheel | None, commands: Sequence[str]) -> object:
    """All that decides which packages these install commands bring."""
    files = [*paths_named_in(source, commands), *(() if wheel else _packaging(source))]
    return (
        wheel and wheel.requirements,
        commands,
        list(read_with_includes(files).values()),
        choosing_releases(),
    )


def recipe_of_lines(requirements: Requirements, lines: Sequence[RequirementLine]) -> list[object]:
    """All that decides which packages these lines bring."""

    def digests(path: Path) -> object:
        """The path is a package, its archive, or a folder of archives."""
        files = [path, *_packaging(path), *sorted(path.glob("*.whl")), *sorted(path.glob("*.gz"))]
        return [hashlib.sha256(text).hexdigest() for text in read_with_includes(files).values()]

    return [
        (requirements.portable(line), line.constrains, line.path and digests(line.path))
        for line in lines
    ]


def paths_named_in(source: Path, commands: Sequence[str]) -> list[Path]:
    """Every word of the commands as a path. Most name nothing."""
    words = [word for command in commands for word in re.split(r"[\s='\"]+", command)]
    return [source / word.replace("{build_dir}", str(source)) for word in words]


def _packaging(folder: Path) -> list[Path]:
    return [path for pattern in _PACKAGING for path in sorted(folder.glob(pattern))]


def read_with_includes(paths: Sequence[Path]) -> dict[Path, bytes]:
    """The contents of those paths that are files, and of the files that they include."""
    waiting, contents = list(paths), {}
    while waiting:
        path = Path(os.path.normpath(waiting.pop()))
        if path not in contents and os.path.isfile(path):
            contents[path] = path.read_bytes()
            waiting += [
                path.parent / os.fsdecode(name) for name in _INCLUDED_FILE.findall(contents[path])
            ]
    return contents


def pinned_layer(
    pin: str, beneath: Interpreter, commands: BuildCommands, note: Callable[[str], None]
) -> Layer:
    """Install a release, but never let it move torch: old releases ask for torch<2."""
    layer = Layer(commands.environment.path / "pins", beneath, (pin, choosing_releases()))
    layer.use(LAYERS_KEPT)
    if layer.complete:
        return layer
    torch = None if pin.lower().startswith("torch==") else beneath.packages().get("torch")
    same_torch, problem = f"torch=={torch.version}" if torch else "", f"{pin} does not install"
    with layer.making():
        try:
            commands.install(layer, [f"pip install {pin} {same_torch}"], problem)
        except BuildError:
            if not same_torch:
                raise
            commands.install(layer, [f"pip install --no-deps {pin}"], problem)
            note(f"{pin} asks for another torch than {same_torch}; installed it alone")
    return layer
