"""Notes that pass through JSON, so that a restart keeps only what was saved."""

import msgspec


class Notebook:
    def __init__(self, kind):
        self._kind, self._saved = kind, None

    def load(self):
        return msgspec.json.decode(self._saved, type=self._kind) if self._saved else self._kind()

    def save(self, notes):
        self._saved = msgspec.json.encode(notes)

    try_to_save = save
