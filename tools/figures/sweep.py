"""Looks for wrong passes and wrong failures of `compare --tests`, in a real library.

Usage: python -m figures.sweep CLONE PACKAGE PLANTS HARMLESS [busy] -- --tests PATH --python PATH

Each trial edits one function, drawn at random from those that the library's tests run. A plant is a
gross slowdown, which must fail the check and be named. A harmless edit must pass. The clone's
working tree is reset before each trial.
"""

import ast
import contextlib
import itertools
import pstats
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from figures import shell
from torchpace.calibration.neighbour import busy_neighbours
from torchpace.checkout.git import Repository
from torchpace.records import Comparison

# Each costs some tens of milliseconds a call.
PLANTS = {
    "sleep": "__import__('time').sleep(0.03)",
    "busy loop": "sum(number * number for number in range(500_000))",
    "operators": "[__import__('torch').ones(100_000).add_(1) for _ in range(500)]",
}
HARMLESS = {
    "a local": "unused = None",
    "a check": "assert isinstance(__name__, str), 'not imported'",
    "a branch": "if __name__ == '__main__': print('run as a script')",
}


class Function(NamedTuple):
    path: Path
    name: str
    # Of its first statement after the docstring.
    line: int
    column: int

    def insert(self, statement: str) -> None:
        lines = self.path.read_text().splitlines(keepends=True)
        lines.insert(self.line - 1, f"{' ' * self.column}{statement}\n")
        self.path.write_text("".join(lines))


def calls_under_pytest(clone: Path, python: str, *arguments: str) -> dict[tuple[Path, int], int]:
    """By file and first line. Python's own profiler counts them, so torchpace's misses show."""
    with tempfile.NamedTemporaryFile() as output:
        pytest = "-m", "pytest", "-pno:cacheprovider", "--continue-on-collection-errors", *arguments
        command = [python, "-B", "-m", "cProfile", "-o", output.name, *pytest]
        subprocess.run(command, cwd=clone, capture_output=True)
        stats: Any = pstats.Stats(output.name)
    return {(clone / file, line): row[1] for (file, line, _), row in stats.stats.items()}


def functions_in(path: Path) -> Iterator[tuple[int, Function]]:
    """The file's functions and methods, each after its first line."""
    module = ast.parse(path.read_bytes())
    owners = [("", module.body)]
    owners += [(f"{n.name}.", n.body) for n in module.body if isinstance(n, ast.ClassDef)]
    for owner, body in owners:
        for node in (node for node in body if isinstance(node, ast.FunctionDef)):
            statements = node.body[1:] if ast.get_docstring(node) else node.body
            if statements and statements[0].lineno > node.lineno:
                first = statements[0]
                function = Function(path, owner + node.name, _first_line(first), first.col_offset)
                yield _first_line(node), function


def _first_line(node: ast.stmt) -> int:
    return int(min(part.lineno for part in [*getattr(node, "decorator_list", ()), node]))


def run_by_tests(clone: Path, package: str, tests: str, python: str) -> list[Function]:
    calls = calls_under_pytest(clone, python, tests)
    at_import = calls_under_pytest(clone, python, tests, "--collect-only")
    return [
        function
        for path in sorted((clone / package).rglob("*.py"))
        if not path.is_relative_to(clone / tests)
        for line, function in functions_in(path)
        if calls.get((path, line), 0) > at_import.get((path, line), 0)
    ]


def is_named(function: Function, result: Comparison) -> bool:
    failures = (case for case in result.cases if case.regression)
    texts = (text for case in failures for text in (case.label, case.function or "", *case.why))
    return any(function.name in text for text in texts)


def breaks_the_tests(result: Comparison) -> bool:
    """As an edit does that TorchScript cannot compile. It is then no trial of speed."""
    return any(" failed on the head" in (edit.cause or "") for edit in result.unjudged)


def sweep(
    clone: Path, functions: list[Function], edits: dict[str, str], count: int, arguments: list[str]
) -> None:
    outcomes: list[bool] = []
    # In a small library, a function is drawn again once all have been.
    chance = random.Random(repr(edits))
    passes = (chance.sample(functions, len(functions)) for _ in range(count))
    for function in itertools.chain.from_iterable(passes):
        if len(outcomes) == count:
            break
        kind = list(edits)[len(outcomes) % len(edits)]
        function.insert(edits[kind])
        status, seconds, result = shell.compare(clone, *arguments)
        Repository(clone).git("checkout", "--", ".")
        about = f"{kind} in {function.name}: status {status}, {seconds:.0f} s"
        if status == 3 and breaks_the_tests(result):
            print(f"broke  {about}", flush=True)
            continue
        is_right = status == 1 and is_named(function, result) if kind in PLANTS else status == 0
        outcomes.append(is_right)
        print(f"{'right' if is_right else 'WRONG'}  {about}", flush=True)
    print(f"{sum(outcomes)} of {len(outcomes)} right", flush=True)


def main() -> None:
    end = sys.argv.index("--")
    folder, package, plants, harmless, *busy = sys.argv[1:end]
    clone, arguments = Path(folder).resolve(), sys.argv[end + 1 :]
    Repository(clone).git("checkout", "--", ".")
    tests, python = (arguments[arguments.index(flag) + 1] for flag in ("--tests", "--python"))
    functions = run_by_tests(clone, package, tests, python)
    print(f"The tests run {len(functions)} functions", flush=True)
    with busy_neighbours() if busy else contextlib.nullcontext():
        sweep(clone, functions, PLANTS, int(plants), arguments)
        sweep(clone, functions, HARMLESS, int(harmless), arguments)


if __name__ == "__main__":
    main()
