"""Wheels that are made at once, with no build tool to install."""

import importlib.metadata
import inspect
import zipfile

from packaging.requirements import Requirement


def wheel(folder, name, version, files, needs=(), scripts=""):
    info = f"{name}-{version}.dist-info/"
    head = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        **files,
        info + "METADATA": head + "".join(f"Requires-Dist: {need}\n" for need in needs),
        info + "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        info + "entry_points.txt": "[console_scripts]\n" + scripts,
    }
    files[info + "RECORD"] = "".join(f"{path},,\n" for path in [*files, info + "RECORD"])
    filename = f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{filename}", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return filename


def publish(index, name, version, files, needs=()):
    index.mkdir(exist_ok=True)
    return index / wheel(index, name, version, files, needs)


# Packages lib.py, with the requirements that needs.txt lists. A script, and a build backend too.
BACKEND = f"""\
import pathlib, sys, zipfile
{inspect.getsource(wheel)}
def build_wheel(folder, *_, **__):
    lib, needs = (pathlib.Path(name).read_text() for name in ("lib.py", "needs.txt"))
    return wheel(folder, "tp_demo", 1, {{"lib.py": lib}}, needs.split(), "tp-demo = lib:main")
if __name__ == "__main__":
    build_wheel(sys.argv[1])
"""


def linked(index, name):
    """Publish a wheel that only points at the tests' own copy of a package and of what it needs.

    Unpacking and compiling torch takes a minute. pip prefers this wheel for its local version.
    """
    links, waiting = index / f"{name}-links", [name]
    links.mkdir(parents=True)
    while waiting:
        package = importlib.metadata.distribution(waiting.pop())
        needs = map(Requirement, package.requires or ())
        waiting += (
            one.name for one in needs if not one.marker or one.marker.evaluate({"extra": ""})
        )
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not top.endswith(".dist-info") and not (links / top).exists():
                (links / top).symlink_to(package.locate_file(top))
    version = importlib.metadata.version(name).partition("+")[0]
    publish(index, name, f"{version}+tests", {f"{name}.pth": str(links)})
