"""The git operations that torchpace needs. None changes the user's files, index or refs."""

import contextlib
import dataclasses
import functools
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchpace.basics import files, scratch
from torchpace.basics.variables import inherited
from torchpace.errors import UsageError

_AUTHOR = {
    "GIT_AUTHOR_NAME": "torchpace",
    "GIT_AUTHOR_EMAIL": "",
    "GIT_COMMITTER_NAME": "torchpace",
    "GIT_COMMITTER_EMAIL": "",
}
# So that the same tree gives the same commit, and asv's build cache finds it.
_FIXED_DATE = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")
# Otherwise git runs the user's hooks, or keeps part of a spare index in their repository.
_HANDS_OFF = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.splitIndex=false")
# The modes of entries in a tree or an index.
_SUBMODULE, _LINK = "160000", "120000"


@dataclasses.dataclass(frozen=True)
class Commit:
    hash: str
    # The author's date in milliseconds, as asv stores it.
    date: int
    subject: str


@dataclasses.dataclass(frozen=True)
class Repository:
    path: Path
    # A folder that takes all new objects, so that the repository itself gains none.
    own_objects: Path | None = None

    @functools.cached_property
    def object_folders(self) -> list[Path]:
        """The repository's, and then `own_objects`."""
        objects = self.path / Repository(self.path).git("rev-parse", "--git-path", "objects")
        return [objects, self.own_objects] if self.own_objects else [objects]

    def git(self, *arguments: str, **variables: str) -> str:
        settings = list(_HANDS_OFF)
        if self.own_objects:
            variables["GIT_OBJECT_DIRECTORY"] = str(self.own_objects)
            variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = _quoted(self.object_folders[0])
            # Our own objects last for one command, and may be of a large checkpoint.
            settings.append("core.compression=0")
        process = subprocess.run(
            ["git", *(word for setting in settings for word in ("-c", setting)), *arguments],
            cwd=self.path,
            env={**inherited(), "GIT_TERMINAL_PROMPT": "0", **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if process.returncode:
            message = process.stderr.strip() or process.stdout.strip()
            where = f" in {self.own_objects or self.path}" if files.is_full(message) else ""
            raise UsageError(f"git {arguments[0]}{where}: {message}")
        return process.stdout.rstrip("\n")

    def ask(self, *arguments: str) -> str | None:
        """As `git`, but None if the command fails."""
        try:
            return self.git(*arguments)
        except UsageError:
            return None

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        """The checkout that holds `folder`, or the bare repository that it is."""
        if not folder.is_dir():
            return None
        here = cls(folder)
        try:
            top = here.ask("rev-parse", "--show-toplevel")
            return cls(Path(top or here.git("rev-parse", "--absolute-git-dir")))
        except UsageError as error:
            # Here git has found a repository, and says how to make it usable.
            if "safe.directory" in str(error):
                raise
        return None

    @property
    def bare(self) -> bool:
        return self.git("rev-parse", "--is-bare-repository") == "true"

    @property
    def folders(self) -> list[Path]:
        """The checkout, and git's own folder, which lies elsewhere for a linked worktree."""
        return [self.path, self.path / self.git("rev-parse", "--git-common-dir")]

    def tracked(self) -> dict[str, str]:
        """git's hash of each file in the index, by its path in the repository."""
        listing = self.git("ls-files", "--stage", "--recurse-submodules", "-z")
        entries = (entry.partition("\t") for entry in listing.split("\0") if entry)
        return {path: fields.split()[1] for fields, _, path in entries}

    def ignored_and_links(self) -> tuple[list[str], list[str]]:
        """The files and whole folders that git ignores, and the symbolic links that it tracks."""
        if self.bare:
            return [], []
        others = "ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z"
        ignored, links = list(filter(None, self.git(*others).split("\0"))), []
        for entry in self.git("ls-files", "--stage", "-z").split("\0"):
            name = entry.partition("\t")[2]
            if entry.startswith(_LINK):
                links.append(name)
            elif entry.startswith(_SUBMODULE) and (self.path / name / ".git").exists():
                inner_ignored, inner_links = Repository(self.path / name).ignored_and_links()
                ignored += (f"{name}/{path}" for path in inner_ignored)
                links += (f"{name}/{path}" for path in inner_links)
        return ignored, links

    def require_history(self, purpose: str) -> None:
        if self.git("rev-parse", "--is-shallow-repository") == "true":
            raise UsageError(f"this clone is shallow, so {purpose}. Run: git fetch --unshallow")

    def find(self, ref: str) -> str | None:
        """A ref's commit. A fresh clone has most branches only as origin's."""
        for name in (ref, f"origin/{ref}"):
            if commit := self.ask("rev-parse", "--verify", "--end-of-options", name + "^{commit}"):
                return commit
        return None

    def resolve(self, ref: str) -> str:
        if commit := self.find(ref):
            return commit
        self.require_history(f"{ref} may lie outside it")
        raise UsageError(f"unknown ref {ref} in {self.path}")

    def ambiguous(self, ref: str) -> bool:
        branch, tag = self.find(f"refs/heads/{ref}"), self.find(f"refs/tags/{ref}")
        return bool(branch and tag and branch != tag)

    def merge_base(self, first: str, other: str) -> str:
        if commit := self.ask("merge-base", self.resolve(first), self.resolve(other)):
            return commit
        self.require_history(f"the merge base of {first} and {other} is not in it")
        raise UsageError(f"{first} and {other} have no common ancestor")

    def default_branch(self) -> str:
        remote = self.ask("symbolic-ref", "--short", "refs/remotes/origin/HEAD") or ""
        names = (remote.removeprefix("origin/"), "main", "master")
        return next((name for name in names if name and self.find(name)), "HEAD")

    def commits(self, *revisions: str) -> list[Commit]:
        """What `git log` lists for these revisions, oldest first."""
        lines = self.git(
            "log", "--no-show-signature", "--reverse", "--date-order", "--format=%H %at %s",
            *revisions, "--",
        )  # fmt: skip
        fields = (line.split(" ", 2) for line in lines.split("\n") if line)
        return [Commit(name, int(date) * 1000, subject) for name, date, subject in fields]

    def text(self, commit: str, path: Path) -> str | None:
        """A file of the checkout, as a commit has it."""
        blob = self.ask("cat-file", "blob", f"{commit}:{os.path.relpath(path, self.path)}")
        return blob and blob.removeprefix("\ufeff")

    def commit(self, name: str) -> Commit:
        return self.commits("-1", name)[0]

    def snapshot(self, leave_out: Sequence[Path]) -> str:
        """A commit, on no branch, of the working tree with its edits and new files."""
        head = self.resolve("HEAD")
        inside = (path for path in leave_out if self.path in path.parents)
        excluded = [
            f":(exclude,literal){path.relative_to(self.path)}"
            for path in inside
            # git refuses a pathspec that names an ignored file, even to exclude it.
            if path.exists() and self.ask("check-ignore", str(path)) is None
        ]
        with _spare_index() as index:
            self.git("read-tree", head, **index)
            self.git("add", "--all", "--", ".", *excluded, **index)
            for name, (_, submodule) in self._submodules(self.git("write-tree", **index)).items():
                if submodule:
                    entry = f"{_SUBMODULE},{submodule.snapshot(leave_out)},{name}"
                    self.git("update-index", "--cacheinfo", entry, **index)
            tree = self.git("write-tree", **index)
        if tree == self.git("rev-parse", head + "^{tree}"):
            return head
        return self.detached_commit(tree, head, "Working tree")

    def detached_commit(self, tree: str, parent: str, subject: str) -> str:
        arguments = "commit-tree", "--no-gpg-sign", tree, "-p", parent, "-m", subject
        return self.git(*arguments, **_AUTHOR, **_FIXED_DATE)

    def commit_folder(self, folder: Path, parent: str | None, subject: str, leave_out: str) -> str:
        """A commit, on no branch, of a folder outside the checkout; `parent` if it has the same."""
        with _spare_index() as index:
            variables = {
                "GIT_DIR": self.git("rev-parse", "--absolute-git-dir"),
                "GIT_WORK_TREE": str(folder),
            }
            Repository(folder).git(
                "add", "--force", "--", ".", f":(exclude){leave_out}", **variables, **index
            )
            tree = self.git("write-tree", **index)
        if parent and tree == self.git("rev-parse", parent + "^{tree}"):
            return parent
        parents = ["-p", parent] if parent else []
        return self.git("commit-tree", "--no-gpg-sign", tree, *parents, "-m", subject, **_AUTHOR)

    def export(self, commit: str, folder: Path) -> None:
        """Write a commit's files under `folder`."""
        with _spare_index() as index:
            self.git("read-tree", commit, **index)
            self.git("checkout-index", "--all", f"--prefix={folder}/", **index)

    def check_out(self, commit: str, folder: Path) -> None:
        """Make `folder` a clone at that commit. Submodules come from here where they can."""
        if self.ask("config", "--get-regexp", r"^remote\..*\.promisor$"):
            # A partial clone fetches a commit's files when asked for them. Its own clone cannot.
            empty_tree = self.git("hash-object", "-t", "tree", os.devnull)
            if self.ask("diff", "--shortstat", empty_tree, commit) is None:
                raise UsageError(f"this partial clone cannot fetch the files of {commit[:8]}")
        # Its `origin` is the user's repository, so a push to that goes to the clone itself.
        options = "--shared", "--no-checkout", "--template=", "--config=remote.origin.pushurl=."
        Repository(self.path).git("clone", *options, ".", str(folder))
        # git ignores --shared for a shallow clone, and knows nothing of our own objects.
        alternates = folder / ".git/objects/info/alternates"
        files.write(alternates, "".join(f"{path}\n" for path in self.object_folders))
        clone = Repository(folder)
        clone.git("checkout", "--force", "--detach", commit)
        for name, (pinned, submodule) in self._submodules(commit).items():
            if submodule and submodule.find(pinned):
                submodule.check_out(pinned, folder / name)
                # Otherwise --recurse-submodules skips it.
                clone.git("config", "submodule.active", ".")
            else:
                update = "submodule", "update", "--init", "--recursive", "--", name
                clone.git("-c", "protocol.file.allow=always", *update)

    def _submodules(self, tree: str) -> dict[str, tuple[str, "Repository | None"]]:
        """By path: each submodule's commit, and its checkout here if it has one."""
        submodules = {}
        for entry in self.git("ls-tree", "-r", "-z", tree).split("\0"):
            if entry.startswith(_SUBMODULE):
                fields, _, name = entry.partition("\t")
                checkout = Repository(self.path / name, self.own_objects)
                is_checked_out = (checkout.path / ".git").exists()
                submodules[name] = fields.split()[2], checkout if is_checked_out else None
        return submodules

    def edited(self, old: str, new: str, within: Path) -> list[str]:
        """The files in a folder that differ between two commits; none if it lies elsewhere."""
        if self.path not in (within, *within.parents) or self.bare:
            return []
        diff = "diff", "--name-only", "--no-renames", "-z", old, new, "--", str(within)
        return list(filter(None, self.git("--literal-pathspecs", *diff).split("\0")))


def _quoted(folder: Path) -> str:
    """For a list that git splits at colons."""
    return '"' + str(folder).replace("\\", "\\\\").replace('"', '\\"') + '"'


@contextlib.contextmanager
def _spare_index() -> Iterator[dict[str, str]]:
    with scratch.folder() as folder:
        yield {"GIT_INDEX_FILE": str(folder / "index")}
