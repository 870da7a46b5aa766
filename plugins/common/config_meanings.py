"""What each key of mulligan.yaml means. scripts/reference joins this with the types and defaults in config.py."""

from .alert_settings import KINDS

SECTIONS = {
    "jobs": "Defaults and limits for [error policies](error-policies.md).",
    "failover": "See [Failover](failover.md).",
    "hosts": "See [Host self-disable](self-disable.md).",
    "alerts": "See [Alerts](alerts.md).",
    "slurm": "",
    "condor": "",
    "deadline": "See [Deadline](deadline.md#settings), also for what the other sections mean there.",
}
_FOR_JOBS = "For jobs that do not set this [attribute](attributes.md)"
_SCOPED = "Any of the keys from `runner` to `snapshot_files`, for"
_LEASE = "[Lease tuning](lease-tuning.md), from `1m` to `18h`. Unset leaves your timers"
_STATE = "Where a {} Worker keeps its count. It expands `~` and variables"

MEANINGS = {
    "scheduler": "Which scheduler the cluster runs",
    "controller": "The host of slurmctld or the schedd, which runs the watcher. On Deadline, it sends the alerts",
    "other_controllers": "[Backup controllers, or more access points](failover.md#several-controllers)",
    "mode": "With `observe`, mulligan records what it would have done, for `mulligan report`, and does not do it",
    "jobs.runner": "With `false`, jobs get no [runner](runner.md) and no policy",
    "jobs.attempts_cap": "The largest `max_attempts`",
    "jobs.allowed_policies": "The policies that a job may ask for. `reclaim` is always allowed",
    "jobs.error_policy": _FOR_JOBS,
    "jobs.max_attempts": _FOR_JOBS,
    "jobs.after_last_attempt": _FOR_JOBS,
    "jobs.no_retry_on": _FOR_JOBS,
    "jobs.snapshot_files": _FOR_JOBS,
    "jobs.partitions.NAME": f"{_SCOPED} a Slurm partition. A partition's value beats a group's",
    "jobs.groups.NAME": f"{_SCOPED} a Slurm account or an HTCondor accounting group",
    "jobs.scratch_dir": (
        "A local disk. Its `mulligan` folder holds Slurm jobs' scratch, and HTCondor scratch that could not be saved"
    ),
    "jobs.retain_dir": "Shared storage for retained files, with mode 1777",
    "jobs.retain_for": "How long a job's retained files are kept",
    "jobs.retain_size": "The most that one job may retain",
    "jobs.history_for": "How long `explain` remembers an attempt",
    "jobs.history_size": "About the most disk that those attempts take. The users with the most lose their oldest",
    "failover.lease_hosts": "Three or five hosts that run etcd. With none there is no failover",
    "failover.etcd.endpoints": "The members of [your own etcd](#your-own-etcd), in place of `lease_hosts`",
    "failover.etcd.ca_file": "The authority that signed their certificates",
    "failover.etcd.cert_file": "mulligan's client certificate for them",
    "failover.etcd.key_file": "Its key, which only root may read",
    "failover.min_wait": "The shortest that a job waits for its silent worker; at least `2s`",
    "failover.max_wait": "The longest wait. No wait passes 60% of the scheduler's own timer",
    "failover.wait_fraction": "The share of its run time that a job waits, from 0 to 1",
    "failover.max_renewals": "Each second, by all workers. Unset, it [follows the cores](failover.md#large-clusters)",
    "failover.flap_wait": "How long a host that is lost again stays out at first",
    "failover.max_flap_wait": "How long it stays out at most",
    "failover.max_lost_hosts": "A job is held once this many different hosts were lost under it",
    "failover.stuck_after": "When a Slurm Epilog counts as hung. Raise it if yours can take longer",
    "failover.power_command": "Prints the power state of `{host}`, as [proof of death](failover.md#proof-of-death)",
    "failover.watchdog": "A device, such as `/dev/watchdog`, that resets a worker whose guard has hung",
    "failover.ports.etcd_client": "On the lease hosts, for every host",
    "failover.ports.etcd_peer": "On the lease hosts, for each other",
    "failover.ports.watcher": "On the controllers, for every host",
    "hosts.rule": "`plain` disables a host for any streak of failures, with no evidence. `off` turns self-disable off",
    "hosts.max_consecutive_failures": "The length of a streak, from 1 to 25",
    "hosts.max_disabled": (
        "A share of the workers, or a number. One is always allowed. Suspects fit in what is left. Past it, the host "
        "stays in service, its failed jobs run again elsewhere, and the admins get an alert"
    ),
    "hosts.second_opinions": "Whether a job that fails at once may be tried on another host",
    "hosts.mounts": "Mount points that the [probes](self-disable.md#probes) check",
    "hosts.health_command": "A probe of your own, which fails by exiting non-zero. It runs as root, with no shell",
    "hosts.probe_timeout": "For each probe",
    "hosts.probation": (
        "After this long, a disabled host that passes its probes takes jobs again. Until one succeeds, a streak of "
        "one is enough, and each further rest is twice as long"
    ),
    "alerts.email.to": "The admins' addresses, 20 at most. Leave it out to mail only owners",
    "alerts.email.server": "`HOST:PORT` of the site's relay",
    "alerts.email.from": "The sender's address",
    "alerts.email.tls": (
        "`auto` is `implicit` on port 465, `none` on loopback with no login or `ca_file`, and otherwise `starttls`"
    ),
    "alerts.email.ca_file": (
        "The authority that signed the server's certificate. The certificate and its name are always verified"
    ),
    "alerts.email.user": "For a login, which is refused with `tls: none`",
    "alerts.email.password_file": "A [file](alerts.md#secrets) with that user's password",
    "alerts.email.owner_domain": "The mail domain of the cluster's users. Unset, owners get no mail",
    "alerts.slack.webhook_file": (
        "A [file](alerts.md#secrets) with the address of an incoming webhook: `https://`, or `http://` on loopback"
    ),
    "alerts.slack.proxy": "`http://HOST:PORT`, if the controller reaches Slack through a proxy",
    "alerts.cluster": "Begins each subject",
    "alerts.mute": f"The kinds that admins do not get, of {', '.join(f'`{k}`' for k in KINDS)}. Owners get theirs",
    "alerts.job_digest": "The gap between the admins' digests of jobs",
    "alerts.unwell_after": "How long a trouble lasts before it is an alert",
    "slurm.lease": _LEASE,
    "slurm.task_prolog": (
        "Gives `srun` and `salloc` jobs the two variables too. "
        "[A node that lacks its file fails every task](install.md#slurmconf-across-hosts)"
    ),
    "condor.lease": _LEASE,
    "deadline.shared_dir": "The folder that every Worker shares, as this host sees it",
    "deadline.worker_group": "The group of the Workers' and Pulse's accounts, which alone may then write there",
    "deadline.state_dirs.linux": _STATE.format("Linux"),
    "deadline.state_dirs.macos": _STATE.format("macOS"),
    "deadline.state_dirs.windows": _STATE.format("Windows"),
}

WORKED_OUT = {
    "jobs.allowed_policies": "all",
    "jobs.scratch_dir": "Slurm: `/var/tmp`; HTCondor: `/var/spool`",
    "alerts.email.from": "`mulligan@` this host",
    "alerts.email.ca_file": "the system's",
    "alerts.cluster": "the controller's name",
    "deadline.shared_dir": "`custom/mulligan` in the repository",
    "deadline.worker_group": "every account may",
}
"""The defaults that are no fixed value."""
