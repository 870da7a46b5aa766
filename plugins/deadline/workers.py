"""Disabling and enabling a Worker. The studio's comment is kept inside ours, so any host can put it back."""

import time
from typing import Any

from ..common.policy.blame import BY_HAND, DISABLED, SUSPECT
from .share import Mark, Share

_WAS = " | was: "


class Workers:
    def __init__(self, repository: Any, share: Share) -> None:
        self._repository, self._share = repository, share

    def standing(self, name: str) -> tuple[bool, str]:
        """Whether it is enabled, and our reason if not. It finishes an enabling in the Monitor, which has no event."""
        settings, reason, _ = self._read(name)
        if settings.SlaveEnabled and reason:
            self.enable(name)
        return (True, "") if settings.SlaveEnabled else (False, reason)

    def disable(self, name: str, reason: str, was: str | None = None) -> bool:
        """False if the studio has it disabled, or if our reason is no longer what it `was`."""
        settings, ours, studios = self._read(name)
        if not (settings.SlaveEnabled or ours) or was not in (None, ours):
            return False
        reason = " ".join(reason.replace("|", "/").split())
        self._save(name, settings, False, reason + (studios and _WAS + studios), reason)
        return True

    def release(self, name: str, why: str) -> None:
        """Of a suspect, which keeps its count."""
        settings, ours, studios = self._read(name)
        if ours.startswith(SUSPECT):
            self._save(name, settings, True, studios, f"mulligan: takes jobs again: {why}")

    def enable(self, name: str) -> bool:
        """False if the studio has it disabled."""
        settings, ours, studios = self._read(name)
        if allowed := bool(settings.SlaveEnabled or ours):
            self._share.notes.create(str(Mark(time.time(), name, "enabled")))
            self._save(name, settings, True, studios, "mulligan: enabled, and its count of errors cleared")
        return allowed

    def _read(self, name: str) -> tuple[Any, str, str]:
        """Its settings, our reason, and the studio's comment. A save writes every setting, so read just before one."""
        settings = self._repository.GetSlaveSettings(name, True)
        comment = str(settings.SlaveComment or "")
        ours, _, studios = comment.partition(_WAS)
        return (settings, ours, studios) if ours.startswith((SUSPECT, DISABLED, BY_HAND)) else (settings, "", comment)

    def _save(self, name: str, settings: Any, enabled: bool, comment: str, history: str) -> None:
        settings.SlaveEnabled, settings.SlaveComment = enabled, comment
        self._repository.SaveSlaveSettings(settings)
        self._repository.AddSlaveHistoryEntry(name, history)
