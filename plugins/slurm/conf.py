"""Reads slurm.conf and its includes, and changes single settings in place.

A second line for a key would make every Slurm command print an error, so the site's own line is edited. A comment at
the end of slurm.conf records what each setting was, which lets a later install put it back.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..common.errors import MulliganError

_CONFIGLESS = Path("/run/slurm/conf/slurm.conf")
_PLACES = ("/etc/slurm/slurm.conf", str(_CONFIGLESS), "/etc/slurm-llnl/slurm.conf", "/usr/local/etc/slurm.conf")
_INCLUDE = re.compile(r"^[ \t]*include[ \t]+([^\s#]+)", re.IGNORECASE | re.MULTILINE)
_NOTE = re.compile(r"^# mulligan set (\w+)(?:=(\w+))?=(\S+); it was (.+)\.\r?\n", re.MULTILINE)
_ADDED = re.compile(r"^\w+=\S+  # mulligan added this line\.\r?\n", re.MULTILINE)
_VALUE = r'(?:"[^"\n]*"|(?:\\\r?\n[ \t]*|[^\s#])*)'
_MAX_INCLUDE_DEPTH = 16


class Setting(NamedTuple):
    key: str
    option: str = ""
    """Within the key's comma-separated list."""

    def __str__(self) -> str:
        return f"{self.key}={self.option}" if self.option else self.key


def conf_candidates() -> list[Path]:
    return [Path(place) for place in (os.environ.get("SLURM_CONF", ""), *_PLACES) if Path(place).is_file()]


def find_conf() -> Path:
    if candidates := conf_candidates():
        return candidates[0]
    raise MulliganError("There is no slurm.conf in /etc/slurm. Set up Slurm here first, or set SLURM_CONF to its path.")


def option_value(options: str, name: str) -> str | None:
    match = re.search(rf'(?:^|[,"\s]){name}=(\w+)', options, re.IGNORECASE)
    return match[1] if match else None


class SlurmConf:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._texts: dict[Path, str] = {}

    @property
    def is_copy(self) -> bool:
        """A configless worker's cache, which the controller overwrites."""
        return self.path == _CONFIGLESS

    def files(self) -> dict[Path, bytes]:
        return {path: os.fsencode(text) for path, text in self._texts.items()}

    def get(self, setting: Setting) -> str | None:
        if not (found := self._find(setting.key)):
            return None
        value = found[1]["value"].strip('"')
        return option_value(value, setting.option) if setting.option else value

    def tune(self, wanted: Mapping[Setting, int | str]) -> None:
        for setting, value in wanted.items():
            if self.get(setting) != str(value):
                found = None if setting.option else self._find(setting.key)
                old = re.sub(r"\\\r?\n[ \t]*", "", found[1]["value"]) if found else self.get(setting)
                self._set(setting, str(value))
                self._append(f"# mulligan set {setting}={value}; it was {old or 'unset'}.")

    def add(self, key: str, value: str) -> None:
        """For a key whose lines add up."""
        self._append(f"{key}={value}  # mulligan added this line.")

    def untune(self) -> None:
        """Put back each setting that still has the value that we gave it."""
        notes = _NOTE.findall(self._text(self.path))
        self._texts[self.path] = _ADDED.sub("", _NOTE.sub("", self._text(self.path)))
        for key, option, value, old in reversed(notes):
            if self.get(Setting(key, option)) == value:
                self._set(Setting(key, option), None if old == "unset" else old)

    def _set(self, setting: Setting, value: str | None) -> None:
        if not (found := self._find(setting.key)):
            self._append(f"{setting}={value}")
            return
        path, match = found
        text, (start, end) = self._text(path), match.span("value")
        new = _with_option(match["value"], setting.option, value) if setting.option else value or ""
        if not new and not text[match.start() : match.start("key")].strip():
            start, end = match.start(), end + len(re.split(r"(?<=\n)|(?=\S)", text[end:], maxsplit=1)[0])
        elif not new:
            start = match.start("key")
        self._texts[path] = text[:start] + new + text[end:]

    def _append(self, line: str) -> None:
        text = self._text(self.path)
        newline = "\r\n" if "\r\n" in text else "\n"
        self._texts[self.path] = text + ("" if text.endswith("\n") else newline) + line + newline

    def _find(self, key: str) -> tuple[Path, re.Match[str]] | None:
        """The last one counts."""
        pattern = rf"^(?:[^#\n]*?[ \t])??(?P<key>{key})[ \t]*=[ \t]*(?P<value>{_VALUE})"
        return next(reversed(list(self._scan(self.path, re.compile(pattern, re.IGNORECASE | re.MULTILINE)))), None)

    def _scan(self, path: Path, pattern: re.Pattern[str], depth: int = 0) -> Iterator[tuple[Path, re.Match[str]]]:
        if depth > _MAX_INCLUDE_DEPTH:
            raise MulliganError(f"{path} includes itself. Remove that Include line.")
        text = self._text(path)
        for match in sorted([*pattern.finditer(text), *_INCLUDE.finditer(text)], key=re.Match.start):
            if match.re is pattern:
                yield path, match
                continue
            cluster = re.search(r"^\s*ClusterName\s*=\s*(\w+)", self._text(self.path), re.IGNORECASE | re.MULTILINE)
            name = match[1].replace("%c", cluster[1].lower() if cluster else "*")
            for included in sorted(glob.glob(str(self.path.parent / name))):
                yield from self._scan(Path(included), pattern, depth + 1)

    def _text(self, path: Path) -> str:
        if path not in self._texts:
            self._texts[path] = os.fsdecode(path.read_bytes())
        return self._texts[path]


def _with_option(options: str, name: str, value: str | None) -> str:
    old = rf"(?<![\w=]){name}=\w+"
    if value is None:
        return re.sub(rf"{old},|,?{old}", "", options, count=1, flags=re.IGNORECASE)
    if option_value(options, name) is not None:
        return re.sub(rf"(?<![\w=])({name}=)\w+", rf"\g<1>{value}", options, count=1, flags=re.IGNORECASE)
    quote = '"' if options.startswith('"') else ""
    rest = options.removeprefix(quote)
    return f"{quote}{name}={value}{',' if rest.strip(quote) else ''}{rest}"
