"""A side is one version of the code, built and ready to measure."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchpace.asvlib.environments import Environment
from torchpace.asvlib.matrix import choose_environments
from torchpace.checkout import unmeasured
from torchpace.checkout.building import Builder
from torchpace.checkout.contents import Contents
from torchpace.checkout.git import Repository
from torchpace.checkout.layers import Layer, plainly_named, version
from torchpace.checkout.sharing import share_libraries
from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError
from torchpace.records import WORKING_TREE
from torchpace.sandbox import processes, secrets
from torchpace.sandbox.ignored import IgnoredFiles

PIN = re.compile(r"([A-Za-z0-9][\w.-]*)==([\w.+!]+)")

# asv's limit in seconds for a benchmark's step, and a command's where the config leaves it so.
USUAL_TIMEOUT, _COMMAND_TIMEOUT = 60, 1800

# torch takes its threads from the first. The others are its libraries', NumPy's and tokenizers'.
_THREAD_VARIABLES = [
    f"{name}_NUM_THREADS" for name in ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "NUMBA", "RAYON")
]


@dataclasses.dataclass(frozen=True)
class Target:
    """What to build: a commit, perhaps with one package pinned to another release."""

    label: str
    commit: str
    pin: str | None = None
    # The variables that it runs with and the other side does not.
    variables: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)

    def under(self, variables: Mapping[str, str]) -> "Target":
        label = f"{self.label} with {spelled(masked(variables))}" if variables else self.label
        return dataclasses.replace(self, label=label, variables=variables)

    @property
    def package(self) -> str | None:
        return canonicalize_name(self.pin.partition("==")[0]) if self.pin else None


@dataclasses.dataclass(frozen=True)
class Side:
    label: str
    commit: str
    layer: Layer
    contents: Contents
    # The versions of all but the project's own.
    packages: dict[str, str]
    # The same with the address of each that came from one: two commits can share a version.
    origins: dict[str, tuple[str, str | None]]
    variables: dict[str, str]
    suite: Path
    default_timeout: float
    # asv's `launch_method`.
    launch: str | None
    # The working tree's repository, and `Workspace.suite_places` in it.
    repository: Repository
    suite_places: Sequence[str]
    # What it must not change, and the working tree's files that it gets beside its commit's.
    protected: Sequence[Path]
    ignored: IgnoredFiles
    commands: Sequence[str]
    # Where the records of work are kept, and what Inductor compiles, for all of an environment.
    records: Path
    compiler_cache: Path
    # As `Target.variables`. They are among `variables` too.
    own_variables: Mapping[str, str]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for sides that install the same code, data and packages, docstrings aside."""
        parts: tuple[object, ...] = self.contents.digest, sorted(self.origins.items())
        if "TORCHPACE_COMMANDS" in self.variables:
            # A command may read any file.
            parts += (Repository(self.contents.checkout).git("rev-parse", "HEAD^{tree}"),)
        elif self.suite_places:
            # So may a benchmark, from its side's copy of the repository.
            sources = (one for one in (self.suite, *self.suite.rglob("*.py")) if one.is_file())
            code = "".join(one.read_text("utf-8", "replace") for one in sources)
            parts += tuple(self.contents.named_in(code, self.suite_places).items())
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    @property
    def suite_top(self) -> Path:
        """The top of the copy of the repository that `suite` lies in."""
        return self.suite.parents[self.suite_places[0].count("/")]

    def setting(self, **variables: str) -> "Side":
        return dataclasses.replace(self, variables={**self.variables, **variables})


