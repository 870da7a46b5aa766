"""The record of what mulligan did and why: sentences on stderr, and JSON lines in /var/log/mulligan."""

import atexit
import json
import logging
import logging.handlers
import queue

from .paths import LOG_DIR

_log = logging.getLogger("mulligan")


def record(event: str, text: str, level: int = logging.INFO) -> None:
    _log.log(level, "%s", text, extra={"event": event})


def start_recording(role: str, keep: bool = True, background: bool = False) -> None:
    """In the background, a stalled disk or journal cannot delay a freeze."""
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    handlers[0].setFormatter(logging.Formatter(f"{role}: %(message)s"))
    trouble = None
    try:
        if keep:
            LOG_DIR.mkdir(mode=0o700, exist_ok=True)
            handlers.append(logging.handlers.RotatingFileHandler(LOG_DIR / f"{role}.jsonl", "a", 10_000_000, 3))
            handlers[-1].setFormatter(_JsonLines())
    except OSError as error:
        trouble = error
    if background:
        records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        listener = logging.handlers.QueueListener(records, *handlers)
        listener.start()
        atexit.register(listener.stop)
        handlers = [logging.handlers.QueueHandler(records)]
    _log.handlers = handlers
    _log.setLevel(logging.INFO)
    if trouble:
        record("trouble", f"cannot keep the audit record: {trouble}", logging.WARNING)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(
            {"time": record.created, "event": getattr(record, "event", "bug"), "text": record.getMessage()}
        )
