"""A Python file as its functions and other statements, without docstrings, comments or layout."""

import ast
import dataclasses
import re
import warnings
from collections.abc import Iterator, Sequence

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "handlers", "orelse", "finalbody")
_VERSION = re.compile("version|commit|revision|git|sha|hash|date|time", re.IGNORECASE)
# These bind names or choose among statements, and do nothing else.
_QUIET = (ast.Import, ast.ImportFrom, ast.ClassDef, ast.If, ast.Try, ast.ExceptHandler, ast.Pass)
# These cost nothing, or end the call with an error.
_IDLE = (*_FUNCTIONS, ast.ClassDef, ast.Try, ast.Pass, ast.Raise, ast.Global, ast.Nonlocal)
_BODIES = (ast.stmt, ast.ExceptHandler, ast.match_case)


@dataclasses.dataclass(frozen=True)
class Function:
    """A function or method, with all that is defined inside it. Equal if their text is."""

    name: str
    text: str
    lines: range = dataclasses.field(compare=False)
    reads: frozenset[str] = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class Statement:
    """Something that runs when the file is imported."""

    text: str
    # The constants that it sets, and the names that it reads.
    sets: frozenset[str]
    reads: frozenset[str]
    # Whether it may do anything at all, as a call or a patch may.
    acts: bool


@dataclasses.dataclass(frozen=True)
class Module:
    functions: list[Function]
    statements: list[Statement]
    reads: frozenset[str]

    def function_at(self, line: int) -> Function | None:
        return next((function for function in self.functions if line in function.lines), None)


def meaning(source: bytes) -> bytes:
    """Equal for files that differ only in docstrings, comments and layout."""
    tree = _tree(source)
    return ast.dump(tree).encode() if tree else source


def without_versions(source: bytes) -> bytes:
    """A generated file, with the constants that name a version or a commit left blank."""
    tree = _tree(source)
    for node in tree.body if tree else ():
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and not _reads(node.value):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if all(_VERSION.search(ast.unparse(target)) for target in targets):
                node.value = ast.Constant(None)
    return ast.unparse(tree).encode() if tree else source


def parse(source: bytes) -> Module | None:
    """None where this Python cannot read it."""
    tree = _tree(source)
    if tree is None:
        return None
    parts = list(_parts(tree.body, "", ""))
    return Module(
        [part for part in parts if isinstance(part, Function)],
        [part for part in parts if isinstance(part, Statement)],
        _reads(tree),
    )


def working_lines(source: bytes) -> list[range]:
    """The lines of each statement that may do work. Of one that has a body, its heading's."""
    found = []
    for node in ast.walk(_tree(source) or ast.Pass()):
        if isinstance(node, ast.stmt) and not isinstance(node, _IDLE):
            parts = [one for one in ast.iter_child_nodes(node) if not isinstance(one, _BODIES)]
            ends = (getattr(one, "end_lineno", 0) for part in parts for one in ast.walk(part))
            found.append(range(node.lineno, max([node.lineno, *ends]) + 1))
    return found


def _tree(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [one for one in body if not _is_prose(one)]
    return tree


def _is_prose(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _parts(nodes: Sequence[ast.AST], owner: str, place: str) -> Iterator[Function | Statement]:
    """`place` tells apart equal statements in different classes and branches."""
    for node in nodes:
        if isinstance(node, _FUNCTIONS):
            first = min(part.lineno for part in (node, *node.decorator_list))
            lines = range(first, (node.end_lineno or first) + 1)
            yield Function(owner + node.name, place + ast.dump(node), lines, _reads(node))
            if node.decorator_list:
                # A decorator runs at import, and may register the function or replace it.
                calls = ast.Tuple(node.decorator_list)
                yield Statement(
                    place + node.name + ast.dump(calls), frozenset(), _reads(calls), False
                )
            continue
        blocks = {name: getattr(node, name) for name in _BLOCKS if hasattr(node, name)}
        header = type(node)(**{**dict(ast.iter_fields(node)), **{name: [] for name in blocks}})
        text = place + ast.dump(header)
        stored = [n for n in ast.walk(header) if isinstance(getattr(n, "ctx", None), ast.Store)]
        names = frozenset(n.id for n in stored if isinstance(n, ast.Name))
        assigns = isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign)
        patches = any(isinstance(n, ast.Attribute | ast.Subscript) for n in stored)
        yield Statement(
            text, names, _reads(header), patches or not (assigns or isinstance(node, _QUIET))
        )
        inner = f"{owner}{node.name}." if isinstance(node, ast.ClassDef) else owner
        for name, block in blocks.items():
            within = inner if isinstance(node, ast.ClassDef) else text + name
            yield from _parts(block, inner, within)


def _reads(tree: ast.AST) -> frozenset[str]:
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.Attribute):
            found.add(node.attr)
        elif isinstance(node, ast.alias):
            found.add(node.name)
    return frozenset(found)
