EVENTS = ("OnJobSubmitted", "OnJobError", "OnSlaveStarted", "OnSlaveRendering", "OnSlaveIdle", "OnHouseCleaning")
log = []


class _Callback(list):
    def __iadd__(self, handler):
        return _Callback([*self, handler])


class DeadlineEventListener:
    def __init__(self):
        for event in EVENTS:
            setattr(self, f"{event}Callback", _Callback())

    def LogWarning(self, text):
        assert isinstance(text, str)
        log.append(text)
