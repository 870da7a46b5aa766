"""`mulligan log`."""

import json
import re
import sys
import time
from contextlib import closing, suppress
from datetime import date, datetime, timedelta
from functools import lru_cache

import click
import msgspec

from ..common.audit_trail import Entry, Sieve, Trail
from ..common.durations import parse_duration
from ..common.errors import MulliganError
from ..common.paths import LOG_DIR
from ..common.printable import printable

_USUAL_LINES = 50
_POLL_S = 0.25
_COLOURS = {"warning": "yellow", "error": "red"}


def show_log(words: tuple[str, ...], since: str, host: str, lines: int | None, follow: bool, as_json: bool) -> None:
    sieve = Sieve(parse_since(since, time.time()) if since else 0, words, host)
    last = lines if lines is not None or since else _USUAL_LINES
    coloured, shown = sys.stdout.isatty(), 0
    with closing(Trail(LOG_DIR, sieve)) as trail, suppress(KeyboardInterrupt):
        while True:
            for entry in trail.read(last):
                line = json.dumps(msgspec.structs.asdict(entry)) if as_json else _line(entry, coloured)
                sys.stdout.write(f"{line}\n")
                shown += 1
            sys.stdout.flush()
            if not follow:
                break
            last = None
            time.sleep(_POLL_S)
    if trail.damaged:
        click.echo(f"Skipped {trail.damaged} damaged line(s) in {LOG_DIR}.", err=True)
    if not follow and not shown:
        click.echo(f"{LOG_DIR} has no {'such ' if words or since or host else ''}entry.", err=True)
    elif lines is None and shown == last:
        click.echo(f"These are the last {last}. --since or --lines shows more.", err=True)


def parse_since(text: str, now_s: float) -> float:
    word = text.strip().lower()
    if word in ("today", "yesterday"):
        word = str(date.fromtimestamp(now_s) - timedelta(days=word == "yesterday"))
    with suppress(ValueError):
        return now_s - parse_duration(word.removeprefix("-").removesuffix("ago"))
    if clock := re.fullmatch(r"(\d\d?)(:\d\d(?::\d\d)?)", word):
        word = f"{date.fromtimestamp(now_s)} {clock[1]:0>2}{clock[2]}"
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(word.upper().replace("Z", "+00:00")).timestamp()
    raise MulliganError(f"--since: {text!a} is not a time. Write one such as 2h, today, 14:30 or '2026-03-01 14:30'.")


def _line(entry: Entry, coloured: bool) -> str:
    line = printable(f"{_clock(int(entry.time))}  {entry.role:7}  {entry.event:10}  {entry.text}")
    return click.style(line, fg=_COLOURS[entry.level]) if coloured and entry.level in _COLOURS else line


@lru_cache(1)
def _clock(time_s: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time_s))
