"""The logger behind `ctx.log`."""

from __future__ import annotations

import logging
from collections.abc import Mapping, MutableMapping
from typing import Any


class RunLogger(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, logger: logging.Logger | None, run: Mapping[str, object]) -> None:
        super().__init__(logger or logging.getLogger("runner"), run)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        # The standard adapter would drop the handler's own `extra`.
        kwargs["extra"] = {**(self.extra or {}), **(kwargs.get("extra") or {})}
        return msg, kwargs
