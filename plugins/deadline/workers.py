"""Disabling and enabling a Worker. The studio's comment is kept inside ours, so any host can put it back."""

import json
import time
from typing import Any

from ..common.policy.blame import BY_HAND, DISABLED

ENABLED_KEY = "mulligan_enabled"
"""In a Worker's extra info: when it was last enabled. Its host then drops the errors from before."""
ANSWER_MARK = "mulligan-answer: "
_WAS = " | was: "


def our_reason(settings: Any) -> str:
    comment = str(settings.SlaveComment or "")
    return comment.partition(_WAS)[0] if comment.startswith((DISABLED, BY_HAND)) else ""


def enabled_mark(settings: Any) -> str:
    return str(settings.GetSlaveExtraInfoKeyValueWithDefault(ENABLED_KEY, ""))


def disable(repository: Any, name: str, reason: str) -> bool:
    """False if the studio has disabled it already."""
    # The save writes every setting, so they are read just before it.
    settings = repository.GetSlaveSettings(name, True)
    if not settings.SlaveEnabled and not our_reason(settings):
        return False
    reason, studios = " ".join(reason.replace("|", "/").split()), _studios_comment(settings)
    settings.SlaveEnabled, settings.SlaveComment = False, reason + (studios and _WAS + studios)
    repository.SaveSlaveSettings(settings)
    repository.AddSlaveHistoryEntry(name, reason)
    return True


def enable(repository: Any, settings: Any) -> None:
    settings.SlaveEnabled, settings.SlaveComment = True, _studios_comment(settings)
    extra_info = settings.SlaveExtraInfoDictionary
    extra_info.Remove(ENABLED_KEY)
    extra_info.Add(ENABLED_KEY, repr(time.time()))
    settings.SlaveExtraInfoDictionary = extra_info
    repository.SaveSlaveSettings(settings)
    repository.AddSlaveHistoryEntry(settings.SlaveName, "mulligan: enabled, and its count of errors cleared")


def finish_enabling(repository: Any, name: str) -> Any:
    """After an admin has enabled it in the Monitor, which raises no event. Returns its settings."""
    settings = repository.GetSlaveSettings(name, True)
    if settings.SlaveEnabled and our_reason(settings):
        enable(repository, settings)
    return settings


def answer(repository: Any, order: str) -> str:
    """What `mulligan host` and `mulligan status` run under deadlinecommand. The order is JSON in hex."""
    name, reason = json.loads(bytes.fromhex(order))
    farm = list(repository.GetSlaveSettingsList(True))
    if name is not None:
        farm = [settings for settings in farm if str(settings.SlaveName).lower() == name.lower()]
    before = [{"name": str(s.SlaveName), "enabled": bool(s.SlaveEnabled), "reason": our_reason(s)} for s in farm]
    if name is not None and farm:
        settings = repository.GetSlaveSettings(farm[0].SlaveName, True)
        if reason:
            disable(repository, settings.SlaveName, reason)
        elif settings.SlaveEnabled or our_reason(settings):
            enable(repository, settings)
    return ANSWER_MARK + json.dumps(before)


def _studios_comment(settings: Any) -> str:
    comment = str(settings.SlaveComment or "")
    return comment.partition(_WAS)[2] if our_reason(settings) else comment
