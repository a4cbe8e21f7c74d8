"""What a commit asks for besides itself, and the layer of a pinned release."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchpace.checkout.commands import Commands
from torchpace.checkout.layers import Interpreter, Layer
from torchpace.checkout.wheels import Wheel
from torchpace.errors import BuildError

LAYERS_KEPT = 4
_INDEX_VARIABLE = re.compile(r"(PIP|UV)_(.*INDEX.*|FIND_LINKS|CONSTRAINT|PRE|CONFIG_FILE)")
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "requirements/*")
_INCLUDED_FILE = re.compile(rb"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", re.MULTILINE)


def index() -> list[tuple[str, str]]:
    """The variables that choose where packages come from."""
    return sorted(item for item in os.environ.items() if _INDEX_VARIABLE.fullmatch(item[0]))


def asked_for(source: Path, wheel: Wheel | None, commands: Sequence[str]) -> object:
    """All that decides which packages these install commands bring."""
    words = [word for command in commands for word in re.split(r"[\s='\"]+", command)]
    waiting = [source / word.replace("{build_dir}", str(source)) for word in words]
    if not wheel:
        waiting += [path for pattern in _PACKAGING for path in sorted(source.glob(pattern))]
    return wheel and wheel.requirements, commands, _texts(waiting), index()


def of_suite(requirements: Sequence[str | Path]) -> tuple[list[str], object]:
    """The installer's arguments for what the suite needs, and all that decides what they bring."""
    paths = [one for one in requirements if isinstance(one, Path)]
    arguments = [one for one in requirements if isinstance(one, str)]
    arguments += (word for path in paths for word in ("-r", str(path)))
    return arguments, (arguments, _texts(paths), index())


def _texts(paths: Sequence[Path]) -> list[bytes]:
    """Those of the paths that are files, and the requirements files that they include."""
    waiting, texts = list(paths), {}
    while waiting:
        path = Path(os.path.normpath(waiting.pop()))
        if path not in texts and os.path.isfile(path):
            texts[path] = path.read_bytes()
            waiting += [path.parent / os.fsdecode(n) for n in _INCLUDED_FILE.findall(texts[path])]
    return list(texts.values())


def unmet(wheel: Wheel | None, interpreter: Interpreter, python: str) -> list[str]:
    found, lacking = interpreter.packages(), []
    machine = {"extra": "", "python_version": python}
    for text in wheel.requirements if wheel else ():
        wanted = Requirement(text)
        package = found.get(canonicalize_name(wanted.name))
        met = package and wanted.specifier.contains(package.version, prereleases=True)
        if not met and (not wanted.marker or wanted.marker.evaluate(machine)):
            lacking.append(text)
    return lacking


def pinned(
    pin: str, beneath: Interpreter, commands: Commands, note: Callable[[str], None]
) -> Layer:
    """Install a release, but never let it move torch: old releases ask for torch<2."""
    layer = Layer(commands.environment.path / "pins", beneath, (pin, index()))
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
