"""The package's logger, and the one behind `ctx.log`."""

from __future__ import annotations

import logging
from collections.abc import MutableMapping
from typing import Any


def usable(given: logging.Logger | None) -> logging.Logger:
    """The given logger, or else ours."""
    if given is not None:
        return given
    logger = logging.getLogger("runner")
    # `dictConfig` disables every logger that it is not told of, and errors would then vanish.
    logger.disabled = False
    return logger


class RunLogger(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        # The standard adapter would drop the handler's own `extra`.
        kwargs["extra"] = {**(self.extra or {}), **(kwargs.get("extra") or {})}
        return msg, kwargs
