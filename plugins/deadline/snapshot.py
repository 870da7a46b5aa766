"""What the plugin knows of mulligan.yaml. `install` writes it into the plugin's entry file."""

from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from ..common.policy.rules import Snapshot

SCRIPT_NAME = "mulligan_post_task.py"
SPOOL_NAME = "alerts"


class FarmSnapshot(TypedDict):
    observe: bool
    rule: str
    limit: int
    max_disabled: str
    second_opinions: bool
    jobs: "Snapshot"
    shared_dir: str
    """As the host that ran `install` sees it."""
    state_dirs: dict[str, str]
    """By `sys.platform`."""
