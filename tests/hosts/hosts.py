"""Configure each real host from docs/adapters.md, and run one turn in it. scripts/test-hosts installs the hosts."""

import json
import os
import re
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.adapters import TOKEN, parse_decision_log, reserve_closed_url
from tests.support.docs import extract_code_blocks, run_shell
from tests.support.project import GATE, MODEL, ROOT

PAGE = "docs/adapters.md"
HOSTS_DIRECTORY = Path(os.environ.get("HOSTS_DIRECTORY", ROOT / ".venv/hosts"))
FALLBACK_MODEL = "acme/fallback"
MASTER_KEY = "sk-test-0123456789abcdef0123456789abcdef"
TIMEOUT_SECONDS = 400


@dataclass
class TurnResult:
    output: str  # what the host's user sees
    log: str

    @property
    def decisions(self):
        return parse_decision_log(self.log)


def find_code_block(language, marker):
    (block,) = (block for block in extract_code_blocks(PAGE, language) if marker in block)
    return block


class Host:
    """`config` is the documented configuration, `settings` the adapter's section of it, and `route` its only route."""

    def __init__(self, directory, provider_url, service_url, proxy_url):
        self.directory, self.provider_url = directory, provider_url
        directory.mkdir()
        text = find_code_block(*self.config_block).replace("https://openrouter.ai/api/v1", provider_url)
        text = text.replace("http://127.0.0.1:8000", service_url).replace("/opt/model-eval-gate", str(ROOT))
        assert set(re.findall(r"https?://([^:/]+)", text)) == {"127.0.0.1"}
        self.config = YAML(typ="safe").load(text)
        # No variable is inherited, so the host finds none of the developer's keys or settings.
        self.env = {
            "PATH": os.pathsep.join(
                [str(HOSTS_DIRECTORY / self.bin_directory), str(Path(GATE).parent), os.environ["PATH"]]
            ),
            "HOME": str(directory),
            "TMPDIR": str(directory),
            "GATE_TOKEN": TOKEN,
            "OPENROUTER_API_KEY": "sk-test",
            "DO_NOT_TRACK": "1",
            "NO_COLOR": "1",
            "HTTP_PROXY": proxy_url,
            "HTTPS_PROXY": proxy_url,
            "NO_PROXY": "127.0.0.1,localhost",
        }
        self.disable_downloads()

    @property
    def route(self):
        (route,) = self.settings["routes"].values()
        return route

    def write_file(self, name, content):
        (path := self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))  # JSON is also YAML

    def run_documented_command(self, marker):
        """Return the combined output of the page's shell block that contains `marker`."""
        command = ["sh", "-c", f"exec 2>&1 {find_code_block('sh', marker)}"]
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True, "timeout": TIMEOUT_SECONDS}
        process = subprocess.run(command, cwd=self.directory, env=self.env, **options)
        self.exit_code = process.returncode
        print(process.stdout)
        return process.stdout

    @contextmanager
    def run_server(self, command, ready_marker):
        """Run `command` until the block ends, once its output has `ready_marker`. Yield the path of that output."""
        log_path, deadline = self.directory / "server.log", time.monotonic() + TIMEOUT_SECONDS
        with (
            log_path.open("w") as log_file,
            subprocess.Popen(command, cwd=self.directory, env=self.env, stdout=log_file, stderr=log_file) as process,
        ):
            try:
                while ready_marker not in log_path.read_text():
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise ChildProcessError(log_path.read_text())
                    time.sleep(0.1)
                yield log_path
            finally:
                process.terminate()
                print(log_path.read_text())


def find_free_port():
    with reserve_closed_url() as url:
        return url.rpartition(":")[2]


