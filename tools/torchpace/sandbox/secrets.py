"""Masks the values of secret-looking variables in what a user's code prints, raises and names."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import dotenv.parser

MASK = "***"
_SECRET_NAME = re.compile(
    r"(?i)(TOKEN|SECRETS?|PASS(WORD|WD|PHRASE)?|(API|ACCESS|(?<![a-z]))KEY|CREDENTIALS?"
    r"|(?<![a-z])(AUTH|PAT|COOKIE|WEBHOOK|DSN))(?![a-z])"
)
_PASSWORD_IN_ADDRESS = re.compile(r"://(?:[^/@:\s]*:)?([^/@\s]+)@")
_ASSIGNMENT = re.compile(r"""([\w-]+)=\\?["']?([^\s"'\\]+)""")
_DOTENV = re.compile(r"\.env(rc|\..*)?|.*\.env")
# A shorter value would be masked wherever it happens to stand, and protects nothing.
_SHORTEST = 6
# pytest shortens a long value to its two ends, so any run of this many characters is masked too.
_PIECE = 8
# A name is a key to stored results. It must not change because a password is "postgres".
_SHORTEST_IN_A_NAME = 12


class Secrets:
    def __init__(self, *variables: Mapping[str, str | None]) -> None:
        self._values: set[str] = set()
        self._pieces: set[str] = set()
        for mapping in variables:
            self.learn(mapping)

    def learn(self, variables: Mapping[str, str | None]) -> None:
        for name, value in variables.items():
            self._learn(name, value or "")

    def _learn(self, name: str, value: str) -> None:
        values = _PASSWORD_IN_ADDRESS.findall(value)
        if _SECRET_NAME.search(name) and not (value.startswith("/") and os.path.exists(value)):
            values.append(value)
        for secret in (value for value in values if len(value) >= _SHORTEST):
            self._values.add(secret)
            self._pieces.update(secret[at : at + _PIECE] for at in range(len(secret) - _PIECE + 1))

    def learn_from_commands(self, commands: Iterable[str]) -> None:
        """Such as `HF_TOKEN=... python train.py --api-key=...`."""
        for name, value in _ASSIGNMENT.findall(" ".join(commands)):
            if not value.startswith("$"):
                self._learn(name, value)

    def learn_from_files(self, paths: Iterable[Path]) -> None:
        """Of these, the ones like `.env`, which a program loads for itself."""
        for path in paths:
            if _DOTENV.fullmatch(path.name) and path.is_file() and os.access(path, os.R_OK):
                with path.open(encoding="utf-8-sig", errors="replace") as stream:
                    parsed = dotenv.parser.parse_stream(stream)
                    self.learn({line.key: line.value for line in parsed if line.key})

    def in_text(self, data: Any) -> Any:
        """A message, or JSON data that holds messages, with even parts of secrets masked."""
        return _with_strings(data, self._mask_pieces) if self._values else data

    def in_names(self, data: Any) -> Any:
        """The same, but only with whole, long secrets masked."""
        long = [value for value in self._values if len(value) >= _SHORTEST_IN_A_NAME]
        return _with_strings(data, lambda text: _mask_whole(text, long)) if long else data

    def _mask_pieces(self, text: str) -> str:
        text = _mask_whole(text, self._values)
        hidden = [False] * len(text)
        for at in range(len(text) - _PIECE + 1):
            if text[at : at + _PIECE] in self._pieces:
                hidden[at : at + _PIECE] = [True] * _PIECE
        runs = itertools.groupby(zip(hidden, text, strict=True), lambda pair: pair[0])
        return "".join(MASK if hide else "".join(c for _, c in run) for hide, run in runs)


def shown(name: str, value: str) -> str:
    """A variable's value, as a report may give it."""
    return str(Secrets({name: value}).in_text(value))


def _mask_whole(text: str, values: Iterable[str]) -> str:
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, MASK)
    return text


def _with_strings(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {change(key): _with_strings(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [_with_strings(item, change) for item in data]
    return change(data) if isinstance(data, str) else data
