"""When a recipient may be written to again. Pure: time is an argument."""

import math

from .backlog import JOB_KINDS

GATHER_S = 0.75
"""Lets the alerts of one event arrive, to share a message."""
_HOST_GAPS_S = (5, 300)
_OWNER_FIRST_GAP_S = 60
_RETRY_GAPS_S = (2, 300)
_LONGEST_RETRY_AFTER_S = 3600


class Pace:
    """Of one kind to one recipient. The first goes at once, and the gap doubles for as long as more keep coming."""

    def __init__(self, kind: str, to_owner: bool, job_digest_s: float) -> None:
        self._first_gap_s: float
        self._longest_gap_s: float
        if to_owner:
            self._first_gap_s, self._longest_gap_s = min(_OWNER_FIRST_GAP_S, job_digest_s), job_digest_s
        else:
            self._first_gap_s, self._longest_gap_s = (job_digest_s, job_digest_s) if kind in JOB_KINDS else _HOST_GAPS_S
        self._sent_s, self._gap_s = -math.inf, 0.0
        self.waiting_since_s = -math.inf

    def is_due(self, now_s: float) -> bool:
        return now_s >= max(self.waiting_since_s + GATHER_S, self._sent_s + self._gap_s)

    def is_rested(self, now_s: float) -> bool:
        return now_s - self._sent_s > 2 * self._longest_gap_s

    def note_sent(self, now_s: float) -> None:
        self._gap_s = self._first_gap_s if self.is_rested(now_s) else min(2 * self._gap_s, self._longest_gap_s)
        self._sent_s = now_s


class Backoff:
    """Of a channel, or of one recipient."""

    def __init__(self) -> None:
        self.until_s = -math.inf
        self._gap_s = 0.0
        self._since_s = math.inf

    def note_failure(self, now_s: float, retry_after_s: float = 0) -> float:
        """Returns for how long it has been failing."""
        self._gap_s = min(max(2 * self._gap_s, _RETRY_GAPS_S[0]), _RETRY_GAPS_S[1])
        self.until_s = now_s + max(self._gap_s, min(retry_after_s, _LONGEST_RETRY_AFTER_S))
        self._since_s = min(self._since_s, now_s)
        return now_s - self._since_s

    def note_answer(self, now_s: float, rest_s: float) -> None:
        self.until_s, self._gap_s, self._since_s = now_s + rest_s, 0, math.inf
