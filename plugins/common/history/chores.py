"""What is done to users' files, each time in a process of that user. `python -m` of this module is that process."""

from __future__ import annotations

import os
import pwd
import stat
import subprocess
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from ..runner.removal import remove

if TYPE_CHECKING:  # each chore's process would pay for it
    from ..calls.reports import Outcome

_LIMIT_S = 600
_ABSENT = 3
_NO_GROUP = 65534
_OUTCOMES: dict[int, Outcome] = {0: "done", _ABSENT: "absent"}


def do_as(user: str | int, path: str, text: str = "", limit_s: float = _LIMIT_S) -> Outcome:
    """Add `text` to a file or, with no text, delete `path`."""
    with suppress(KeyError, OSError, ValueError, subprocess.TimeoutExpired):
        uid, gid, groups = _ids_of(user)
        done = subprocess.run(
            [sys.executable, "-Im", __name__],
            input=os.fsencode(f"{path}\0{text}"),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            user=uid,
            group=gid,
            extra_groups=groups,
            cwd="/",
            env={},
            start_new_session=True,
            timeout=limit_s,
        )
        return _OUTCOMES.get(done.returncode, "failed")
    return "failed"


def _ids_of(user: str | int) -> tuple[int, int, list[int]]:
    try:
        account = pwd.getpwnam(user) if isinstance(user, str) else pwd.getpwuid(user)
    except KeyError:
        if isinstance(user, str):
            raise
        return user, _NO_GROUP, []  # a closed account's scratch would otherwise stay for good
    return account.pw_uid, account.pw_gid, os.getgrouplist(account.pw_name, account.pw_gid)


def _do(path: str, text: str) -> int:
    if not os.path.isabs(path):
        return _ABSENT
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):  # any other, such as a stale mount's, leaves that unknown
        return _ABSENT
    if not text:
        return 0 if remove(path) else 1
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOFOLLOW)
    return 0 if stat.S_ISREG(os.fstat(file).st_mode) and os.write(file, os.fsencode(text)) else 1


if __name__ == "__main__":
    sys.exit(_do(*os.fsdecode(sys.stdin.buffer.read()).split("\0", 1)))
