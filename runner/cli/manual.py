"""`runner run` of a scheduled handler, where daemons share a store: it is recorded, and obeys `overlap`."""

from __future__ import annotations

from typing import Any

from runner.caller import Caller
from runner.declaring.handler import Handler
from runner.execution import capture


def run(caller: Caller, handler: Handler, values: dict[str, Any]) -> bool:
    """Run it and its chain, and say whether it ran rather than being skipped. Errors go to `on_error`."""
    skipped = caller.status()[handler.name]["skipped"]
    capture.copy_prints()
    caller.prepare_run(handler, values).run()
    return bool(caller.status()[handler.name]["skipped"] == skipped)
