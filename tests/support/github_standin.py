"""A stand-in for GitHub's REST API, with the paging and the limits that its documentation gives."""

import contextlib
import http.server
import json
import re
import threading
import time
import urllib.parse

BOT = "github-actions[bot]"
# Faults: the connection drops before the request takes effect, or after.
DROP, DROP_AFTER = "drop", "drop after"


class Clock:
    """Stands in for the module `time`, so that waiting takes none."""

    def __init__(self):
        self.now = self.start = 1_800_000_000.0

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class GitHub(http.server.HTTPServer):
    """The repository o/r."""

    def __init__(self, clock=time):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.clock = clock
        self.issues, self.comments, self.pulls, self.deployments = [], [], [], []
        self.logins = {"token": BOT, "ghp_token": "Maintainer", "ghs_app": "app[bot]"}
        # (method, fault): the next request of that method meets it. Any other fault than a drop
        # is an answer: status, body and perhaps headers.
        self.faults = []
        # The primary limit, on requests, and the secondary one, on new issues and comments.
        self.limit, self.window, self.creations_a_minute = 1000, 3600, 80
        self.used, self.reset, self.created = 0, 0, []
        # When each request came, and which came though the client had been told to wait.
        self.requests, self.too_early, self.quiet_until = [], [], 0

    @property
    def variables(self):
        return {
            "GITHUB_API_URL": f"http://127.0.0.1:{self.server_port}",
            "GITHUB_SERVER_URL": "https://example.invalid",
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_TOKEN": "token",
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"http://127.0.0.1:{self.server_port}/identity",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "token",
            "NO_PROXY": "127.0.0.1",
        }

    @property
    def writes(self):
        return [(at, route) for at, route in self.requests if not route.startswith("GET")]

    def add_issue(self, login, **fields):
        number = len(self.issues) + 1
        self.issues.append({"number": number, "state": "open", "user": {"login": login}, **fields})
        return self.issues[-1]

    def add_comment(self, login, number, body):
        new = {"id": len(self.comments), "issue": number, "user": {"login": login}, "body": body}
        self.comments.append(new)
        return new


@contextlib.contextmanager
def serving(clock=time):
    with GitHub(clock) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
    assert not server.too_early


class _Handler(http.server.BaseHTTPRequestHandler):
    def serve(self):
        state, self.url = self.server, urllib.parse.urlsplit(self.path)
        self.query = dict(urllib.parse.parse_qsl(self.url.query))
        self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.route = f"{self.command} {self.url.path.removeprefix('/repos/o/r/')}"
        self.login = state.logins.get(self.headers["Authorization"].removeprefix("Bearer "))
        now = state.clock.time()
        state.requests.append((now, self.route))
        state.too_early += [self.route] * (now < state.quiet_until)
        due = state.faults and state.faults[0][0] == self.command
        fault = state.faults.pop(0)[1] if due else None
        if fault == DROP:
            return
        answer = fault if isinstance(fault, tuple) else self.limited(now) or self.routed()
        if fault != DROP_AFTER:
            self.answer(now, *answer)

    do_GET = do_POST = do_PATCH = serve

    def log_message(self, *_):
        pass

    def answer(self, now, status, body, headers=()):
        state = self.server
        headers = {
            "X-RateLimit-Remaining": max(0, state.limit - state.used),
            "X-RateLimit-Reset": state.reset,
            **dict(headers),
        }
        if "Retry-After" in headers:
            state.quiet_until = now + headers["Retry-After"]
        elif headers["X-RateLimit-Remaining"] == 0:
            state.quiet_until = headers["X-RateLimit-Reset"]
        elif "secondary rate limit" in str(body):
            state.quiet_until = now + 60
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def limited(self, now):
        state = self.server
        if not self.login:
            return 401, {"message": "Bad credentials"}
        if now >= state.reset:
            state.used, state.reset = 0, int(now) + state.window
        state.used += 1
        if state.used > state.limit:
            return 403, {"message": "API rate limit exceeded"}
        if self.command == "POST":
            if sum(now - at < 60 for at in state.created) >= state.creations_a_minute:
                return 403, {"message": "You have exceeded a secondary rate limit"}
            state.created.append(now)
        return None

    def routed(self):
        state, query, body = self.server, self.query, self.body
        if len(body.get("body", "")) > 65_536 or len(body.get("title", "")) > 256:
            return 422, {"message": "Validation Failed"}
        number = int(found[0]) if (found := re.search(r"\d+", self.route)) else None
        match re.sub(r"\d+", "N", self.route):
            case "GET /user" if not self.login.endswith("[bot]"):
                return 200, {"login": self.login}
            case "GET /identity":
                return 200, {"value": "identity"}
            case "POST pages/deployments" if body["oidc_token"] == "identity":
                state.deployments.append(body)
                return 200, {
                    "id": len(state.deployments),
                    "page_url": "https://o.example.invalid/r/",
                }
            case "GET pages/deployments/N":
                return 200, {"status": "succeed"}
            case "GET pulls":
                return self.page(state.pulls if query["head"] == "fork:topic" else [])
            case "GET issues":
                issues = [
                    issue
                    for issue in state.issues
                    if query.get("state", "open") in ("all", issue["state"])
                    and query.get("creator") in (None, issue["user"]["login"])
                ]
                return self.page(issues if query.get("direction") == "asc" else issues[::-1])
            case "POST issues":
                return 201, state.add_issue(self.login, **body)
            case "PATCH issues/N":
                state.issues[number - 1].update(body)
                return 200, state.issues[number - 1]
            case "GET issues/N/comments":
                return self.page([one for one in state.comments if one["issue"] == number])
            case "POST issues/N/comments":
                return 201, state.add_comment(self.login, number, body["body"])
            case "PATCH issues/comments/N":
                state.comments[number].update(body)
                return 200, state.comments[number]
        return 404, {"message": "Not Found"}

    def page(self, items):
        size, number = min(100, int(self.query.get("per_page", 30))), int(self.query.get("page", 1))
        query = urllib.parse.urlencode(self.query | {"page": number + 1})
        link = f'<http://{self.headers["Host"]}{self.url.path}?{query}>; rel="next"'
        more = items[size * number :]
        return 200, items[size * (number - 1) : size * number], {"Link": link} if more else {}
