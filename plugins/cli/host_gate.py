"""`mulligan host disable` and `mulligan host enable`."""

from pathlib import Path


def disable_host(folder: Path, typed: str, reason: str) -> None:
    raise NotImplementedError


def enable_host(folder: Path, typed: str) -> None:
    raise NotImplementedError
