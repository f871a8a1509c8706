"""The package's logger, and the one behind `ctx.log`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from runner.execution.output import Output, copying_to


def usable(given: logging.Logger | None) -> logging.Logger:
    """The given logger, or else ours."""
    if given is not None:
        return given
    logger = logging.getLogger("runner")
    # `dictConfig` disables every logger that it is not told of, and errors would then vanish.
    logger.disabled = False
    return logger


class RunLogger(logging.LoggerAdapter[logging.Logger]):
    def __init__(
        self,
        logger: logging.Logger,
        extra: Mapping[str, object],
        find_output: Callable[[], Output | None] = lambda: None,
    ) -> None:
        super().__init__(logger, extra)
        self._find_output = find_output

    def log(self, level: int, msg: object, *args: object, stacklevel: int = 1, **kwargs: Any) -> None:
        if self.isEnabledFor(level):
            with copying_to(self._find_output()):  # on a thread of the handler's own too
                super().log(level, msg, *args, stacklevel=stacklevel + 1, **kwargs)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        # The standard adapter would drop the handler's own `extra`.
        kwargs["extra"] = {**(self.extra or {}), **(kwargs.get("extra") or {})}
        return msg, kwargs