class OpenClaw(Host):
    bin_directory, config_block = "openclaw/node_modules/.bin", ("json", "allowConversationAccess")

    @property
    def settings(self):
        return self.config["plugins"]["entries"]["model-eval-gate"]["config"]

    def disable_downloads(self):
        self.config |= {"update": {"checkOnStart": False}, "telemetry": {"enabled": False}}
        self.config["models"]["catalogRefresh"] = {"enabled": False}
        # The gateway would install the web search plug-in that OPENROUTER_API_KEY enables.
        self.config["plugins"]["allow"] = ["model-eval-gate"]
        self.config["tools"] = {"web": {"search": {"enabled": False}}}
        self.config["logging"] = {"file": str(self.directory / "openclaw.log")}
        self.env |= {"OPENCLAW_NO_AUTO_UPDATE": "1", "OPENCLAW_DISABLE_BONJOUR": "1", "NODE_USE_ENV_PROXY": "1"}
        self.env["NODE_COMPILE_CACHE"] = str(HOSTS_DIRECTORY / "openclaw/compile-cache")

    def add_fallback(self):
        self.config["models"]["providers"]["measured"]["models"].append({"id": FALLBACK_MODEL, "name": "Fallback"})
        self.config["agents"]["defaults"]["model"]["fallbacks"] = [f"measured/{FALLBACK_MODEL}"]
        self.config["agents"]["defaults"]["models"][f"measured/{FALLBACK_MODEL}"] = {}

    def run_turn(self):
        self.write_file(".openclaw/openclaw.json", self.config)
        output = self.run_documented_command("openclaw agent")
        return TurnResult(output, output)


class Hermes(Host):
    bin_directory, config_block = "hermes/bin", ("yaml", "title_generation")

    @property
    def settings(self):
        return self.config["plugins"]["entries"]["model-eval-gate"]

    def disable_downloads(self):
        self.config["model"]["context_length"] = 128_000
        self.config["model_catalog"] = {"enabled": False}
        self.config["security"] = {"tirith_enabled": False, "allow_lazy_installs": False}
        # These two catalogs have no switch, but Hermes does not download one whose cache is fresh.
        self.write_file(".hermes/models_dev_cache.json", {"none": {"models": {}}})
        self.write_file(".hermes/cache/openrouter_model_metadata.json", {"none": {"context_length": 128_000}})

    def add_fallback(self, base_url=None):
        entry = {"provider": "custom", "model": FALLBACK_MODEL, "base_url": base_url or self.provider_url}
        self.config["fallback_providers"] = [entry | {"api_key": "sk-test"}]

    def run_turn(self):
        self.write_file(".hermes/config.yaml", self.config)
        output = self.run_documented_command("hermes -z")
        log_path = self.directory / ".hermes/logs/model-eval-gate.jsonl"
        return TurnResult(output, log_path.read_text() if log_path.exists() else "")


class LiteLlm(Host):
    bin_directory, config_block = "litellm/bin", ("yaml", "model_list")

    @property
    def settings(self):
        return self.config["callback_settings"]["model_eval_gate"]

    def disable_downloads(self):
        catalogs = "MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"
        self.env |= {f"LITELLM_LOCAL_{catalog}": "True" for catalog in catalogs}

    def add_deployment(self, name, **params):
        params = {"model": f"openai/{name}", "api_base": self.provider_url, "api_key": "sk-test"} | params
        self.config["model_list"].append({"model_name": name, "litellm_params": params})
        return self.config["model_list"][-1]

    def add_fallback(self):
        self.add_deployment(FALLBACK_MODEL)
        self.config["router_settings"] = {"fallbacks": [{MODEL: [FALLBACK_MODEL]}]}

    @contextmanager
    def run_proxy(self):
        """Yield the proxy's URL and the path of its log."""
        self.write_file("config.yaml", self.config)
        self.env["LITELLM_MASTER_KEY"], port = MASTER_KEY, find_free_port()
        command = ["litellm", "--config", "config.yaml", "--host", "127.0.0.1", "--port", port]
        with self.run_server(command, "Uvicorn running on") as log_path:
            yield f"http://127.0.0.1:{port}", log_path

    def run_documented_request(self, url, marker):
        script = find_code_block("sh", marker).replace("http://127.0.0.1:4000", url)
        return run_shell(script, self.directory, LITELLM_MASTER_KEY=MASTER_KEY)

    def run_turn(self):
        with self.run_proxy() as (url, log_path):
            output = self.run_documented_request(url, "/v1/chat/completions")
        return TurnResult(output, log_path.read_text())