def spelled(variables: Mapping[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())


def masked(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: secrets.shown(name, value) for name, value in variables.items()}


def targets(
    workspace: Workspace,
    base: str | None,
    head: str | None,
    variables: Sequence[Mapping[str, str]] = ({}, {}),
) -> tuple[Target, Target]:
    """The two sides that `compare`'s arguments name. Variables alone vary the working tree."""
    alone = base is None and any(variables)
    found = [target(workspace, None)] * 2 if alone else _named(workspace, base, head)
    return found[0].under(variables[0]), found[1].under(variables[1])


def _named(workspace: Workspace, base: str | None, head: str | None) -> tuple[Target, Target]:
    repository = workspace.repository
    if base and head is None and (found := re.fullmatch(r"(.*?)(\.{2,3})(.*)", base)):
        base, head = found[1] or "HEAD", found[3] or "HEAD"
        if found[2] == "...":
            start = repository.merge_base(base, head)
            return Target(target(workspace, base).label, start), target(workspace, head)
    if base is None:
        # From the merge base, so that newer commits on the default branch are not laid to ours.
        branch = next((b for b in workspace.branches if b != "HEAD"), repository.default_branch())
        return Target(branch, repository.merge_base(branch, "HEAD")), target(workspace, None)
    return target(workspace, base), target(workspace, head)


def target(workspace: Workspace, name: str | None) -> Target:
    """A ref, a pin, or with None the working tree."""
    if name is None:
        return Target(WORKING_TREE, workspace.working_tree())
    if PIN.fullmatch(name):
        return Target(name, workspace.working_tree(), name)
    commit = workspace.resolve(name)
    return Target(commit[:8] if name == commit else name, commit)


@contextlib.contextmanager
def reserve(workspace: Workspace) -> Iterator[list[Environment]]:
    """The matrix's environments, in a folder that no other torchpace is using."""
    workspace.require_suite()
    for copy in itertools.count(1):
        lock = filelock.FileLock(workspace.scratch / f"{copy}.lock", blocking=False)
        with contextlib.suppress(filelock.Timeout):
            lock.acquire()
            break
    try:
        if copy > 1:
            workspace.note("another torchpace is using the environment, so this one gets its own")
        folder, size = plainly_named(workspace.scratch) / str(copy), workspace.settings.size
        yield choose_environments(workspace.conf, folder, workspace.python, size, workspace.note)
    finally:
        lock.release()


@contextlib.contextmanager
def reserve_one(workspace: Workspace) -> Iterator[Environment]:
    with reserve(workspace) as matrix:
        if len(matrix) > 1:
            workspace.note(f"of {len(matrix)} environments in the matrix, using {matrix[0].name}")
        yield matrix[0]


@contextlib.contextmanager
def built(workspace: Workspace, *wanted: Target) -> Iterator[list[Side]]:
    with reserve_one(workspace) as environment:
        yield build(workspace, environment, *wanted)


def build(workspace: Workspace, environment: Environment, *wanted: Target) -> list[Side]:
    """Sides that are to be measured against each other, or one alone."""
    builders = {
        (one.commit, one.pin): Builder(workspace, environment, one.commit, one.pin)
        for one in wanted
    }

    def sides() -> list[Side]:
        contents = dict(zip(builders, _install(list(builders.values())), strict=True))
        return [_side(t, builders[t.commit, t.pin], contents[t.commit, t.pin]) for t in wanted]

    first, *others = found = sides()
    asked = {repr(builder.asked_for) for builder in builders.values()}
    if len(asked) > 1 or any(side.origins != first.origins for side in others):
        # Releases that were chosen on different days would differ by more than the change.
        stale = [builder.forget_releases(builders.values()) for builder in builders.values()]
        found = sides() if any(stale) else found
    unmeasured.check(list(builders.values()))
    for one, other in itertools.pairwise(found):
        share_libraries(one.layer.sites, other.layer.sites, environment.path.parents[1])
    return found


def _install(builders: Sequence[Builder]) -> list[Contents]:
    with ThreadPoolExecutor() as pool:
        try:
            list(pool.map(Builder.make, builders))
            for builder in builders:
                builder.provide()
            return list(pool.map(Builder.finish, builders))
        except KeyboardInterrupt:
            # Otherwise the pool would wait for the builds.
            processes.terminate_all()
            raise


def _side(target: Target, builder: Builder, contents: Contents) -> Side:
    workspace, layer = builder.workspace, builder.layer
    own = builder.own_packages(layer)
    installed = layer.packages()
    if target.pin and target.package:
        pinned = installed.get(target.package)
        wanted = SpecifierSet("==" + target.pin.partition("==")[2])
        if not (pinned and wanted.contains(pinned.version, prereleases=True)):
            has = pinned.version if pinned else "none"
            raise UsageError(
                f"{target.pin} is shadowed: the config's commands install {has} over it"
            )
        tops = {file.parts[0].removesuffix(".py") for file in pinned.files or ()}
        if target.package not in own and (both := tops.intersection(contents.modules)):
            raise UsageError(f"{target.pin} is shadowed by the project's own module {min(both)}")

    origins = {
        name: (version(one), one.read_text("direct_url.json"))
        for name, one in installed.items()
        if name not in own
    }
    variables = layer.activated(builder.commands.variables(layer, building=False))
    variables.pop("TORCHPACE_ONE_OFF", None)
    variables.pop("TORCHPACE_CHECKED", None)
    # For the commands that a case starts, whichever layer's interpreter they name.
    source = contents.checkout / workspace.conf.repo_subdir
    roots = [source, *[source / "src"] * (contents.root / "src").is_dir()] * contents.is_checkout
    paths = [layer.site, *roots, variables.get("PYTHONPATH")]
    variables["TORCHPACE_TREE"] = str(contents.checkout)
    ordinary = bool(workspace.pytest and workspace.pytest.ordinary)
    if ordinary:
        # Tests' inputs are too small for a pool, and their work may follow the order of a set.
        variables = {"PYTHONHASHSEED": "0", **dict.fromkeys(_THREAD_VARIABLES, "1"), **variables}
    if threads := workspace.conf.threads:
        variables |= dict.fromkeys(_THREAD_VARIABLES, str(threads))
    variables["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))
    variables["TORCHPACE_ROOT"] = str(contents.root)
    variables["TORCHPACE_REPOSITORY"] = str(workspace.source.path)
    variables.pop("TORCHPACE_PYTEST", None)
    if suite := workspace.pytest:
        suite.require_apart(() if contents.is_checkout else contents.modules)
        variables["TORCHPACE_PYTEST"] = suite.to_json()
    variables.pop("TORCHPACE_COMMANDS", None)
    if workspace.commands:
        variables["TORCHPACE_COMMANDS"] = _orders(workspace)
    variables["TORCHPACE_SIZE"] = workspace.settings.size
    # Otherwise a suite that asks torch.cuda.is_available() on import loses CUDA in every fork.
    variables.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    # onnxruntime's import starts a thread for this, and a suite with threads is not forked.
    variables.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # Sides share compiled C++, which is filed by its source, but each lowers its own graphs.
    workspace.work_cache.mkdir(parents=True, exist_ok=True)
    work_cache = plainly_named(workspace.work_cache) / builder.environment.path.name
    compiler_cache = work_cache / "inductor"
    variables["TORCHINDUCTOR_CACHE_DIR"] = str(compiler_cache)
    variables["TORCH_COMPILE_CACHE_KEY_TAG"] = layer.folder.name
    if target.variables:
        own_key = hashlib.sha256(spelled(target.variables).encode()).hexdigest()[:8]
        variables["TORCH_COMPILE_CACHE_KEY_TAG"] += own_key
    for name, value in target.variables.items():
        if name in ("PATH", "PYTHONPATH"):
            # The side's own code comes first, and its own interpreter.
            first = paths[:-1] if name == "PYTHONPATH" else [layer.executable.parent]
            value = os.pathsep.join(map(str, [*first, value]))
        variables[name] = value
    return Side(
        label=target.label,
        commit=target.commit,
        layer=layer,
        contents=contents,
        packages={name: number for name, (number, _) in origins.items()},
        origins=origins,
        variables=variables,
        suite=workspace.suite,
        default_timeout=workspace.conf.default_benchmark_timeout,
        launch=workspace.conf.launch_method,
        repository=workspace.repository,
        suite_places=workspace.suite_places,
        protected=workspace.protected,
        ignored=workspace.ignored,
        commands=workspace.commands,
        records=work_cache / "records",
        compiler_cache=compiler_cache,
        own_variables=target.variables,
    )


def _orders(workspace: Workspace) -> str:
    """What a worker needs to know to run the commands."""
    top, timeout = workspace.repository.path, workspace.conf.default_benchmark_timeout
    inside = workspace.commands_in.is_relative_to(top)
    orders = {
        "commands": workspace.commands,
        "folder": str(workspace.commands_in.relative_to(top)) if inside else ".",
        "timeout": _COMMAND_TIMEOUT if timeout == USUAL_TIMEOUT else timeout,
        "runner": [sys.executable, "-E", str(Path(__file__).with_name("command_tree.py"))],
    }
    return json.dumps(orders)
