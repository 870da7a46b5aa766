"""Disabling and enabling a Worker. The studio's comment is kept inside ours, so any host can put it back."""

import time
from typing import Any

from ..common.policy.blame import BY_HAND, DISABLED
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

    def disable(self, name: str, reason: str, unless_out: bool = False) -> bool:
        """False if the studio has it disabled, or with `unless_out` if anyone has."""
        settings, ours, studios = self._read(name)
        if not settings.SlaveEnabled and (unless_out or not ours):
            return False
        reason = " ".join(reason.replace("|", "/").split())
        self._save(name, settings, False, reason + (studios and _WAS + studios), reason)
        return True

    def enable(self, name: str) -> bool:
        """False if the studio has it disabled."""
        settings, ours, studios = self._read(name)
        if allowed := bool(settings.SlaveEnabled or ours):
            self._save(name, settings, True, studios, "mulligan: enabled, and its count of errors cleared")
            self._share.notes.create(str(Mark(time.time(), name, "enabled")))
        return allowed

    def _read(self, name: str) -> tuple[Any, str, str]:
        """Its settings, our reason, and the studio's comment. A save writes every setting, so read just before one."""
        settings = self._repository.GetSlaveSettings(name, True)
        comment = str(settings.SlaveComment or "")
        ours, _, studios = comment.partition(_WAS)
        return (settings, ours, studios) if ours.startswith((DISABLED, BY_HAND)) else (settings, "", comment)

    def _save(self, name: str, settings: Any, enabled: bool, comment: str, history: str) -> None:
        settings.SlaveEnabled, settings.SlaveComment = enabled, comment
        self._repository.SaveSlaveSettings(settings)
        self._repository.AddSlaveHistoryEntry(name, history)
