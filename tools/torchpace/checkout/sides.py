"""A side is one version of the code, built and ready to measure."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import Distribution
from pathlib import Path

import filelock
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchpace.asvlib.environments import Environment
from torchpace.asvlib.matrix import choose_environments
from torchpace.cases import Policy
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
from torchpace.suites.base import THREAD_VARIABLES, Suite
from torchpace.worker import gpu
from torchpace.worker.protocol import GPU_VARIABLE

PIN = re.compile(r"([A-Za-z0-9][\w.-]*)==([\w.+!]+)")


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
    # All that it was built for. Workers run the first.
    suites: Sequence[Suite]
    # The config's limit in seconds for a step of a case, if it sets one.
    timeout: float | None
    # asv's `launch_method`.
    launch: str | None
    # The working tree's.
    repository: Repository
    # What it must not change, and the working tree's files that it gets beside its commit's.
    protected: Sequence[Path]
    ignored: IgnoredFiles
    # Where the records of work are kept, and what Inductor compiles, for all of an environment.
    records: Path
    compiler_cache: Path
    # As `Target.variables`. They are among `variables` too.
    own_variables: Mapping[str, str]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for sides that install the same code, data and packages, docstrings aside."""
        parts: tuple[object, ...] = self.contents.digest, sorted(self.origins.items())
        if any(suite.policy.reads_any_file for suite in self.suites):
            parts += (Repository(self.contents.checkout).git("rev-parse", "HEAD^{tree}"),)
        else:
            # A benchmark may read those that it names, from its side's copy of the repository.
            for suite in (suite for suite in self.suites if suite.places):
                code = "".join(path.read_text("utf-8", "replace") for path in suite.sources())
                parts += tuple(self.contents.named_in(code, suite.places).items())
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    @property
    def simulates_gpu(self) -> bool:
        return GPU_VARIABLE in self.variables

    @property
    def suite(self) -> Suite:
        return self.suites[0]

    def running(self, suite: Suite) -> "Side":
        return dataclasses.replace(self, suites=[suite])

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
    pair = [target(workspace, None)] * 2 if alone else _named(workspace, base, head)
    return pair[0].under(variables[0]), pair[1].under(variables[1])


def _named(workspace: Workspace, base: str | None, head: str | None) -> tuple[Target, Target]:
    repository = workspace.repository
    if base and head is None and (match := re.fullmatch(r"(.*?)(\.{2,3})(.*)", base)):
        base, head = match[1] or "HEAD", match[3] or "HEAD"
        if match[2] == "...":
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
        (target.commit, target.pin): Builder(workspace, environment, target.commit, target.pin)
        for target in wanted
    }

    def sides() -> list[Side]:
        contents = dict(zip(builders, _install(list(builders.values())), strict=True))
        return [_side(t, builders[t.commit, t.pin], contents[t.commit, t.pin]) for t in wanted]

    first, *others = made = sides()
    asked = {repr(builder.asked_for) for builder in builders.values()}
    if len(asked) > 1 or any(side.origins != first.origins for side in others):
        # Releases that were chosen on different days would differ by more than the change.
        stale = [builder.forget_releases(builders.values()) for builder in builders.values()]
        made = sides() if any(stale) else made
    unmeasured.check(list(builders.values()))
    for side, other in itertools.pairwise(made):
        share_libraries(side.layer.sites, other.layer.sites, environment.path.parents[1])
    return made


def _install(builders: Sequence[Builder]) -> list[Contents]:
    with ThreadPoolExecutor() as pool:
        try:
            made = [builder for builder in builders if builder.is_made()]
            wanted = [builder for builder in builders if builder not in made]
            list(pool.map(lambda builder: builder.make(made), wanted))
            for builder in builders:
                builder.provide()
            return list(pool.map(Builder.finish, builders))
        except KeyboardInterrupt:
            # Otherwise the pool would wait for the builds.
            processes.terminate_all()
            raise


