"""A Python file as its functions and other statements, without docstrings, comments or layout."""

import ast
import dataclasses
import functools
import re
import warnings
from collections.abc import Iterator, Sequence

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "handlers", "orelse", "finalbody")
_VERSION = re.compile("version|commit|revision|git|sha|hash|date|time", re.IGNORECASE)
# These bind names or choose among statements, and do nothing else.
_QUIET = (ast.ClassDef, ast.If, ast.Try, ast.ExceptHandler, ast.Pass)
# These cost nothing, or end the call with an error.
_IDLE = (*_FUNCTIONS, ast.ClassDef, ast.Try, ast.Pass, ast.Raise, ast.Global, ast.Nonlocal)
# These decorators change only what they are put on.
_PLAIN_DECORATORS = frozenset({
    "abstractmethod", "cache", "cached_property", "classmethod", "contextmanager", "dataclass",
    "final", "inference_mode", "lru_cache", "no_grad", "overload", "override", "property", "setter",
    "staticmethod", "wraps",
})  # fmt: skip
_BODIES = (ast.stmt, ast.ExceptHandler, ast.match_case)


@dataclasses.dataclass(frozen=True)
class Function:
    """A function or method, with all that is defined inside it. Equal if their text is."""

    name: str
    text: str
    lines: range = dataclasses.field(compare=False)
    reads: frozenset[str] = dataclasses.field(compare=False)
    # Whether calling it may give a generator, which does nothing until it is iterated.
    lazy: bool = dataclasses.field(default=False, compare=False)


@dataclasses.dataclass(frozen=True)
class Statement:
    """Something that runs when the file is imported."""

    text: str
    # The constants that it sets, and the names that it reads.
    sets: frozenset[str]
    reads: frozenset[str]
    # Whether it may do anything at all, as a call or a patch may.
    acts: bool
    # All the names that it gives a meaning, each after those of the classes that it lies in.
    binds: frozenset[str] = frozenset()
    # Whether it imports, and whether it hands a function or a class to an unknown decorator.
    imports: bool = False
    registers: bool = False
    line: int = dataclasses.field(default=1, compare=False)


@dataclasses.dataclass(frozen=True)
class Module:
    functions: list[Function]
    statements: list[Statement]
    reads: frozenset[str]

    @functools.cached_property
    def names(self) -> frozenset[str]:
        """All that it defines, as in `Statement.binds`."""
        bound = (name for statement in self.statements for name in statement.binds)
        return frozenset([*bound, *(function.name for function in self.functions)])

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
    nodes = list(ast.walk(_tree(source) or ast.Pass()))
    # What only leads up to an error is of no account.
    branches = (
        getattr(node, name, None)
        for node in nodes
        if not isinstance(node, _FUNCTIONS)
        for name in _BLOCKS
    )
    failing = {
        statement
        for block in branches
        if isinstance(block, list) and block and isinstance(block[-1], ast.Raise)
        for statement in block
    }
    lines = []
    for node in nodes:
        if isinstance(node, ast.stmt) and not isinstance(node, _IDLE) and node not in failing:
            parts = [part for part in ast.iter_child_nodes(node) if not isinstance(part, _BODIES)]
            ends = (getattr(inner, "end_lineno", 0) for part in parts for inner in ast.walk(part))
            lines.append(range(node.lineno, max([node.lineno, *ends]) + 1))
    return lines


def _tree(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [part for part in body if not _is_prose(part)]
    return tree


def _is_prose(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _parts(nodes: Sequence[ast.AST], owner: str, place: str) -> Iterator[Function | Statement]:
    """`place` tells apart equal statements in different classes and branches."""
    for node in nodes:
        if isinstance(node, _FUNCTIONS):
            yield from _function_parts(node, owner, place)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from _import_parts(node, owner, place)
        else:
            blocks = {name: getattr(node, name) for name in _BLOCKS if hasattr(node, name)}
            header = type(node)(**{**dict(ast.iter_fields(node)), **{name: [] for name in blocks}})
            yield (statement := _statement(header, owner, place, getattr(node, "lineno", 1)))
            for name, block in blocks.items():
                if isinstance(node, ast.ClassDef):
                    yield from _parts(block, f"{owner}{node.name}.", f"{owner}{node.name}.")
                else:
                    yield from _parts(block, owner, statement.text + name)


def _function_parts(
    node: ast.FunctionDef | ast.AsyncFunctionDef, owner: str, place: str
) -> Iterator[Function | Statement]:
    first = min(part.lineno for part in (node, *node.decorator_list))
    lines = range(first, (node.end_lineno or first) + 1)
    yield Function(owner + node.name, place + ast.dump(node), lines, _reads(node), _is_lazy(node))
    if node.decorator_list:
        # A decorator runs at import, and may register the function or replace it.
        calls = ast.Tuple(node.decorator_list)
        yield Statement(
            text=place + node.name + ast.dump(calls),
            sets=frozenset(),
            reads=_reads(calls),
            acts=False,
            registers=_registers(node),
            line=first,
        )


def _is_lazy(function: ast.AST) -> bool:
    return any(
        isinstance(node, ast.Yield | ast.YieldFrom)
        or (isinstance(node, ast.Return) and isinstance(node.value, ast.GeneratorExp))
        for node in ast.walk(function)
    )


def _import_parts(node: ast.Import | ast.ImportFrom, owner: str, place: str) -> Iterator[Statement]:
    """One for each name, so that adding a name to a list leaves the others as they were."""
    for alias in node.names:
        alone = type(node)(**{**dict(ast.iter_fields(node)), "names": [alias]})
        yield Statement(
            text=place + ast.dump(alone),
            sets=frozenset(),
            reads=_reads(alone),
            acts=False,
            binds=frozenset([owner + (alias.asname or alias.name)]),
            imports=True,
            line=alias.lineno,
        )


def _statement(header: ast.AST, owner: str, place: str, line: int) -> Statement:
    stored = [n for n in ast.walk(header) if isinstance(getattr(n, "ctx", None), ast.Store)]
    constants = frozenset(node.id for node in stored if isinstance(node, ast.Name))
    assigns = isinstance(header, ast.Assign | ast.AnnAssign | ast.AugAssign)
    patches = any(isinstance(node, ast.Attribute | ast.Subscript) for node in stored)
    names = [header.name] if isinstance(header, ast.ClassDef) else constants
    return Statement(
        text=place + ast.dump(header),
        sets=constants,
        reads=_reads(header),
        acts=patches or not (assigns or isinstance(header, _QUIET)),
        binds=frozenset(owner + name for name in names),
        registers=_registers(header),
        line=line,
    )


def _registers(node: ast.AST) -> bool:
    decorators = getattr(node, "decorator_list", ())
    names = (ast.unparse(part).partition("(")[0].rpartition(".")[2] for part in decorators)
    return not _PLAIN_DECORATORS.issuperset(names)


def _reads(tree: ast.AST) -> frozenset[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.alias):
            names.add(node.name)
    return frozenset(names)
