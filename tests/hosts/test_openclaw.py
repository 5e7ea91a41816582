"""OpenClaw's permission, its configuration of the pin, its gateway and its types."""

import json
import subprocess

import pytest

from tests.hosts.endpoint import ANSWER, list_model_calls
from tests.hosts.hosts import HOSTS_DIRECTORY, TIMEOUT_SECONDS, OpenClaw, find_free_port
from tests.support.adapters import PIN, PROMPT, REFUSAL_PREFIX
from tests.support.project import MODEL, ROOT


@pytest.fixture
def openclaw(create_host):
    return create_host(OpenClaw)


def test_a_missing_permission_is_an_error_at_start_up(openclaw):
    del openclaw.config["plugins"]["entries"]["model-eval-gate"]["hooks"]
    assert "model-eval-gate IS NOT ENFORCING ANYTHING" in openclaw.run_turn().output


def test_the_documented_configuration_is_current_and_verifiable(openclaw, provider):
    assert "Legacy" not in openclaw.run_turn().output
    (request,) = list_model_calls(provider)
    assert request.body["provider"] == PIN
    openclaw.run_documented_command("openclaw plugins inspect")
    assert openclaw.exit_code == 0
    del openclaw.config["plugins"]["entries"]["model-eval-gate"]["hooks"]
    openclaw.write_file(".openclaw/openclaw.json", openclaw.config)
    openclaw.run_documented_command("openclaw plugins inspect")
    assert openclaw.exit_code == 1


def test_an_agent_that_overrides_the_pin_sends_nothing(openclaw, provider):
    openclaw.config["agents"]["entries"] = {"main": {"params": {"extra_body": {"top_k": 5}}}}
    assert f"{REFUSAL_PREFIX} (pin_mismatch)" in openclaw.run_turn().output
    assert list_model_calls(provider) == []
    assert openclaw.exit_code == 1


def test_invalid_settings_send_nothing(openclaw, provider):
    openclaw.settings["on_refusal"] = "allow"
    assert "on_refusal" in openclaw.run_turn().output
    assert list_model_calls(provider) == []


def test_the_gateway_serves_a_routed_agent_and_blocks_an_unmapped_one(openclaw, provider):
    auth = {"mode": "token", "token": "test-token"}
    openclaw.config["gateway"] = {"mode": "local", "bind": "loopback", "port": int(find_free_port()), "auth": auth}
    openclaw.config["agents"] |= {"ownership": "explicit", "entries": {"main": {}, "other": {}}}
    openclaw.config["agents"]["defaults"]["heartbeat"] = {"every": "0m"}
    openclaw.write_file(".openclaw/openclaw.json", openclaw.config)

    def run_agent(agent):
        command = ["openclaw", "agent", "--agent", agent, "--message", PROMPT]
        process = subprocess.run(command, env=openclaw.env, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        return process.stdout + process.stderr

    with openclaw.run_server(["openclaw", "gateway", "run"], "[gateway] ready") as log_path:
        assert f"{REFUSAL_PREFIX} (unmapped)" in run_agent("other")
        assert list_model_calls(provider) == []
        assert ANSWER in run_agent("main")
    (request,) = list_model_calls(provider)
    assert request.model == MODEL
    assert request.body["provider"] == PIN
    assert '"action":"serve"' in log_path.read_text()


def test_the_plugin_type_checks_against_the_hosts_own_types(tmp_path):
    plugin_directory = ROOT / "adapters/openclaw"
    (tmp_path / "node_modules").symlink_to(HOSTS_DIRECTORY / "openclaw/node_modules")
    (tmp_path / "check.mts").write_text(f"""
        import type {{ OpenClawPluginApi }} from "openclaw/plugin-sdk/plugin-entry";
        import plugin from "{plugin_directory}/index.ts";
        export const register = (api: OpenClawPluginApi) => plugin.register(api);
    """)
    options = {"skipLibCheck": True, "typeRoots": [str(plugin_directory / "node_modules/@types")]}
    config = {"extends": str(plugin_directory / "tsconfig.json"), "compilerOptions": options, "include": ["check.mts"]}
    (tmp_path / "tsconfig.json").write_text(json.dumps(config))
    process = subprocess.run([plugin_directory / "node_modules/.bin/tsc"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
