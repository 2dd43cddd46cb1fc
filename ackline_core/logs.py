"""Logs go to standard error: readable on a terminal, JSON otherwise.

They name jobs by id and failures by code. Parameters and error texts are users' data, and stay in MySQL.
"""

import logging
import sys
from functools import cache
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger, Processor

_is_configured = False


class _LazyLog:
    """structlog is slow to import, and most commands and backends never log."""

    def __getattr__(self, level: str) -> Any:
        return getattr(_logger(), level)


@cache
def _logger() -> Any:
    import structlog

    return structlog.get_logger()


log = cast("FilteringBoundLogger", _LazyLog())


def is_configured() -> bool:
    """Daemons configure their log. Commands and users' programs hear of errors as exceptions instead."""
    return _is_configured


def configure() -> None:
    global _is_configured
    _is_configured = True
    import structlog

    processors: list[Processor] = [structlog.processors.add_log_level]
    if sys.stderr.isatty():
        processors += [
            structlog.processors.TimeStamper("%H:%M:%S", utc=False),
            # The default formatter prints local variables, and with them secrets.
            structlog.dev.ConsoleRenderer(sort_keys=False, exception_formatter=structlog.dev.plain_traceback),
        ]
    else:
        processors += [
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ]
    structlog.configure(
        processors,
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
