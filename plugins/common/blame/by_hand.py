"""An admin's own disabling and enabling of a worker."""

from ..errors import MulliganError
from ..policy.blame import BY_HAND, DISABLED, SUSPECT
from ..scheduler import Gate


def obey(gate: Gate, reason: str) -> str:
    """Disable a host on an admin's word or, with no reason, enable it. Returns what to tell them."""
    old = gate.reason()
    if old and not old.startswith((SUSPECT, DISABLED, BY_HAND)):
        raise MulliganError(f"{gate.host} is out for another reason ({old}), and is left as it is.")
    if reason:
        gate.close(reason)
        return f"{gate.host} takes no new jobs. Undo: mulligan host enable {gate.host}"
    if not old:
        return f"{gate.host} was not disabled."
    gate.open()
    return f"{gate.host} takes jobs again."
