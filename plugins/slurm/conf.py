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
_NOTE = re.compile(r"^# mulligan set (\w+)(?:=(\w+))?=(\S+); it was (.+)\.[ \t]*(?:\r?\n|\Z)", re.MULTILINE)
_ADDED = re.compile(r"^\w+=\S+  # mulligan added this line\.[ \t]*(?:\r?\n|\Z)", re.MULTILINE)
_LINE_END = "# mulligan ended the line above."
_LISTS = {"JobSubmitPlugins"}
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
    def __init__(self, path: Path, drafts: Mapping[Path, bytes | None] | None = None) -> None:
        """`drafts` stand for the files on disk."""
        self.path = path
        self._texts: dict[Path, str] = {}
        self._read: dict[Path, bytes | None] = dict(drafts or {})

    @property
    def is_copy(self) -> bool:
        """A configless worker's cache, which the controller overwrites."""
        return self.path == _CONFIGLESS

    def files(self) -> dict[Path, bytes]:
        """A file stays as it is if only our lines would move, as when the site has added its own below them."""
        self.flattened()  # reads every include
        files = {path: (os.fsencode(text), self._read[path] or b"") for path, text in self._texts.items()}
        return {path: old if _lines(old) == _lines(new) else new for path, (new, old) in files.items()}

    def flattened(self) -> bytes:
        """As one file, with each include in its place."""

        def expand(path: Path, depth: int) -> str:
            def included(match: re.Match[str]) -> str:
                return "\n".join(expand(file, depth + 1) for file in self._included(match, depth)) or match[0]

            return _INCLUDE.sub(included, self._text(path))

        return os.fsencode(expand(self.path, 0))

    def every(self, key: str) -> list[str]:
        """For a key whose lines add up."""
        return [match["value"].strip('"') for _, match in self._matches(key)]

    def get(self, setting: Setting) -> str | None:
        if not (found := self._find(setting.key)):
            return None
        value = re.sub(r"\\\r?\n[ \t]*", "", found[1]["value"]).strip('"')
        return option_value(value, setting.option) if setting.option else value

    def tune(self, wanted: Mapping[Setting, int | str]) -> None:
        for setting, value in wanted.items():
            if self.get(setting) != str(value):
                found = self._find(setting.key)
                old = found[1]["value"] if found and not setting.option else self.get(setting)
                old = "empty" if found and not found[1]["value"] else old or "unset"
                self.put(setting, str(value))
                self._append(f"# mulligan set {setting}={value}; it was {_escaped(old)}.")

    def add(self, key: str, value: str) -> None:
        """For a key whose lines add up."""
        self._append(f"{key}={value}  # mulligan added this line.")

    def untune(self) -> None:
        """Put back each setting that still has the value that we gave it."""
        notes = _NOTE.findall(self._text(self.path))
        self._texts[self.path] = _ADDED.sub("", _NOTE.sub("", self._text(self.path)))
        for key, option, value, old in reversed(notes):
            setting, was = Setting(key, option), None if old in ("unset", "empty") else _unescaped(old)
            if (now := self.get(setting)) == value:
                self.put(setting, was, keep_key=old == "empty")
            elif now and key in _LISTS:  # the site has added to it
                ours = {*value.split(",")} - {*re.findall(r"[\w/]+", was or "")}
                self.put(setting, ",".join(name for name in now.split(",") if name not in ours))
        # Our line end stays if the site has written below it.
        self._texts[self.path] = re.sub(rf"\r?\n{_LINE_END}\r?\n\Z|{_LINE_END}\r?\n", "", self._texts[self.path])

    def put(self, setting: Setting, value: str | None, keep_key: bool = False) -> None:
        """With no note, so for good."""
        if not (found := self._find(setting.key)):
            self._append(f"{setting}={value}")
            return
        path, match = found
        text, (start, end) = self._text(path), match.span("value")
        new = _with_option(match["value"], setting.option, value) if setting.option else value or ""
        if not (new or keep_key) and not text[match.start() : match.start("key")].strip():
            start, end = match.start(), end + len(re.split(r"(?<=\n)|(?=\S)", text[end:], maxsplit=1)[0])
        elif not (new or keep_key):
            start = match.start("key")
        self._texts[path] = text[:start] + new + text[end:]

    def _append(self, line: str) -> None:
        text = self._text(self.path)
        newline = "\r\n" if "\r\n" in text else "\n"
        ending = "" if text.endswith("\n") else newline + _LINE_END + newline
        self._texts[self.path] = text + ending + line + newline

    def _find(self, key: str) -> tuple[Path, re.Match[str]] | None:
        """The last one counts."""
        return next(reversed(self._matches(key)), None)

    def _matches(self, key: str) -> list[tuple[Path, re.Match[str]]]:
        pattern = rf"^(?:[^#\n]*?[ \t])??(?P<key>{key})[ \t]*=[ \t]*(?P<value>{_VALUE})"
        return list(self._scan(self.path, re.compile(pattern, re.IGNORECASE | re.MULTILINE)))

    def _scan(self, path: Path, pattern: re.Pattern[str], depth: int = 0) -> Iterator[tuple[Path, re.Match[str]]]:
        text = self._text(path)
        for match in sorted([*pattern.finditer(text), *_INCLUDE.finditer(text)], key=re.Match.start):
            if match.re is pattern:
                yield path, match
                continue
            for included in self._included(match, depth):
                yield from self._scan(included, pattern, depth + 1)

    def _included(self, line: re.Match[str], depth: int) -> list[Path]:
        if depth > _MAX_INCLUDE_DEPTH:
            raise MulliganError(f"{line[1]} includes itself. Remove that Include line.")
        cluster = re.search(r'^\s*ClusterName\s*=\s*"?([^\s#"]+)', self._text(self.path), re.IGNORECASE | re.MULTILINE)
        # Slurm skips an Include that is a pattern.
        name = glob.escape(str(self.path.parent / line[1])).replace("%c", cluster[1].lower() if cluster else "*")
        return [Path(file) for file in sorted(glob.glob(name))]

    def _text(self, path: Path) -> str:
        if path not in self._texts:
            content = self._read[path] = self._read.get(path) or path.read_bytes()
            self._texts[path] = os.fsdecode(content)
        return self._texts[path]


def _lines(content: bytes) -> list[bytes]:
    return sorted(line for line in content.split(b"\n") if line.strip() != _LINE_END.encode())


def _escaped(value: str) -> str:
    """A continued value, on one line."""
    return value.replace("\\\r\n", "<crlf>").replace("\\\n", "<lf>")


def _unescaped(value: str) -> str:
    return value.replace("<crlf>", "\\\r\n").replace("<lf>", "\\\n")


def _with_option(options: str, name: str, value: str | None) -> str:
    old = rf"(?<![\w=]){name}=\w+"
    if value is None:
        return re.sub(rf"{old},|,?{old}", "", options, count=1, flags=re.IGNORECASE)
    if option_value(options, name) is not None:
        return re.sub(rf"(?<![\w=])({name}=)\w+", rf"\g<1>{value}", options, count=1, flags=re.IGNORECASE)
    quote = '"' if options.startswith('"') else ""
    rest = options.removeprefix(quote)
    return f"{quote}{name}={value}{',' if rest.strip(quote) else ''}{rest}"
