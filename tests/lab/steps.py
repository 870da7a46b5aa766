"""Steps that several lab tests take."""

import json
import time
from itertools import pairwise

from mulligan.drill.lab import wait_for

NO_REQUEUE = {"slurm": "--no-requeue", "condor": "periodic_remove = JobStatus == 1 && NumJobStarts > 0"}


def start(cluster, *options, **more):
    """A running job, once its guard has had time to ask about it, and its worker."""
    job = cluster.submit(*options, **more)
    worker = cluster.hosts[job.wait_for_run(1).host]
    time.sleep(1.5)
    return job, worker


def finish(cluster, job):
    job.finish()
    wait_for(lambda: cluster.job_state(job) == "completed", f"job {job.id} to complete", every_s=0.3)


def wait_for_event(cluster, kind, host="head", count=1, timeout_s=60):
    def found():
        return [event for event in cluster.events() if (event.kind, event.host) == (kind, host)][count - 1 :]

    return wait_for(found, f"{kind} on {host}", timeout_s)[0]


def kinds_of_events(cluster):
    return {event.kind for event in cluster.events()}


def wait_until_in_service(cluster, worker):
    wait_for(lambda: worker.name in cluster.workers_in_service(), f"{worker.name} to be in service", every_s=0.3)


def worker_status(cluster, worker):
    workers = json.loads(cluster.head.run("mulligan", "status", "--json"))["workers"]
    return next(entry for entry in workers if entry["name"].partition(".")[0] == worker.name)


def service(host, word):
    """The process of `serve` whose command has this word: guard, watcher, serve, or etcd's path."""
    found = wait_for(lambda: [p for p in host.processes("mulligan") if word in p.cmdline()], f"{word} on {host.name}")
    return found[0]


def stop_serving(host):
    service(host, "serve").terminate()
    wait_for(lambda: not host.processes("mulligan"), f"mulligan to stop on {host.name}")


def hang_once(host, command, word):
    """The first call of this command that has this word in its arguments hangs."""
    real = host.run("sh", "-c", f"command -v {command}").strip()
    trap = f'#!/bin/sh\ncase "$*" in *{word}*) rm "$0"; exec sleep 60;; esac\nexec {real} "$@"\n'
    host.write(f"/usr/local/bin/{command}", trap, mode="755")


def block(host, *rules):
    """Drops the packets that match these nftables rules, in and out. With none, lets everything through."""
    drops = "".join(f"{rule} drop; " for rule in rules)
    chains = "".join(f"chain {way} {{ type filter hook {way} priority 0; {drops}}}\n" for way in ("input", "output"))
    host.run("nft", "-f", "-", input=f"flush ruleset\ntable ip test {{\n{chains}}}\n")


def assert_unharmed(cluster, job, longest_pause_s=3):
    before = time.time()
    wait_for(lambda: job.runs()[-1][-1].time > before, f"job {job.id} to write", timeout_s=5)
    assert len(job.runs()) == 1
    assert job.longest_pause_s() <= longest_pause_s
    assert cluster.job_state(job) == "running"


def assert_one_after_the_other(job):
    runs = job.runs()
    assert len(runs) > 1
    for old, new in pairwise(runs):
        assert max(beat.time for beat in old) < new[0].time
        assert "handler" not in {beat.what for beat in old}
