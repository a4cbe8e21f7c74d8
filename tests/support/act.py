"""Runs workflows under nektos/act, on this machine, with git and GitHub's API served on loopback.

Run as a script, it gathers what that needs, while there is still a network.
"""

import contextlib
import http.server
import json
import os
import platform
import re
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import yaml

from scratch import ROOT, run

GATHERED = ROOT / ".venv/act"
ADDRESS = "o/torchpace@v1"
REAL = ("cache", "checkout", "setup-python", "upload-pages-artifact")
# These two stand in for the actions that talk to GitHub's store of artifacts.
STAND_INS = {
    "upload-artifact": """
        place="$ARTIFACTS/$GITHUB_RUN_ID/$NAME"
        rm -rf "$place" && mkdir -p "$place"
        if [ -d "$WHERE" ]; then cp -r "$WHERE/." "$place"; elif [ -f "$WHERE" ]; then cp "$WHERE" "$place"; fi
        echo artifact-id=42 >> "$GITHUB_OUTPUT"
    """,  # noqa: E501
    "download-artifact": """
        for found in "$ARTIFACTS/${RUN:-$GITHUB_RUN_ID}"/${NAME:-$PATTERN}; do
            place="$WHERE${PATTERN:+/$(basename "$found")}"
            mkdir -p "$place" && cp -r "$found/." "$place"
        done
    """,
}


def pins(*folders):
    """The commits at which these folders' workflows and actions name each of GitHub's actions."""
    paths = (p for one in folders for p in (one / "action.yml", *one.glob(".github/workflows/*")))
    text = "".join(path.read_text() for path in paths)
    return set(re.findall(r"uses: actions/([\w-]+)[\w/]*@(\w+)", text))


def gather(source):
    for name, commit in pins(ROOT):
        folder = GATHERED / f"{name}@{commit}"
        if name in REAL and not (folder / "action.yml").exists():
            run(["git", "init", folder], ROOT)
            run(["git", "fetch", "--depth=1", f"{source}/{name}", commit], folder)
            run(["git", "checkout", "FETCH_HEAD"], folder)
    wanted = ".", "uv", "hatchling", "pytest", "wheel"
    run([sys.executable, "-m", "pip", "wheel", "-w", GATHERED / "wheels", *wanted], ROOT)


class _Git(http.server.BaseHTTPRequestHandler):
    def serve(self):
        path, _, query = self.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.repository),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path.removeprefix("/o/r"),
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "REMOTE_USER": "token",
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        command, variables = ["git", "http-backend"], os.environ | variables
        answer = subprocess.run(command, input=body, env=variables, capture_output=True).stdout
        status = re.match(rb"Status: (.*)\r", answer)
        self.wfile.write(b"HTTP/1.0 %s\r\n%s" % (status[1] if status else b"200 OK", answer))

    do_GET = do_POST = serve

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving_git(repository):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Git) as server:
        server.repository = repository / ".git"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Runner:
    """A machine that has a Python for setup-python to find, and a copy of each action."""

    def __init__(self, folder):
        interfaces = [name for _, name in socket.if_nameindex()]
        assert interfaces == ["lo"], "act reaches for the internet. Run this by `make workflows`"
        self.folder, self.artifacts, self.runs = folder, folder / "artifacts", 0
        arch = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
        # The default of `python-version`, whichever Python this is.
        python = folder / "act/tool_cache/Python/3.11.0" / arch
        run([sys.executable, "-m", "venv", python], folder)
        python.with_suffix(".complete").touch()
        self.actions = {ADDRESS: self._torchpace()}
        real = [GATHERED / f"{name}@{commit}" for name, commit in pins(ROOT) if name in REAL]
        pages = (one for one in real if "pages" in one.name)
        for name, commit in pins(ROOT, *pages):
            place = self._stand_in(name) if name in STAND_INS else GATHERED / f"{name}@{commit}"
            self.actions[f"actions/{name}@{commit}"] = place

    def _torchpace(self):
        copy = self.folder / "torchpace"
        for name in run(["git", "ls-files", "-co", "--exclude-standard"], ROOT).stdout.splitlines():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
        for path in (copy / "action.yml", *copy.glob(".github/workflows/*")):
            # act knows neither of the first two. Its jobs share one Python, so they take turns.
            text = path.read_text().replace("uses: $/.", f"uses: {ADDRESS}")
            text = text.replace("runner.environment", "'github-hosted'")
            path.write_text(re.sub(r"( +)fail-fast: false\n", r"\g<0>\1max-parallel: 1\n", text))
        return copy

    def _stand_in(self, name):
        named = {"NAME": "name", "WHERE": "path", "PATTERN": "pattern", "RUN": "run-id"}
        step = {"id": "it", "shell": "bash", "run": STAND_INS[name]}
        step["env"] = {variable: f"${{{{ inputs.{one} }}}}" for variable, one in named.items()}
        action = {
            "name": name,
            "description": "A stand-in.",
            "inputs": {one: {"description": one, "default": ""} for one in named.values()},
            "outputs": {"artifact-id": {"value": "${{ steps.it.outputs.artifact-id }}"}},
            "runs": {"using": "composite", "steps": [step]},
        }
        (self.folder / name).mkdir(exist_ok=True)
        (self.folder / name / "action.yml").write_text(yaml.safe_dump(action))
        return self.folder / name

    def run(self, workflow, name, event, variables):
        """Gives the ended process. Its `stdout` is the log, and `id` the run's."""
        self.runs += 1
        (self.folder / "event.json").write_text(json.dumps(event))
        variables = variables | {
            "ARTIFACTS": self.artifacts,
            "GITHUB_RUN_ID": self.runs,
            "PIP_FIND_LINKS": GATHERED / "wheels",
            "PIP_NO_INDEX": 1,
            "UV_FIND_LINKS": GATHERED / "wheels",
            "UV_OFFLINE": 1,
        }
        token = variables.pop("GITHUB_TOKEN")
        command = [
            shutil.which("act"), name, f"--workflows={workflow}", "--eventpath=event.json",
            "--platform=ubuntu-latest=-self-hosted", "--container-daemon-socket=-",
            "--action-offline-mode", "--no-skip-checkout", "--concurrent-jobs=1",
            f"--action-cache-path={self.folder / 'act'}", f"--secret=GITHUB_TOKEN={token}",
            "--cache-server-addr=127.0.0.1", f"--cache-server-path={self.folder / 'caches'}",
            *(f"--local-repository={one}={place}" for one, place in self.actions.items()),
            *(f"--env={one}={value}" for one, value in variables.items()),
        ]  # fmt: skip
        # Jobs inherit act's variables, so it gets neither the user's settings nor our torchpace.
        path = (one for one in os.get_exec_path() if not Path(one, "torchpace").exists())
        own = {"HOME": self.folder, "PATH": os.pathsep.join(path), "ACT_DISABLE_VERSION_CHECK": "1"}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, cwd=self.folder, env=own, timeout=1200, **output)
        (self.folder / f"run-{self.runs}.log").write_text(done.stdout)
        done.id = self.runs
        return done


if __name__ == "__main__":
    gather(sys.argv[1])
