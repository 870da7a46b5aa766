"""Notes that pass through JSON, so that a restart keeps only what was saved."""

import msgspec

from .tripwire import WRITE


class Notebook:
    def __init__(self, kind, tripwire):
        self._kind, self._tripwire, self._saved = kind, tripwire, None

    def load(self):
        return msgspec.json.decode(self._saved, type=self._kind) if self._saved else self._kind()

    def save(self, notes):
        with self._tripwire.step(WRITE):
            self._saved = msgspec.json.encode(notes)

    try_to_save = save
