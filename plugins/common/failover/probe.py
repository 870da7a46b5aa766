"""Whether a host's kernel answers TCP at all. A reset is an answer."""

import errno
import selectors
import socket
import time
from enum import Enum

PROBE_S = 0.05
"""How long one probe waits. Earlier probes stay open, so a slow path is heard too."""
_KEEP_S = 2.0


class Answer(Enum):
    NONE = "none"
    RESET = "reset"
    ACCEPTED = "accepted"


_ANSWERS = {0: Answer.ACCEPTED, errno.ECONNREFUSED: Answer.RESET, errno.ECONNRESET: Answer.RESET}


class Prober:
    """One thread at a time may probe under a given name."""

    def __init__(self) -> None:
        self._open: dict[str, dict[socket.socket, float]] = {}

    def probe(self, name: str, address: str, port: int, wait_s: float = PROBE_S) -> Answer:
        """Sends a new SYN, because the kernel repeats an old one only after a second or more."""
        attempts = self._open.setdefault(name, {})
        began = time.monotonic()
        attempt = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        attempt.setblocking(False)
        error = attempt.connect_ex((address, port))
        if error == errno.EINPROGRESS:
            attempts[attempt] = began
            answer = self._listen(attempts, began + wait_s)
        else:
            attempt.close()
            answer = _ANSWERS.get(error, Answer.NONE)
        for old in [old for old, sent in attempts.items() if answer is not Answer.NONE or began - sent > _KEEP_S]:
            old.close()
            del attempts[old]
        return answer

    def accepts(self, address: str, port: int) -> bool:
        """Whether a daemon listens there."""
        return self.knock(address, port) is Answer.ACCEPTED

    @staticmethod
    def knock(address: str, port: int) -> Answer:
        """One probe, with time for a slow path."""
        once = Prober()
        try:
            return once.probe("", address, port, wait_s=0.5)
        finally:
            once.forget("")

    def forget(self, name: str) -> None:
        for attempt in self._open.pop(name, {}):
            attempt.close()

    @staticmethod
    def _listen(attempts: dict[socket.socket, float], deadline: float) -> Answer:
        with selectors.PollSelector() as selector:
            for attempt in attempts:
                selector.register(attempt, selectors.EVENT_WRITE, attempt)
            while attempts and (ready := selector.select(deadline - time.monotonic())):
                for key, _ in ready:
                    error = key.data.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                    if error in _ANSWERS:
                        return _ANSWERS[error]
                    selector.unregister(key.data)
                    key.data.close()
                    del attempts[key.data]
        return Answer.NONE
