"""The entry point that Hermes loads."""

import logging
import sys
from collections.abc import Callable
from functools import partial
from logging.handlers import WatchedFileHandler
from typing import Any

from hermes_cli.config import get_config_path, load_config

from ..common.client import build_refusal
from ..common.enforcement import format_refusal, format_status
from .middleware import GateMiddleware, HermesSettings, block_request

_PLUGIN_ID = "model-eval-gate"


def register(ctx: Any) -> None:
    # Hermes runs without a plug-in that raises here, so any failure must install middleware that refuses.
    try:
        section = load_config()["plugins"].get("entries", {}).get(_PLUGIN_ID)
        settings = HermesSettings.parse_section(section, f"plugins.entries.{_PLUGIN_ID}")
        ctx.register_middleware("llm_execution", GateMiddleware(settings, _open_log()).execute_request)
        status, exit_code = format_status(settings), 0
    except Exception as error:
        refusal = build_refusal(None, "invalid_configuration", f"{error} Correct {get_config_path()}, and restart.")
        status, exit_code = format_refusal(refusal), 1
        ctx.register_middleware("llm_execution", partial(block_request, refusal, lambda line: _open_log()(line)))
        print(status, file=sys.stderr)

    def print_status(arguments: object) -> None:
        if exit_code == 0:  # an error is already on stderr
            print(status)
        sys.exit(exit_code)

    ctx.register_cli_command(_PLUGIN_ID, "Verify that the gate is enforced", lambda parser: None, print_status)


def _open_log() -> Callable[[str], None]:
    """Return a function that appends one line to the decision log. It uses no logger: `hermes -z` disables them all."""
    path = get_config_path().with_name("logs") / f"{_PLUGIN_ID}.jsonl"
    path.parent.mkdir(exist_ok=True)
    handler = WatchedFileHandler(path, encoding="utf-8")

    def write_log_line(line: str) -> None:
        handler.handle(logging.makeLogRecord({"msg": line}))

    return write_log_line
