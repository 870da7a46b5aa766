"""Turns a recipient's piles into words. Users' text stays text, whatever a site's template does with it."""

import logging
import re
import time
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from .. import audit
from ..printable import printable
from ..rendering import render, render_text
from .backlog import Pile
from .spool import cut

_HEADLINES = {
    "too-many-disabled": ("{} is bad, but too many hosts are disabled", "{} bad hosts are past max_disabled"),
    "brake": ("the brake is on: many hosts fell silent", "the brake came on {} times"),
    "unwell": ("mulligan is unwell: {}", "{} troubles of mulligan itself"),
    "host-disabled": ("{} is disabled", "{} hosts disabled"),
    "host-lost": ("{} is lost", "{} hosts lost"),
    "host-back": ("{} is back", "{} hosts back"),
    "duplicate": ("job {} ran twice at once", "{} jobs ran twice at once"),
    "job-eaten": ("job {} failed because of its host", "{} jobs failed because of their hosts"),
    "job-held": ("job {} is held", "{} jobs held"),
    "out-of-attempts": ("job {} is out of attempts", "{} jobs out of attempts"),
    "test": ("a test from {}", "{} tests"),
}
"""For one and for many, with the gravest first."""
_LONGEST_SUBJECT = 150


class Item(Struct, frozen=True):
    about: str
    text: str
    evidence: list[str]
    undo: str
    owner: str
    time: str


class Section(Struct, frozen=True):
    kind: str
    headline: str
    count: int
    alerts: list[Item]
    names: list[str]
    unnamed: int
    owners: dict[str, int]


class Wording:
    def __init__(self, folder: Path, cluster: str, controller: str, observe: bool) -> None:
        self._folder = folder / "alert-templates"
        self._values = {"cluster": cluster, "controller": controller, "observe": observe}
        self.broken: dict[str, str] = {}
        """By name, why the site's template failed when last used."""

    def subject(self, piles: Mapping[str, Pile], owner: str) -> str:
        """With no `=` or `?` it holds no encoded word, in which some Pythons would find a line break."""
        words = " ".join(self.body("subject", piles, owner).split())
        return re.sub(r"[^A-Za-z0-9 ._,:()\[\]-]", "_", words)[:_LONGEST_SUBJECT]

    def body(self, name: str, piles: Mapping[str, Pile], owner: str) -> str:
        sections = [_section(kind, piles[kind]) for kind in _HEADLINES if kind in piles]
        values = self._values | {"sections": sections, "count": sum(part.count for part in sections), "owner": owner}
        file = self._folder / f"{name}.j2"
        try:
            if file.exists():
                if not (text := render_text(file.read_text(encoding="utf-8-sig"), values)).strip():
                    raise ValueError("it gives no text")
                self.broken.pop(name, None)
                return text.encode().decode()
        except Exception as error:  # a template can raise anything
            trouble = printable(f"{file} is broken, so the built-in text is used: {error}")
            if self.broken.get(name) != trouble:
                audit.record("trouble", trouble, logging.WARNING)
            self.broken[name] = trouble
        return render(f"alerts/{name}", **values)


def _section(kind: str, pile: Pile) -> Section:
    items = [
        Item(
            about=printable(entry.alert.about),
            text=printable(entry.alert.text),
            evidence=list(map(printable, entry.alert.evidence)),
            undo=printable(entry.alert.undo),
            owner=printable(entry.alert.owner),
            time=time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(entry.time_s)),
        )
        for entry in pile.entries
    ]
    one, many = _HEADLINES[kind]
    headline = one.format(cut(items[0].about, 60)) if pile.count == len(items) == 1 else many.format(f"{pile.count:,}")
    owners = {printable(owner): count for owner, count in sorted(pile.owners.items(), key=lambda pair: -pair[1])}
    names = list(map(printable, pile.names))
    return Section(kind, headline, pile.count, items, names, pile.count - len(items) - len(names), owners)