def _side(target: Target, builder: Builder, contents: Contents) -> Side:
    workspace, layer = builder.workspace, builder.layer
    own, installed = builder.own_packages(layer), layer.packages()
    if target.pin:
        _check_pin(target, installed, own.keys(), contents)
    for suite in workspace.suites:
        suite.require_apart(() if contents.is_checkout else contents.package_sources)
    origins = {
        name: (version(package), package.read_text("direct_url.json"))
        for name, package in installed.items()
        if name not in own
    }
    workspace.work_cache.mkdir(parents=True, exist_ok=True)
    work_cache = plainly_named(workspace.work_cache) / builder.environment.path.name
    timeout = workspace.conf.default_benchmark_timeout
    return Side(
        label=target.label,
        commit=target.commit,
        layer=layer,
        contents=contents,
        packages={name: number for name, (number, _) in origins.items()},
        origins=origins,
        variables=_variables(target, builder, contents, work_cache / "inductor"),
        suites=workspace.suites,
        timeout=None if timeout == Policy.timeout else timeout,
        launch=workspace.conf.launch_method,
        repository=workspace.repository,
        protected=workspace.protected,
        ignored=workspace.ignored,
        records=work_cache / "records",
        compiler_cache=work_cache / "inductor",
        own_variables=target.variables,
    )


def _check_pin(
    target: Target, installed: Mapping[str, Distribution], own: Collection[str], contents: Contents
) -> None:
    assert target.pin
    pinned = installed.get(target.package or "")
    wanted = SpecifierSet("==" + target.pin.partition("==")[2])
    if not (pinned and wanted.contains(pinned.version, prereleases=True)):
        has = pinned.version if pinned else "none"
        raise UsageError(f"{target.pin} is shadowed: the config's commands install {has} over it")
    tops = {file.parts[0].removesuffix(".py") for file in pinned.files or ()}
    if target.package not in own and (both := tops.intersection(contents.modules)):
        raise UsageError(f"{target.pin} is shadowed by the project's own module {min(both)}")


def _variables(
    target: Target, builder: Builder, contents: Contents, compiler_cache: Path
) -> dict[str, str]:
    """Those that a side's processes get."""
    workspace, layer = builder.workspace, builder.layer
    variables = layer.activated(builder.commands.variables(layer, building=False))
    for name in ("TORCHPACE_ONE_OFF", "TORCHPACE_CHECKED", GPU_VARIABLE):
        variables.pop(name, None)
    if workspace.gpu:
        variables |= {**gpu.VARIABLES, GPU_VARIABLE: workspace.gpu.model_dump_json()}
    elif threads := workspace.conf.threads:
        variables |= dict.fromkeys(THREAD_VARIABLES, str(threads))
    # These are also for the commands that a case starts, whichever layer's interpreter they name.
    own_paths = [layer.site]
    if contents.is_checkout:
        own_paths += (path for path in (contents.root, contents.root / "src") if path.is_dir())
    cache_tag = layer.folder.name
    if target.variables:
        cache_tag += hashlib.sha256(spelled(target.variables).encode()).hexdigest()[:8]
    variables |= {
        "PYTHONPATH": _joined(*own_paths, variables.get("PYTHONPATH")),
        "TORCHPACE_TREE": str(contents.checkout),
        "TORCHPACE_ROOT": str(contents.root),
        "TORCHPACE_REPOSITORY": str(workspace.source.path),
        "TORCHPACE_SIZE": workspace.settings.size,
        # Sides share compiled C++, which is filed by its source, but each lowers its own graphs.
        "TORCHINDUCTOR_CACHE_DIR": str(compiler_cache),
        "TORCH_COMPILE_CACHE_KEY_TAG": cache_tag,
    }
    # Otherwise a suite that asks torch.cuda.is_available() on import loses CUDA in every fork.
    variables.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    # onnxruntime's import starts a thread for this, and a suite with threads is not forked.
    variables.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # The side's own code comes first, and its own interpreter.
    first = {
        "PYTHONPATH": [*own_paths, *builder.environment.lent()],
        "PATH": [layer.executable.parent],
    }
    for name, value in target.variables.items():
        variables[name] = _joined(*first[name], value) if name in first else value
    return variables


def _joined(*paths: Path | str | None) -> str:
    return os.pathsep.join(map(str, filter(None, paths)))
