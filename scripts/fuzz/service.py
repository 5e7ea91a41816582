"""Fuzz the service from its OpenAPI document, with and without a policy. Its model endpoint is a mock on loopback.

uv tool install schemathesis
python -m scripts.fuzz.service [--seconds 60] [--seed 1] [--schemathesis PROGRAM]
"""

import argparse
import subprocess
import sys
import tempfile

from tests.support.project import UserProject, build_mode
from tests.support.provider import MockProvider
from tests.support.service import run_service_process

# A valid body can still repeat a case's id (422), or ask for a model that the policy does not list (403).
_CONFIG = """
[[operations]]
include-path = "/v1/evaluation-runs"
checks.positive_data_acceptance.expected-statuses = ["2xx", "403", "422"]
"""


def fuzz_service(project: UserProject, options: argparse.Namespace) -> int:
    project.write("schemathesis.toml", _CONFIG)
    with MockProvider() as provider, run_service_process(project.path, env=provider.env) as server:
        command = [options.schemathesis, "run", f"{server.url}/openapi.json", "--checks=all", "--continue-on-failure"]
        command += ["-H", "Authorization: Bearer acme-token", f"--max-time={options.seconds}", f"--seed={options.seed}"]
        exit_code = subprocess.run(command, cwd=project.path).returncode
        server.terminate()
        print(server.stderr.read())
    return exit_code or project.run_gate("db", "verify", "--trials", "outcomes.db").exit_code


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="for each of the two servers")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--schemathesis", default="schemathesis")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        without_policy, with_policy = UserProject(f"{directory}/no-policy"), UserProject(f"{directory}/policy")
        # The document's example task and model, so that requests pass the policy check.
        mode = build_mode(model="vendor/small", constraints={"max_stakes": "low"})
        with_policy.write("routes.json", {"modes": {"ticket-routing": mode}})
        with_policy.write_spec(mode="ticket-routing").store_trials("vendor/small", name="ticket-routing")
        sys.exit(max(fuzz_service(without_policy, options), fuzz_service(with_policy, options)))


if __name__ == "__main__":
    main()
