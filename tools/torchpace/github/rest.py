"""GitHub's REST API for one repository, with its paging and rate limits."""

import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import httpx

from torchpace.errors import UsageError
from torchpace.github import runner

Json = dict[str, Any]

_ATTEMPTS = 5
# The statuses with which GitHub answers over a rate limit.
_REFUSED = (403, 429)
# In seconds. The last two are what GitHub asks of its clients.
_LONGEST_WAIT = 900
_BETWEEN_WRITES = 1.0
_FIRST_BACKOFF = 60.0
# Only a person's token can ask whose it is.
_PERSONAL_TOKENS = ("ghp_", "github_pat_", "gho_", "ghu_")
_AUTHOR_VARIABLE = "TORCHPACE_COMMENT_AUTHOR"


class UnsureError(UsageError):
    """A POST got no proper answer, so what it asked for may or may not have been made."""


class Api:
    """`needs` is the permission to name when GitHub refuses."""

    def __init__(self, url: str, repository: str, token: str, needs: str = "") -> None:
        self._url, self._needs = url, needs
        self._personal = token.startswith(_PERSONAL_TOKENS)
        self._client = httpx.Client(
            base_url=f"{url}/repos/{repository}/",
            headers={
                "Authorization": f"Bearer {token}",
                "Accept": "application/vnd.github+json",
                "X-GitHub-Api-Version": "2022-11-28",
            },
            follow_redirects=True,
            timeout=30,
        )
        # The times before which no request, and no write, may be sent.
        self._next_request = self._next_write = 0.0

    @classmethod
    def of_workflow(cls, needs: str) -> "Api":
        names = "GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN"
        url, repository, token = map(runner.variable, names)
        return cls(url, repository, token, needs)

    @functools.cached_property
    def author(self) -> str:
        """The login that the token writes as."""
        if self._personal and not os.environ.get(_AUTHOR_VARIABLE):
            return str(self.request("GET", f"{self._url}/user").json()["login"])
        return os.environ.get(_AUTHOR_VARIABLE) or "github-actions[bot]"

    def wrote(self, item: Json) -> bool:
        """Whether an issue or a comment is ours. Anyone can copy its text."""
        return str((item.get("user") or {}).get("login")).lower() == self.author.lower()

    def items(self, path: str, **query: str) -> Iterator[Json]:
        response = self.request("GET", path, params={**query, "per_page": 100})
        yield from response.json()
        while "next" in response.links:
            response = self.request("GET", response.links["next"]["url"])
            yield from response.json()

    def create(self, path: str, json: Json, find: Callable[[], Json | None]) -> Json:
        """Make one issue or comment. If the answer is lost, `find` looks for it before a retry."""
        created: Json | None = None
        attempt = 0
        while not created:
            attempt += 1
            try:
                created = self.request("POST", path, json=json).json()
            except UnsureError:
                if not (created := find()) and attempt == _ATTEMPTS:
                    raise
        if not self.wrote(created):
            login = created["user"]["login"]
            raise UsageError(
                f"this token writes as {login}, so the next run would not find what this one made"
                f" and would make it again. Set {_AUTHOR_VARIABLE}={login}"
            )
        return created

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Retries wherever that can help, but never a POST that may have worked."""
        attempt = 0
        while True:
            attempt += 1
            self._wait_for_turn(method)
            limited_until = None
            try:
                response = self._client.request(method, path, **options)
            except httpx.HTTPError as error:
                problem = f"cannot reach GitHub: {error}"
                may_have_worked = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            else:
                limited_until = _limited_until(response, attempt)
                self._next_request = limited_until or 0.0
                if response.is_success:
                    return response
                status, may_have_worked = response.status_code, response.is_server_error
                problem = f"GitHub answered {status} to {method} {path}: {response.text[:300]}"
                rate_limited = limited_until and status in _REFUSED
                if not (may_have_worked or rate_limited):
                    raise UsageError(problem + self._permission_hint(status))
            finally:
                if method != "GET":
                    self._next_write = time.time() + _BETWEEN_WRITES
            self._next_request = limited_until or time.time() + 2 ** (attempt - 1)
            if may_have_worked and method == "POST":
                raise UnsureError(problem)
            if attempt == _ATTEMPTS:
                raise UsageError(problem)

    def _permission_hint(self, status: int) -> str:
        return f". The job needs: {self._needs}" if status == 403 and self._needs else ""

    def _wait_for_turn(self, method: str) -> None:
        earliest = self._next_request
        if method != "GET":
            earliest = max(earliest, self._next_write)
        wait = earliest - time.time()
        if wait > _LONGEST_WAIT:
            raise UsageError(
                f"GitHub's rate limit lasts {wait / 60:.0f} more minutes. Run this again then"
            )
        time.sleep(max(0.0, wait))


def _limited_until(response: httpx.Response, attempt: int) -> float | None:
    """When the next request may be sent, by the rules of GitHub's "best practices"."""
    headers, refused = response.headers, response.status_code in _REFUSED
    times = []
    if headers.get("retry-after", "").isdecimal():
        times.append(time.time() + int(headers["retry-after"]))
    # The last request that succeeds has these headers too, so the next can wait without failing.
    if headers.get("x-ratelimit-remaining") == "0" and "x-ratelimit-reset" in headers:
        times.append(max(time.time(), float(headers["x-ratelimit-reset"])) + 1)
    secondary = response.status_code == 429 or (refused and "rate limit" in response.text.lower())
    if secondary and not times:
        times.append(time.time() + _FIRST_BACKOFF * 2 ** (attempt - 1))
    return max(times, default=None)
