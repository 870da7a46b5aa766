"""The site's defaults and caps for one job. Every job loads this, so it imports nothing."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    class Rules(TypedDict, total=False):
        """Under a partition or a group, only the keys that differ."""

        runner: bool
        attempts_cap: int
        allowed_policies: list[str]
        error_policy: str
        max_attempts: str
        after_last_attempt: str
        no_retry_on: str
        snapshot_files: str

    class Snapshot(TypedDict):
        """What the runner knows of the site. `install` writes it into the runner's start-up file."""

        rules: Rules
        groups: dict[str, Rules]
        partitions: dict[str, Rules]
        scratch_dir: str
        retain_dir: str
        retain_for_s: float
        retain_size: int
        commands: str
        """The folder of the scheduler's commands."""
        own_process_group: bool


def rules_for(site: Snapshot, partition: str, group: str) -> Rules:
    """A partition's word beats a group's."""
    return site["rules"] | site["groups"].get(group.lower(), {}) | site["partitions"].get(partition.lower(), {})
