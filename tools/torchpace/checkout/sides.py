"""A side is one version of the code, built and ready to measure."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import filelock
import platformdirs
from packaging.utils import canonicalize_name

from torchpace.asvlib import environments
from torchpace.asvlib.environments import Environment
from torchpace.checkout.project import Project
from torchpace.errors import BuildError, UsageError
from torchpace.records import WORKING_TREE

PIN = re.compile(r"([A-Za-z0-9][\w.-]*)==([\w.+!]+)")


@dataclasses.dataclass(frozen=True)
class Target:
    """What to build: a commit, perhaps with one package pinned to another release."""

    label: str
    commit: str
    pin: str | None = None

    @property
    def package(self) -> str | None:
        return canonicalize_name(self.pin.partition("==")[0]) if self.pin else None


@dataclasses.dataclass(frozen=True)
class Side:
    label: str
    commit: str
    folder: Path
    executable: str
    variables: dict[str, str]
    suite: Path
    default_timeout: float
    # False where the config asks for "spawn": the suite may not survive a fork.
    fork: bool

    def setting(self, **variables: str) -> "Side":
        return dataclasses.replace(self, variables={**self.variables, **variables})


def targets(project: Project, base: str | None, head: str | None) -> tuple[Target, Target]:
    """The two sides that `compare`'s arguments name."""
    repository = project.repository
    if base and head is None and (found := re.fullmatch(r"(.*?)(\.{2,3})(.*)", base)):
        base, head = found[1] or "HEAD", found[3] or "HEAD"
        if found[2] == "...":
            start = repository.merge_base(base, head)
            return Target(target(project, base).label, start), target(project, head)
    if base is None:
        # From the merge base, so that newer commits on the default branch are not laid to ours.
        branch = next((b for b in project.branches if b != "HEAD"), repository.default_branch())
        return Target(branch, repository.merge_base(branch, "HEAD")), target(project, None)
    return target(project, base), target(project, head)


def target(project: Project, name: str | None) -> Target:
    """A ref, a pin, or with None the working tree."""
    if name is None:
        return Target(WORKING_TREE, project.working_tree())
    if PIN.fullmatch(name):
        return Target(name, project.working_tree(), name)
    commit = project.resolve(name)
    return Target(commit[:8] if name == commit else name, commit)


@contextlib.contextmanager
def reserve(project: Project, slot: str | None) -> Iterator[list[Environment]]:
    """The matrix's environments in a folder that no other torchpace is using.

    The slot None is asv's own folder. Slots' names are of one length, since the length of a path
    moves what Python allocates after it.
    """
    if not (project.suite / "__init__.py").is_file():
        raise UsageError(f"no __init__.py in the benchmark folder {project.suite}")
    for copy in itertools.count(1):
        folder = project.scratch / f"{slot or 'run'}{copy}"
        lock = filelock.FileLock(f"{folder}.lock", blocking=False)
        with contextlib.suppress(filelock.Timeout):
            lock.acquire()
            break
    try:
        if copy > 1:
            project.note("another torchpace is using the environment, so this one gets its own")
        elif slot is None and project.where.python != "same":
            folder = project.environments
        where = project.where
        yield environments.choose(project.conf, folder, where.python, where.size, project.note)
    finally:
        lock.release()


@contextlib.contextmanager
def reserve_for(project: Project, letter: str, target: Target) -> Iterator[Environment]:
    """One environment for side "a" or "b". A pin gets folders of its own, and stays in them."""
    with reserve(project, "-".join(filter(None, [target.package, letter]))) as matrix:
        if len(matrix) > 1:
            project.note(f"of {len(matrix)} environments in the matrix, using {matrix[0].name}")
        yield matrix[0]


def build(project: Project, environment: Environment, target: Target) -> Side:
    if target.pin and environment.borrowed:
        raise UsageError(f"{target.pin} needs an environment of its own. Leave out --python")
    environment.install(project.repository.path, target.commit)
    if target.pin:
        _pin(project, environment, target)
    variables = environment.variables()
    variables.pop("TORCHPACE_ONE_OFF", None)
    variables.pop("TORCHPACE_CHECKED", None)
    variables["TORCHPACE_SIZE"] = project.where.size
    # Otherwise a suite that asks torch.cuda.is_available() on import loses CUDA in every fork.
    variables.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    folder, python = _plainly_named(environment.path), Path(environment.executable)
    variables["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    return Side(
        label=target.label,
        commit=target.commit,
        folder=folder,
        executable=str(_plainly_named(python.parents[1]) / python.parent.name / python.name),
        variables=variables,
        suite=project.suite,
        default_timeout=project.conf.default_benchmark_timeout,
        fork=project.conf.launch_method != "spawn",
    )


def _plainly_named(folder: Path) -> Path:
    """Inductor does not quote paths for its compiler, so reach one with spaces through a link."""
    if not re.search(r"""[\s'"\\]""", str(folder)):
        return folder
    link = platformdirs.user_cache_path("torchpace", ensure_exists=True)
    link /= hashlib.sha256(bytes(folder)).hexdigest()[:16]
    with contextlib.suppress(FileExistsError):
        link.symlink_to(folder)
    return link


@contextlib.contextmanager
def built(project: Project, *wanted: Target) -> Iterator[list[Side]]:
    """One target as side b, or two as sides a and b."""
    with contextlib.ExitStack() as stack:
        yield [
            build(project, stack.enter_context(reserve_for(project, letter, target)), target)
            for letter, target in zip("ab"[-len(wanted) :], wanted, strict=True)
        ]


def _pin(project: Project, environment: Environment, target: Target) -> None:
    """Install a release, but never let it move torch: old releases ask for torch<2."""
    pin, problem = str(target.pin), f"{target.pin} does not install"
    installed = json.loads(environment.pip(problem, "list", "--format=json"))
    present = {
        f"{canonicalize_name(package['name'])}=={package['version']}" for package in installed
    }
    if pin in present:
        return
    held = [
        f"torch=={package['version']}"
        for package in installed
        if package["name"] == "torch" != target.package
    ]
    try:
        environment.pip(problem, "install", pin, *held)
    except BuildError:
        if not held:
            raise
        environment.pip(problem, "install", "--no-deps", pin)
        project.note(f"{pin} asks for another torch than {held[0]}; installed it alone")
