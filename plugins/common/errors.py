"""The exceptions that mulligan raises on purpose."""


class MulliganError(Exception):
    """Something that an admin can act on. The message names the cause and, where there is one, the fix."""


class NoAnswer(MulliganError):
    """A call to something outside failed or ran out of time. Its result is unknown, and it may have taken effect."""


class Silent(NoAnswer):
    """Nothing came back in time, not even a refusal."""


class Late(Silent):
    """The server had accepted the connection, and may only be busy."""


class Refused(NoAnswer):
    """The host answered, but nothing listens on the port."""


class KeysRefused(Refused):
    """The host answered, but one side does not accept the other's certificate."""
