"""What is done to users' files, each time in a process of that user. `python -m` of this module is that process."""

import os
import pwd
import stat
import subprocess
import sys
from contextlib import suppress

from ..runner.removal import remove

_LIMIT_S = 600


def do_as(user: str | int, path: str, text: str = "", limit_s: float = _LIMIT_S) -> bool:
    """Add `text` to a file or, with no text, delete `path`. False if it is not there, or if that failed."""
    with suppress(KeyError, OSError, ValueError, subprocess.TimeoutExpired):
        account = pwd.getpwnam(user) if isinstance(user, str) else pwd.getpwuid(user)
        done = subprocess.run(
            [sys.executable, "-Im", __name__],
            input=os.fsencode(f"{path}\0{text}"),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=os.getgrouplist(account.pw_name, account.pw_gid),
            cwd="/",
            env={},
            start_new_session=True,
            timeout=limit_s,
        )
        return done.returncode == 0
    return False


def _do(path: str, text: str) -> bool:
    if not os.path.isabs(path) or not os.path.lexists(path):
        return False
    if not text:
        return remove(path)
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOFOLLOW)
    return stat.S_ISREG(os.fstat(file).st_mode) and os.write(file, os.fsencode(text)) > 0


if __name__ == "__main__":
    sys.exit(0 if _do(*os.fsdecode(sys.stdin.buffer.read()).split("\0", 1)) else 1)
