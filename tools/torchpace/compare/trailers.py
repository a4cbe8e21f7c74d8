"""Reads the `Perf-Accept:` trailers by which a commit says that a slowdown is intended."""

import re
from collections.abc import Iterator, Sequence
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
    found = [(message, one) for message in messages[::-1] for one in _lines(message, name)]
    reverted = _reverted(repository, span, messages) if found else {}
    for message, one in found:
        if message in reverted:
            one.ignored = f"{reverted[message][:8]} reverts its commit"
    return [one for _, one in found]


def _messages(entry: str) -> list[_Message]:
    """Newest first."""
    commit, _, text = entry.replace("\r", "").partition("\n")
    own, *joined = _GIT_SQUASH.split(text)
    return [_Message(commit, part) for part in _GITHUB_SQUASH.split(own)[::-1]] + [
        _Message(commit, re.sub(r"(?m)^ {4}", "", part), origin)
        for origin, part in zip(joined[::2], joined[1::2], strict=True)
    ]


def _lines(message: _Message, name: str) -> Iterator[Acceptance]:
    """On any line, not only in the last paragraph, which a squash does not keep last."""
    fenced = False
    for line in message.text.split("\n"):
        fenced ^= bool(_FENCE.fullmatch(line))
        if found := re.fullmatch(rf"([\s>*-]*){name}:(.*)", line, re.IGNORECASE):
            one = acceptance.parse(found[2].strip(), message.commit)
            if found[1] or fenced:
                one.ignored = "it is indented or quoted like an example"
            yield one


def _reverted(
    repository: Repository, span: Sequence[str], messages: Sequence[_Message]
) -> dict[_Message, str]:
    """The commit that reverts each. A revert that is itself reverted undoes nothing."""
    lines = repository.git("rev-list", "--parents", *span).splitlines()
    merges = {line.split()[0]: line.count(" ") > 1 for line in lines}
    undone: dict[_Message, str] = {}
    for number, message in enumerate(messages):
        if message in undone:
            continue
        named = tuple(_REVERTS.findall(message.text))
        commits = {
            commit
            for start in named
            for commit in ([start] if len(start) >= 40 else merges)
            if commit in merges and commit.startswith(start)
        }
        for merge in [commit for commit in commits if merges[commit]]:
            commits.update(repository.git("rev-list", f"{merge}^..{merge}", "--").split())
        earlier = messages[number + 1 :]
        targets = [one for one in earlier if one.commit in commits or one.origin.startswith(named)]
        # After a rebase or a squash the hash names nothing, but the subject still does.
        if not (commits or targets) and (quoted := _REVERTS_SUBJECT.match(message.subject)):
            subject = quoted[2] if quoted[1] == "Revert" else f'Revert "{quoted[2]}"'
            targets = [one for one in earlier if one.subject == subject][:1]
            if targets and targets[0].commit != message.commit:
                targets = [one for one in earlier if one.commit == targets[0].commit]
        undone.update(dict.fromkeys(targets, message.commit))
    return undone
