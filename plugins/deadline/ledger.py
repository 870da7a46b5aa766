"""One Worker's count, in a folder on its own host. At rest that folder is empty, and closed to other accounts.

Only the Worker's event sandbox writes the count. The post-task script runs in another process, perhaps as the job's
owner. During a streak it can leave an empty file in SUCCESSES, of which only the name, a time, is ever read.
"""

import json
import os
import re
import shutil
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
    case: str = ""
    """It took itself out under this name, and has not been seen enabled since."""
    unwatched: bool = False
    """It took a job that reports no successes, and has had no error on it."""
    told: bool = False
    """The admins know that this streak would have disabled it."""
    barred_from: list[str] = field(default_factory=list)
    """The jobs whose bad list it has joined in this streak."""

    def clear(self, until_s: float) -> None:
        before, self.streak = self.streak, self.streak.after_success(until_s)
        if self.streak.strikes != before.strikes:
            self.told, self.barred_from = False, []


class Ledger:
    def __init__(self, state_dirs: Mapping[str, str], worker: str) -> None:
        # The post-task script finds the folder in the same way.
        base = os.path.expanduser(os.path.expandvars(state_dirs.get(sys.platform, state_dirs["linux"])))
        self._folder = Path(base, f"mulligan-{worker.lower()}")
        self._file, self._successes = self._folder / "count.json", self._folder / SUCCESSES

    def is_here(self) -> bool:
        """Whether the Worker runs on this host. Its name does not tell: host names have hyphens too."""
        try:
            status = self._folder.lstat()
        except OSError:
            return False
        return stat.S_ISDIR(status.st_mode) and (sys.platform == "win32" or status.st_uid == os.geteuid())

    def claim(self) -> None:
        """Only from an event that Deadline runs on the Worker itself."""
        if not self._folder.is_absolute():
            raise OSError(f"{self._folder} is not a full path here, so no error is counted. See deadline.state_dirs")
        if not os.path.lexists(self._folder):
            self._folder.mkdir(0o755, parents=True, exist_ok=True)
            self._folder.chmod(0o755)
        if not self.is_here():
            raise OSError(f"{self._folder} is a link, or another account's, so no error is counted here. Remove it")

    def read(self, now_s: float) -> Count:
        """A count that is damaged, or of another format, starts again. That only delays a disabling."""
        try:
            values = json.loads(self._file.read_bytes())
            version, strikes = values.pop("format"), tuple(Strike(**s) for s in values.pop("streak")["strikes"])
            count, names = Count(Streak(strikes), **values), os.listdir(self._successes)
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return Count()
        times_s = [int(name) / 1e6 for name in names if re.fullmatch("[0-9]{1,18}", name)]
        count.clear(max((time_s for time_s in times_s if time_s <= now_s), default=0))
        clock_went_back = any(strike.ended_s > now_s + 1 for strike in strikes)
        return Count() if version != FORMAT or clock_went_back else count

    def write(self, count: Count) -> None:
        if not (count.streak.strikes or count.case):
            self._file.unlink(missing_ok=True)
            shutil.rmtree(self._successes, ignore_errors=True)
            return
        self._successes.mkdir(exist_ok=True)
        self._successes.chmod(0o1777)
        draft = self._file.with_suffix(".draft")
        with open(draft, "w", encoding="ascii", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            json.dump({"format": FORMAT, **asdict(count)}, file)
        os.replace(draft, self._file)
