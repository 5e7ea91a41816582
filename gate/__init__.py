"""model-eval-gate: approve a model for a job only while current evidence shows that it meets the policy."""

lazy from gate.app.run import run
lazy from gate.core.errors import InputError
lazy from gate.core.grader_input import GraderInput
lazy from gate.routing.router import Router

__all__ = ["GraderInput", "InputError", "Router", "run"]
