"""The little of GitHub's REST API that a comment needs, with its paging and rate limits."""

import time
from collections.abc import Iterator
from typing import Any

import httpx

from torchpace.errors import UsageError

_ATTEMPTS = 4
_LONGEST_WAIT = 300


class Api:
    def __init__(self, url: str, repository: str, token: str) -> None:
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

    def items(self, path: str, **query: str) -> Iterator[dict[str, Any]]:
        response = self.request("GET", path, params={**query, "per_page": 100})
        yield from response.json()
        while "next" in response.links:
            response = self.request("GET", response.links["next"]["url"])
            yield from response.json()

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        attempt = 0
        while True:
            attempt += 1
            try:
                response = self._client.request(method, path, **options)
            except httpx.HTTPError as error:
                raise UsageError(f"cannot reach GitHub: {error}") from None
            if response.is_success:
                return response
            wait = _wait(response, attempt)
            if wait is None or wait > _LONGEST_WAIT or attempt == _ATTEMPTS:
                hint = ". The job needs: pull-requests: write" * (
                    response.status_code == 403 and wait is None
                )
                raise UsageError(
                    f"GitHub answered {response.status_code} to {method} {path}:"
                    f" {response.text[:300]}{hint}"
                )
            time.sleep(wait)


def _wait(response: httpx.Response, attempt: int) -> float | None:
    """Seconds until it is worth asking again, as GitHub's documentation lays down."""
    headers = response.headers
    if response.status_code in (403, 429):
        if "retry-after" in headers:
            return float(headers["retry-after"])
        if headers.get("x-ratelimit-remaining") == "0":
            return max(0.0, float(headers["x-ratelimit-reset"]) - time.time()) + 1
        return 60.0 * attempt if "rate limit" in response.text.lower() else None
    # A POST that failed so may still have made its comment, and a second would stay for good.
    return (
        float(attempt) if response.is_server_error and response.request.method != "POST" else None
    )
