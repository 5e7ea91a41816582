"""A fake GitHub on loopback (comments API, git over HTTP), and a job that runs the action as the runner does."""

import json
import os
import re
import subprocess
import threading
from base64 import b64encode
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from ruamel.yaml import YAML

from tests.support.project import GATE, ROOT, CliResult, UserProject, run_gate

REPOSITORY, PULL_NUMBER, RUN_ID = "acme/shop", 7, "4242"
TOKEN = "ghs_0123456789abcdefTOKEN"
BOT_LOGIN = "github-actions[bot]"
GIT_AUTHORIZATION = "basic " + b64encode(f"x-access-token:{TOKEN}".encode()).decode()
MANIFEST = YAML(typ="safe").load(ROOT / "action.yml")
INPUT_DEFAULTS = {name: declaration.get("default", "") for name, declaration in MANIFEST["inputs"].items()}

# Set by scripts/check-image: a buildah container, in which the jobs then run.
CONTAINER = os.environ.get("TEST_ACTION_CONTAINER")


class FakeGitHub:
    """An Enterprise-style server, whose API URL has a path prefix. `origin` is its only, private, repository."""

    def __init__(self, path):
        self.path = Path(path)
        self.origin = UserProject(self.path / "server" / REPOSITORY)
        self.origin.run_git("init", "-q", "-b", "main")
        self.origin.run_git("config", "uploadpack.allowAnySHA1InWant", "true")
        self.origin.run_git("config", "uploadpack.allowFilter", "true")
        self.comments = []
        self.requests = []  # (method, path) of each API call
        self.fetch_count = 0  # of git requests for a pack
        self.queued_errors = []  # (method, status, headers, message), each returned once instead of the response
        self.login, self.is_read_only = BOT_LOGIN, False
        self._job_count = 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"github": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add_comment(self, body, login):
        self.comments.append({"id": 1000 + len(self.comments), "body": body, "user": login and {"login": login}})
        return self.comments[-1]

    @property
    def comment(self):
        """The body of the token's only comment."""
        (own_comment,) = (comment for comment in self.comments if comment["user"] == {"login": self.login})
        return own_comment["body"]

    def create_branch(self, name="change"):
        """Commit the work tree to main, switch `origin` to the new branch `name`, and return `origin`."""
        self.origin.commit()
        self.origin.run_git("checkout", "-q", "-b", name)
        return self.origin

    def create_pull_request_job(self, *, event="pull_request", checkout=None, **options):
        """Commit the work tree to the current branch, and return a job for its pull request into main."""
        origin = self.origin
        head, base = origin.commit(), origin.run_git("rev-parse", "main")
        tree = origin.run_git("merge-tree", "--write-tree", base, head)
        merge = origin.run_git("commit-tree", tree, "-p", base, "-p", head, "-m", "Test merge")
        origin.run_git("update-ref", f"refs/pull/{PULL_NUMBER}/merge", merge)
        pull = {"number": PULL_NUMBER, "base": {"sha": base, "ref": "main"}, "head": {"sha": head, "repo": None}}
        sha = base if event == "pull_request_target" else merge
        commit = {None: sha, "merge": merge, "head": head, "base": base}[checkout]
        return self.create_job(event, {"number": PULL_NUMBER, "pull_request": pull}, sha, commit, **options)

    def create_job(self, event, payload=None, sha=None, checkout=None, **options):
        sha = sha or self.origin.commit()
        self._job_count += 1
        job = Job(self, self.path / f"job{self._job_count}", event, payload or {}, sha)
        job.check_out(checkout or sha, **options)
        return job

    def handle_api_request(self, method, path, query, body):
        self.requests.append((method, path))
        if self.queued_errors and self.queued_errors[0][0] == method:
            _, status, headers, message = self.queued_errors.pop(0)
            return status, {"message": message}, headers
        is_app = self.login.endswith("[bot]")
        if path == "/api/graphql":
            return 200, {"data": {"viewer": {"login": self.login.removesuffix("[bot]")}}}, {}
        if (path == "/api/v3/user" and is_app) or (method != "GET" and self.is_read_only):
            return 403, {"message": "Resource not accessible by integration"}, {}
        if path == "/api/v3/user":
            return 200, {"login": self.login}, {}
        if body and len(body["body"]) > 65_536:
            return 422, {"message": "Body is too long (maximum is 65536 characters)"}, {}
        issues = f"/api/v3/repos/{REPOSITORY}/issues"
        if path == f"{issues}/{PULL_NUMBER}/comments":
            if method == "GET":
                return self._get_comments_page(path, query)
            return 201, self.add_comment(body["body"], self.login), {}
        for comment in self.comments:
            if (method, path) == ("PATCH", f"{issues}/comments/{comment['id']}"):
                comment.update(body)
                return 200, comment, {}
        return 404, {"message": "Not Found"}, {}

    def _get_comments_page(self, path, query):
        size, page = min(100, int(query.get("per_page", [30])[0])), int(query.get("page", [1])[0])
        link = {"Link": f'<{self.url}{path}?per_page={size}&page={page + 1}>; rel="next"'}
        return 200, self.comments[size * (page - 1) : size * page], link if len(self.comments) > size * page else {}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_api = url.path.startswith("/api/")
        authorizations = self.headers.get_all("Authorization", [])
        if len(authorizations) > 1:
            self._send_response(400, b'Duplicate header: "Authorization"', {"Content-Type": "text/plain"})
        elif authorizations != [f"Bearer {TOKEN}" if is_api else GIT_AUTHORIZATION]:
            self._send_response(401, b'{"message": "Bad credentials"}', {"WWW-Authenticate": 'Basic realm="GitHub"'})
        elif is_api:
            status, data, headers = self.github.handle_api_request(
                self.command, url.path, parse_qs(url.query), json.loads(body or "0")
            )
            self._send_response(status, json.dumps(data).encode(), {"Content-Type": "application/json", **headers})
        else:
            self._serve_git(url, body)

    do_POST = do_PATCH = do_GET

    def _serve_git(self, url, body):
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.github.path / "server"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True, check=False).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        self.github.fetch_count += b"packfile\n" in content
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        self._send_response(int(headers.pop("Status", "200")[:3]), content, headers)

    def _send_response(self, status, content, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)


