"""Logging: readable lines on a terminal, JSON elsewhere."""

import logging
import os
import sys
import time
import traceback
from functools import partial
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

REPEAT_SECONDS = 30.0
LEVEL_VARIABLE = "SPLITVANE_LOG_LEVEL"
LEVELS = ("debug", "info", "warning", "error")


class _Quieten:
    """Lets the same warning through twice a minute, so that an outage does not flood the log."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Any, ...], tuple[float, int]] = {}

    def __call__(self, _logger: Any, level: str, event: EventDict) -> EventDict:
        if level == "info":
            return event
        key, now = (event["event"], event.get("scorer"), event.get("job"), event.get("problem")), time.monotonic()
        last, held_back = self._seen.get(key, (-REPEAT_SECONDS, 0))
        if now - last < REPEAT_SECONDS:
            self._seen[key] = (last, held_back + 1)
            raise structlog.DropEvent
        self._seen[key] = (now, 0)
        return {**event, "repeats": held_back} if held_back else event


def _describe_error(is_debug: bool, _logger: Any, _level: str, event: EventDict) -> EventDict:
    """Keep an exception's type and place. Only `debug` has its message, which may quote a prompt or a key."""
    if event.pop("exc_info", None) and (error := sys.exception()):
        frames, trace = [], error.__traceback__
        while trace:
            frames.append(f"{trace.tb_frame.f_globals.get('__name__')}:{trace.tb_lineno}")
            trace = trace.tb_next
        event.update(error=type(error).__name__, trace=" > ".join(frames[-6:]))
        if isinstance(error, OSError) and error.errno:
            event["cause"] = os.strerror(error.errno)
        if is_debug:
            event["exception"] = "".join(traceback.format_exception(error))
        else:
            event.setdefault("hint", f"For its message, set {LEVEL_VARIABLE}=debug.")
    return event


class _LibraryHandler(logging.Handler):
    """Libraries log raw request lines and headers among their arguments, so only the template is kept."""

    def emit(self, record: logging.LogRecord) -> None:
        template = str(record.msg).partition("\n")[0][:80]
        structlog.get_logger().warning("library_warning", library=record.name, template=template, exc_info=True)


def configure(level: int = logging.INFO) -> None:
    """The environment's level, which child processes inherit, goes before the one given."""
    named = os.environ.get(LEVEL_VARIABLE, "").strip().lower()
    if named in LEVELS:
        level = logging.getLevelNamesMapping()[named.upper()]
    renderer: Processor = (
        structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            _Quieten(),
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            partial(_describe_error, level == logging.DEBUG),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()], force=True)
    if named and named not in LEVELS:
        structlog.get_logger().warning("log_level_unknown", hint=f"Set {LEVEL_VARIABLE} to one of {', '.join(LEVELS)}.")
