"""The record of what mulligan did and why: sentences on stderr, and JSON lines in /var/log/mulligan."""

import atexit
import io
import json
import logging
import logging.handlers
import os
import queue
import sys
import threading
import traceback
from contextlib import suppress

from .paths import LOG_DIR
from .printable import printable

_PRIORITIES = {logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}
_LONGEST_LINE = 10_000
"""In characters, of up to 4 bytes. At 48 KiB journald begins a new entry, with any priority that the text gives."""
_log = logging.getLogger("mulligan")


def record(event: str, text: str, level: int = logging.INFO) -> None:
    _log.log(level, "%s", text, extra={"event": event})


def start_recording(role: str, keep: bool = True, background: bool = False) -> None:
    """In the background, a stalled disk or journal cannot delay a freeze."""
    journal = _stderr_is_journal()
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    handlers[0].setFormatter(_Sentences(role, journal))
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
    if journal or background:
        sys.excepthook = lambda _kind, error, _trace: _record_crash(error)
        threading.excepthook = lambda crash: _record_crash(crash.exc_value)
    if journal:
        sys.stderr = _Strays(role)
    if trouble:
        record("trouble", f"cannot keep the audit record: {trouble}", logging.WARNING)


def _stderr_is_journal() -> bool:
    """The variable alone is inherited by a process whose stderr leads elsewhere."""
    with suppress(OSError, AttributeError):
        status = os.fstat(sys.stderr.fileno())
        return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
    return False


def _record_crash(error: BaseException | None) -> None:
    if not isinstance(error, SystemExit):
        record("bug", "".join(traceback.format_exception(error)).strip(), logging.ERROR)


def _one_line(text: str) -> str:
    """A long one loses its middle, because a traceback ends with its cause."""
    line, half = printable(text), _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]} ... {line[-half:]}"


class _Sentences(logging.Formatter):
    def __init__(self, role: str, journal: bool) -> None:
        super().__init__()
        self._role, self._journal = role, journal

    def format(self, record: logging.LogRecord) -> str:
        priority = f"<{_PRIORITIES.get(record.levelno, 3)}>" if self._journal else ""
        return f"{priority}{self._role}: {_one_line(record.getMessage())}"


class _Strays(io.TextIOBase):
    """Marks each line that other code prints on stderr, so that none passes for a sentence of the record."""

    def __init__(self, role: str) -> None:
        self._role, self._stream, self._rest = role, sys.stderr, ""

    def write(self, text: str) -> int:
        *lines, self._rest = (self._rest + text).split("\n")
        for line in filter(None, lines):
            self._stream.write(f"<3>{self._role}: stderr: {_one_line(line)}\n")
        return len(text)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event, level = getattr(record, "event", "bug"), record.levelname.lower()
        return json.dumps(
            {"time": record.created, "event": event, "text": record.getMessage(), "level": level, "format": 1}
        )