@dataclass
class StepResult(CliResult):
    """The result of the action's step. `json` is the report that the `report` output names."""

    outputs: dict
    summary: str
    workspace: Path

    @property
    def json(self):
        assert self.outputs.get("report"), self.stdout + self.stderr
        return json.loads((self.workspace / self.outputs["report"]).read_text())

    @property
    def new_trials(self):
        return self.workspace / self.outputs["new-trials"]

    @property
    def commands(self):
        """(name, properties, message) for each line that the runner would interpret as a command."""
        lines = re.split(r"[\r\n]", f"{self.stdout}\n{self.stderr}")
        matches = [
            re.match(r"\s*::([^ :]+) ?(.*?)::(.*)", line) or re.search(r"##\[(\S+) ?(.*?)\](.*)", line)
            for line in lines
        ]
        return [(match[1], dict(re.findall(r"(\w+)=([^,]*)", match[2])), match[3]) for match in matches if match]

    def get_annotations(self, severity):
        return [(properties, message) for name, properties, message in self.commands if name == severity]


class Job:
    def __init__(self, github, path, event, payload, sha):
        self.github, self.path, self.event, self.sha = github, path, event, sha
        self.payload = {"repository": {"default_branch": "main"}, **payload}
        self.workspace = UserProject(path / "workspace")
        for directory in ("home", "workflow", "file_commands"):
            (path / directory).mkdir()

    def check_out(self, commit, *, depth=1, persist_credentials=False, is_blobless=False, sparse_patterns=()):
        """Check out `commit` as actions/checkout does. A `depth` of 0 fetches the full history."""
        git, header = (
            self.workspace.run_git,
            (f"http.{self.github.url}/.extraheader", f"AUTHORIZATION: {GIT_AUTHORIZATION}"),
        )
        git("init", "-q")
        git("remote", "add", "origin", f"{self.github.url}/{REPOSITORY}")
        fetch_arguments = [f"--depth={depth}"] if depth else ["+refs/heads/*:refs/remotes/origin/*"]
        fetch_arguments += ["--filter=blob:none"] if is_blobless or sparse_patterns else []
        git("-c", "=".join(header), "fetch", "-q", "--no-tags", "origin", commit, *fetch_arguments)
        if sparse_patterns:
            git("sparse-checkout", "set", "--no-cone", *sparse_patterns)
        git("-c", "=".join(header), "checkout", "-q", "--detach", commit)
        if persist_credentials:
            git("config", *header)

    def chown_workspace(self, uid):
        for path in (self.workspace.path, *self.workspace.path.rglob("*")):
            os.lchown(path, uid, uid)

    def build_env(self, env=None, **inputs):
        """Return the step's environment. Every declared input is set, to its default or to the empty string."""
        (self.path / "workflow/event.json").write_text(json.dumps(self.payload))
        for name in ("output", "summary"):
            (self.path / "file_commands" / name).write_text("")
        values = INPUT_DEFAULTS | {"github-token": TOKEN}
        values |= {name.replace("_", "-"): str(value) for name, value in inputs.items()}
        root, url = "/github" if CONTAINER else self.path, self.github.url
        return {
            **{f"INPUT_{name.upper()}": value for name, value in values.items()},
            "HOME": f"{root}/home",
            "GITHUB_ACTIONS": "true",
            "GITHUB_WORKSPACE": f"{root}/workspace",
            "GITHUB_EVENT_NAME": self.event,
            "GITHUB_EVENT_PATH": f"{root}/workflow/event.json",
            "GITHUB_OUTPUT": f"{root}/file_commands/output",
            "GITHUB_STEP_SUMMARY": f"{root}/file_commands/summary",
            "GITHUB_SHA": self.sha,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_RUN_ID": RUN_ID,
            "GITHUB_SERVER_URL": url,
            "GITHUB_API_URL": f"{url}/api/v3",
            "GITHUB_GRAPHQL_URL": f"{url}/api/graphql",
            **(env or {}),
        }

    def run(self, *arguments, env=None, **inputs):
        """Run the action and return its result. The keys of `inputs` use `_` for `-`."""
        if CONTAINER:
            return self.wait_for_step(self.start_action(*arguments, env=env, **inputs))
        result = run_gate("action", *arguments, env=self.build_env(env, **inputs))
        return self._build_step_result(result.exit_code, result.stdout, result.stderr)

    def start_action(self, *arguments, env=None, **inputs):
        """Start the action in a subprocess, and return the process."""
        env = self.build_env(env, **inputs)
        command, env = (self._build_container_command(env), {}) if CONTAINER else ([GATE, "action"], env)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*command, *arguments], cwd=self.workspace.path, env=os.environ | env, **pipes)

    def wait_for_step(self, process):
        stdout, stderr = process.communicate(timeout=120)
        return self._build_step_result(process.returncode, stdout, stderr)

    def _build_container_command(self, env):
        config = json.loads(subprocess.check_output(["buildah", "inspect", CONTAINER]))["OCIv1"]["config"]
        mounts = [f"--volume={directory}:/github/{directory.name}" for directory in self.path.iterdir()]
        variables = [f"--env={name}={value}" for name, value in env.items()]
        command = ["buildah", "run", "--workingdir=/github/workspace", *mounts, *variables]
        return [*command, CONTAINER, "--", *config["Entrypoint"]]

    def _build_step_result(self, exit_code, stdout, stderr):
        files = self.path / "file_commands"
        outputs = dict(line.split("=", 1) for line in (files / "output").read_text().splitlines())
        return StepResult(exit_code, stdout, stderr, outputs, (files / "summary").read_text(), self.workspace.path)
