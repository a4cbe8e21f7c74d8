"""Reads the `Perf-Accept:` trailers by which a commit says that a slowdown is intended."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from torchpace.checkout.git import Repository
from torchpace.compare import acceptance
from torchpace.records import ACCEPT_TRAILER, Acceptance

# What stands before each message that a squash has joined: `git merge --squash`'s, and GitHub's.
_GIT_SQUASH = re.compile(r"^commit ([0-9a-f]{40,})\n(?:\w+: .*\n)+\n", re.MULTILINE)
_GITHUB_SQUASH = re.compile(r"(?<=\n\n)(?=\* .*(?:\n\n|\n?\Z))")
_REVERTS = re.compile(r"^This reverts commit ([0-9a-f]{7,})", re.MULTILINE)
_REVERTS_SUBJECT = re.compile(r'(Revert|Reapply) "(.*)"')
_FENCE = re.compile(r"\s*(```|~~~)[^`]*")
_FULL_HASH = 40


class _Message(NamedTuple):
    """A commit's message, or one of those that a squash has joined in it."""

    commit: str
    text: str
    # The commit that had it before the squash, where that is known.
    origin: str = ""

    @property
    def subject(self) -> str:
        return self.text.partition("\n")[0].removeprefix("* ").strip()


def trailers(
    repository: Repository, base: str | None, head: str, name: str = ACCEPT_TRAILER
) -> list[Acceptance]:
    """Those of the commits that `head` has and `base` lacks, oldest first."""
    span = head, *([f"^{base}"] if base else []), "--"
    log = repository.git(
        "log", "--no-show-signature", "--topo-order", "-z", "--format=%H%n%B", "-i", "-E",
        f"--grep={name}:|This reverts commit|(Revert|Reapply) \"", *span,
    )  # fmt: skip
    messages = [message for entry in log.split("\0") for message in _messages(entry)]
    written = [
        (message, trailer) for message in messages[::-1] for trailer in _trailers_in(message, name)
    ]
    reverted = _reverted(repository, span, messages) if written else {}
    for message, trailer in written:
        if message in reverted:
            trailer.ignored = f"{reverted[message][:8]} reverts its commit"
    return [trailer for _, trailer in written]


def _messages(entry: str) -> list[_Message]:
    """The messages in one entry of the log, newest first."""
    commit, _, text = entry.replace("\r", "").partition("\n")
    unsquashed, *squashed = _GIT_SQUASH.split(text)
    return [_Message(commit, part) for part in _GITHUB_SQUASH.split(unsquashed)[::-1]] + [
        _Message(commit, re.sub(r"(?m)^ {4}", "", part), origin)
        for origin, part in zip(squashed[::2], squashed[1::2], strict=True)
    ]


def _trailers_in(message: _Message, name: str) -> Iterator[Acceptance]:
    """On any line, not only in the last paragraph, which a squash does not keep last."""
    fenced = False
    for line in message.text.split("\n"):
        if _FENCE.fullmatch(line):
            fenced = not fenced
        if match := re.fullmatch(rf"([\s>*-]*){name}:(.*)", line, re.IGNORECASE):
            prefix, value = match.groups()
            trailer = acceptance.parse(value.strip(), message.commit)
            if prefix or fenced:
                trailer.ignored = "it is indented or quoted like an example"
            yield trailer


def _reverted(
    repository: Repository, span: Sequence[str], messages: Sequence[_Message]
) -> dict[_Message, str]:
    """Each message that is reverted, with the commit that reverts it."""
    lines = repository.git("rev-list", "--parents", *span).splitlines()
    parents = {commit: hashes for commit, *hashes in map(str.split, lines)}
    reverted: dict[_Message, str] = {}
    for number, message in enumerate(messages):
        # A revert that is itself reverted undoes nothing.
        if message in reverted:
            continue
        hashes = tuple(_REVERTS.findall(message.text))
        commits = _commits_named(repository, hashes, parents)
        earlier = messages[number + 1 :]
        targets = [old for old in earlier if old.commit in commits or old.origin.startswith(hashes)]
        if not (commits or targets):
            # After a rebase or a squash the hash names nothing, but the subject still does.
            targets = _named_by_subject(message, earlier)
        reverted.update(dict.fromkeys(targets, message.commit))
    return reverted


def _commits_named(
    repository: Repository, hashes: Sequence[str], parents: Mapping[str, Sequence[str]]
) -> set[str]:
    """The commits among `parents` that these hashes name, and all that a named merge brought in."""
    commits: set[str] = set()
    for prefix in hashes:
        if len(prefix) < _FULL_HASH:
            commits.update(commit for commit in parents if commit.startswith(prefix))
        elif prefix in parents:
            commits.add(prefix)
    for merge in [commit for commit in commits if len(parents[commit]) > 1]:
        commits.update(repository.git("rev-list", f"{merge}^..{merge}", "--").split())
    return commits


def _named_by_subject(revert: _Message, earlier: Sequence[_Message]) -> list[_Message]:
    """What a subject such as `Revert "Add a cache"` undoes."""
    match = _REVERTS_SUBJECT.match(revert.subject)
    if not match:
        return []
    verb, quoted = match.groups()
    subject = quoted if verb == "Revert" else f'Revert "{quoted}"'
    target = next((message for message in earlier if message.subject == subject), None)
    if target is None:
        return []
    # Within one squash, it undoes one of the joined commits. Otherwise it undoes a whole commit.
    if target.commit == revert.commit:
        return [target]
    return [message for message in earlier if message.commit == target.commit]
