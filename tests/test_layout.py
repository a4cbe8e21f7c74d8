"""Data flows one way, and the command line starts light."""

import ast
import sys

import pytest

from scratch import ROOT, run

PACKAGE = ROOT / "tools/torchpace"
# What each package may import, beside the top-level modules.
ALLOWED = {
    "asvlib": set(),
    "decide": set(),
    "checkout": {"asvlib", "decide"},
    "measure": {"checkout", "decide"},
    "history": {"asvlib", "checkout", "measure", "decide"},
    "paired": {"asvlib", "checkout", "measure", "decide", "history"},
    "render": {"decide"},
    "github": {"checkout", "history", "render"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("package", ALLOWED)
def test_a_package_imports_only_those_before_it(package):
    found = {
        name[1]
        for path in (PACKAGE / package).rglob("*.py")
        for name in imports(path)
        if name[0] == "torchpace" and name[1:]
    }
    assert {name for name in found if (PACKAGE / name).is_dir()} <= {package, *ALLOWED[package]}


def test_one_package_imports_asv_and_none_imports_torch():
    roots = {
        (path.parent.name, name[0]) for path in PACKAGE.rglob("*.py") for name in imports(path)
    }
    assert {package for package, root in roots if root == "asv"} == {"asvlib"}
    assert not {package for package, root in roots if root == "torch"} - {"torchpace"}
    assert {root for package, root in roots if package == "inside"} - sys.stdlib_module_names == {
        "asv_runner",
        "pytest",
        "_pytest",
    }


def test_help_has_examples_and_imports_nothing_heavy(tmp_path):
    done = run(
        [sys.executable, "-X", "importtime", "-m", "torchpace", "compare", "--help"], tmp_path
    )
    assert "Examples:" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"asv", "numpy", "scipy", "jinja2"}
