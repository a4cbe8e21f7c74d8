"""Deploys an uploaded site to GitHub Pages.

Pages names a deployment by a commit that it has, and silently ignores a second one of that name.
actions/deploy-pages always gives the commit that the run is for, which a weekly run, or a second
attempt, shares with an earlier one. So each of ours gets an empty commit on the results branch.
"""

import contextlib
import time

import httpx

from torchpace.checkout.git import Repository
from torchpace.errors import UsageError
from torchpace.github import runner
from torchpace.github.rest import Api

_ATTEMPTS = 5
_LONGEST_WAIT_SECONDS = 600
_FAILED = (
    "deployment_cancelled",
    "deployment_content_failed",
    "deployment_failed",
    "deployment_lost",
)
_REMEDY = (
    "In the repository's settings, set the source of Pages to GitHub Actions, and give the job"
    " `pages: write` and `id-token: write`. Or turn deploying off with `pages: false`"
)


def deploy(repository: Repository, branch: str, artifact: int) -> str:
    """Returns the site's address."""
    api = Api.of_workflow(needs="pages: write")
    try:
        request = {"artifact_id": artifact, "oidc_token": _oidc_token()}
        request["pages_build_version"] = version = _new_commit(repository, branch, artifact)
        deployment = api.request("POST", "pages/deployments", json=request).json()
    except (UsageError, httpx.HTTPError) as error:
        raise UsageError(f"cannot deploy the site: {error}. {_REMEDY}") from None
    path = f"pages/deployments/{deployment.get('id') or version}"
    start = time.monotonic()
    while (status := api.request("GET", path).json()["status"]) != "succeed":
        waited = time.monotonic() - start
        if status in _FAILED:
            raise UsageError(f"GitHub Pages answered {status}. Run this job again")
        if waited > _LONGEST_WAIT_SECONDS:
            api.request("POST", f"{path}/cancel")
            raise UsageError(f"GitHub Pages is still at {status!r}. Run this job again later")
        time.sleep(min(5, 0.2 + waited))
    return str(deployment["page_url"])


def _oidc_token() -> str:
    """The token by which Pages knows the branch and the environment that the job runs for."""
    url = runner.variable("ACTIONS_ID_TOKEN_REQUEST_URL")
    headers = {"Authorization": f"Bearer {runner.variable('ACTIONS_ID_TOKEN_REQUEST_TOKEN')}"}
    for attempt in range(1, _ATTEMPTS):
        with contextlib.suppress(httpx.TransportError):
            return _request_token(url, headers)
        time.sleep(attempt)
    return _request_token(url, headers)


def _request_token(url: str, headers: dict[str, str]) -> str:
    return str(httpx.get(url, headers=headers, timeout=30).raise_for_status().json()["value"])


def _new_commit(repository: Repository, branch: str, artifact: int) -> str:
    ref = f"refs/heads/{branch}"
    for attempt in range(1, _ATTEMPTS + 1):
        repository.git("fetch", "--no-tags", "origin", ref)
        subject = f"Publish the site from artifact {artifact}"
        commit = repository.detached_commit("FETCH_HEAD^{tree}", "FETCH_HEAD", subject)
        # The push fails if another run has just stored its results. Only the last failure raises.
        push = repository.git if attempt == _ATTEMPTS else repository.ask
        if push("push", "origin", f"{commit}:{ref}") is not None:
            break
    return commit
