"""Data flows one way, and the command line starts light."""

import ast
import graphlib
import re
import sys

from scratch import ROOT, run
from torchpace.suites.kinds import KINDS

PACKAGE = ROOT / "tools/torchpace"
# Each imports only those before it.
ORDER = [
    "errors", "kit", "worker", "basics", "sandbox", "cases", "records", "options", "stats",
    "render", "asvlib", "suites", "checkout", "measure", "reasons", "impact", "compare", "report",
    "audit", "bisection", "calibration", "store", "ranking", "history", "timeline", "regressions",
    "site", "starter", "project", "github", "cli",
]  # fmt: skip
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports(path):
    """Those inside functions too."""
    package = path.relative_to(PACKAGE.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = [*package[: len(package) + 1 - node.level]] if node.level else []
            start += node.module.split(".") if node.module else ()
            yield from ([*start, alias.name] for alias in node.names)


def own_imports(path):
    names = (name for name in imports(path) if name[0] == "torchpace")
    return {".".join(name if ".".join(name) in MODULES else name[:-1]) for name in names}


def test_each_subject_imports_only_those_before_it():
    place = {name: number for number, name in enumerate([*ORDER, "__main__"])}
    backwards = [
        (name, other)
        for name, path in MODULES.items()
        for other in own_imports(path)
        if "." in name and place[other.split(".")[1]] > place[name.split(".")[1]]
    ]
    assert backwards == []


def test_there_is_no_import_circle():
    graph = {name: own_imports(path) - {name} for name, path in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


def test_the_manual_lists_every_package():
    manual = (ROOT / "docs/development.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `(\w+)/` \|", manual, re.MULTILINE)
    assert listed == [name for name in ORDER if (PACKAGE / name).is_dir()]


def test_the_worker_uses_no_private_name_of_the_kit():
    sources = [path.read_text(encoding="utf-8") for path in MODULES.values()]
    assert [found for text in sources for found in re.findall(r"\bkit\._\w+", text)] == []


def test_one_package_imports_asv_and_none_imports_torch():
    roots = {
        (path.relative_to(PACKAGE).parts[0], name[0])
        for path in PACKAGE.rglob("*.py")
        for name in imports(path)
    }
    assert {package for package, root in roots if root == "asv"} == {"asvlib"}
    assert not {package for package, root in roots if root == "torch"} - {"kit.py"}
    assert {root for package, root in roots if package == "worker"} - sys.stdlib_module_names == {
        "torchpace",
        "asv_runner",
        "pytest",
    }


def test_each_kind_of_suite_has_its_adapter():
    adapters = {path.stem for path in (PACKAGE / "worker/adapters").glob("*.py")}
    assert {kind.kind for kind in KINDS} <= adapters


def test_only_the_suites_and_init_name_a_kind_of_suite():
    kinds = {kind.__module__ for kind in KINDS}
    naming = {name.split(".")[1] for name, path in MODULES.items() if own_imports(path) & kinds}
    assert naming == {"suites", "starter"}


def test_the_tests_folders_follow_the_sources():
    folders = {path.parent.name for path in (ROOT / "tests").glob("*/test_*.py")}
    assert folders - {"workloads"} <= set(ORDER)


def test_help_has_examples_and_imports_nothing_heavy(tmp_path):
    done = run(
        [sys.executable, "-X", "importtime", "-m", "torchpace", "compare", "--help"], tmp_path
    )
    assert "Examples:" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"asv", "numpy", "mpmath", "jinja2"}
