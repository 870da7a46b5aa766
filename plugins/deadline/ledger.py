"""One Worker's count, in a folder on its own host.

Only the Worker's event sandbox writes the count. The post-task script runs in another process, perhaps as the job's
owner. It leaves an empty file in SUCCESSES, named for the time, of which nothing but the name is ever read.
"""

import json
import os
import re
import stat
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..common.policy.blame import Streak, Strike

FORMAT = 1
SUCCESSES = f"successes-{FORMAT}"


@dataclass
class Count:
    streak: Streak = field(default_factory=Streak)
    out: bool = False
    """We disabled it, and have not seen it enabled since."""
    unwatched: bool = False
    """It took a job that reports no successes, and has had no error on it."""
    told: bool = False
    """The admins know that this streak would have disabled it."""
    looked_s: dict[str, float] = field(default_factory=dict)
    """When the repository was last asked about this streak, by job, or `idle`."""
    enabled_mark: str = ""
    """The last enabling that has been applied to the streak."""

    def clear(self, until_s: float) -> None:
        before, self.streak = self.streak, self.streak.after_success(until_s)
        if self.streak.strikes != before.strikes:
            self.told, self.looked_s = False, {}


class Ledger:
    def __init__(self, state_dirs: Mapping[str, str], worker: str) -> None:
        # The post-task script finds the folder in the same way.
        base = os.path.expanduser(os.path.expandvars(state_dirs.get(sys.platform, state_dirs["linux"])))
        self.folder = Path(base, "mulligan-" + re.sub(r"[^a-z0-9_-]", lambda m: f"%{ord(m[0]):x}", worker.lower()))
        self._file = self.folder / "count.json"

    def is_here(self) -> bool:
        """Whether the Worker runs on this host. Its name does not tell: host names have hyphens too."""
        try:
            status = self.folder.lstat()
        except OSError:
            return False
        return stat.S_ISDIR(status.st_mode) and (sys.platform == "win32" or status.st_uid == os.geteuid())

    def claim(self) -> None:
        """Only from an event that Deadline runs on the Worker itself."""
        if not self.folder.is_absolute():
            raise OSError(f"{self.folder} is not a full path here, so no error is counted. See deadline.state_dirs")
        if not os.path.lexists(self.folder):
            self.folder.mkdir(0o711, parents=True, exist_ok=True)
            self.folder.chmod(0o711)
        if not self.is_here():
            raise OSError(f"{self.folder} is a link, or another account's, so no error is counted here. Remove it")
        if not (successes := self.folder / SUCCESSES).exists():
            successes.mkdir(exist_ok=True)
            successes.chmod(0o1777)

    def read(self, now_s: float) -> Count:
        count = self._stored()
        if count.streak.cleared_s > now_s or any(strike.ended_s > now_s for strike in count.streak.strikes):
            count.streak, count.looked_s = Streak(), {}  # the clock was set back
        times_s = [int(name) / 1e6 for name in os.listdir(self.folder / SUCCESSES) if re.fullmatch("[0-9]{1,18}", name)]
        count.clear(max((time_s for time_s in times_s if time_s <= now_s), default=0))
        return count

    def write(self, count: Count) -> None:
        draft = self._file.with_suffix(".draft")
        with open(draft, "w", encoding="ascii", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            json.dump({"format": FORMAT, **asdict(count)}, file)
        os.replace(draft, self._file)

    def _stored(self) -> Count:
        """A count that is damaged, or of another format, starts again. That only delays a disabling."""
        try:
            values = json.loads(self._file.read_bytes())
            if values.pop("format") != FORMAT:
                return Count()
            streak = values.pop("streak")
            strikes = tuple(Strike(**strike) for strike in streak["strikes"])
            return Count(Streak(strikes, streak["cleared_s"]), **values)
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return Count()
