"""What each error policy does with a job's own failure."""

import time

import pytest

from mulligan.drill.lab import wait_for
from tests.lab.steps import stop_serving
from tests.lab.users import FAIL_ONCE, TRANSFER, Task, boot_for_policies, leftover_scratch, saved_files

MAKE_FILES = """
cd "$MULLIGAN_SCRATCH"
if [ "$MULLIGAN_ATTEMPT" = 1 ]; then
    mkdir -p a/b 'sp ace' empty locked; echo data >a/b/c; echo secret >locked/x; echo é >'sp ace/-é'
    ln -s a/b/c link; ln -s /nowhere dangling; ln a/b/c hard; mkfifo pipe
    chmod 751 a/b/c; chmod 2750 a; chmod 0 locked/x locked
fi
{ find . -printf '%p %y %m %n %l\\n' 2>&1 | sort; cat link; } >"$0.$MULLIGAN_ATTEMPT"
"""


def test_reclaim_and_restart(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler)
    plain = Task(cluster, 'touch "$MULLIGAN_SCRATCH/x"; echo only this; exit 7')
    crash = Task(cluster, "kill -SEGV $$", "error_policy=ReclaimAll")
    leave = (
        'cd "$MULLIGAN_SCRATCH"; mkdir -p d; touch kept$MULLIGAN_ATTEMPT a.lock d/b.lock; ls d >>/shared/locks; exit 3'
    )
    bounded = Task(
        cluster, "ls $MULLIGAN_SCRATCH/d >>/shared/seen; " + leave, "error_policy=restart snapshot_files=*.lock"
    )
    final = Task(cluster, "exit $((63 + MULLIGAN_ATTEMPT))", "error_policy=restart max_attempts=9 no_retry_on=2,65-70")
    hide = "(setsid env -i sleep 777 &); nohup bash -c 'trap \"\" TERM; exec sleep 777' & sleep 0.5; exit 1"
    orphans = Task(cluster, f"if {FAIL_ONCE}; then ! pgrep -f '^sleep 777'; else {hide}; fi", "error_policy=restart")

    cluster.head.write("/shared/typed", "line\n")
    typed = "--input=/shared/typed" if scheduler == "slurm" else "input = /shared/typed"
    reader = Task(cluster, f"read line && {FAIL_ONCE}", "error_policy=restart", typed)

    assert (reader.result(), reader.attempts) == (0, [1, 2])
    assert (plain.result(), plain.attempts, plain.output) == (7, [1], "only this\n")
    assert (crash.result(), crash.attempts) == (-11, [1])
    assert bounded.result() == 3
    host = bounded.hosts[0]
    assert bounded.runs == [["1", host], ["2", host, "d", "kept1"], ["3", host, "d", "kept1", "kept2"]]
    assert (cluster.lab.shared / "seen").read_text() == ""
    assert (final.result(), final.attempts) == (65, [1, 2])
    assert (orphans.result(), orphans.attempts) == (0, [1, 2])

    story = bounded.explain()
    assert story["state"] == "finished"
    told = [(a["attempt"], a["host"], a["exit_code"], a["blame"], a["then"]) for a in story["attempts"]]
    assert told == [(1, host, 3, "job", "restart"), (2, host, 3, "job", "restart"), (3, host, 3, "job", "end")]
    first, second, third = story["attempts"]
    assert second["began"] - first["ended"] >= 1
    assert third["began"] - second["ended"] >= 2
    assert "max_attempts is 3" in cluster.head.run("mulligan", "explain", bounded.id, user="user1")
    wait_for(lambda: not leftover_scratch(cluster), "the scratch to go")


def test_requeue_moves_the_job_and_keeps_its_output(boot, scheduler):
    """Field case 5."""
    cluster = boot_for_policies(boot, scheduler)
    body = 'touch "$MULLIGAN_SCRATCH/x"; echo "out $MULLIGAN_ATTEMPT"; echo "err $MULLIGAN_ATTEMPT" >&2; '
    # On HTCondor, the last lacks its output file when it fails, which is a hold on stock.
    ways = {
        "slurm": [[], ["--open-mode=append"], ["--nodes=2"], ["--comment=two\n\nparagraphs"]],
        "condor": [[], [TRANSFER], [TRANSFER, "transfer_output_files = result"]],
    }
    tasks = [
        Task(cluster, f"{body}{FAIL_ONCE} && touch result", "error_policy=requeue", *way, old_output="stale")
        for way in ways[scheduler]
    ]
    endless = Task(cluster, "exit 9", "error_policy=requeue max_attempts=4")
    for task, way in zip(tasks, ways[scheduler], strict=True):
        assert task.result() == 0
        assert [run[:1] + run[2:] for run in task.runs] == [["1"], ["2"]]
        assert way == ["--nodes=2"] or task.hosts[0] != task.hosts[1]
        for stream in ("out", "err"):
            lines = [line for line in task.output.splitlines() if line[:3] == stream]
            assert lines == [f"{stream} 1", f"{stream} 2"]
        assert ("stale" in task.output) == (way == ["--open-mode=append"])
    assert (endless.result(), endless.attempts) == (9, [1, 2, 3, 4])
    assert all(one != other for one, other in zip(endless.hosts, endless.hosts[1:], strict=False))


@pytest.mark.thorough_for("condor")
def test_requeue_does_not_starve_where_no_other_host_fits(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler)
    if scheduler == "slurm":
        cluster.head.run("scontrol", "update", "nodename=n1", "availablefeatures=gpu", "activefeatures=gpu")
    ways = {
        "slurm": ["--nodelist=n1", "--exclude=n2", "--constraint=gpu"],
        "condor": ['requirements = Machine == "n1.drill"'],
    }
    tasks = [Task(cluster, FAIL_ONCE, "error_policy=requeue", way) for way in ways[scheduler]]
    for task in tasks:
        assert (task.result(), task.hosts) == (0, ["n1", "n1"])


@pytest.mark.parametrize(
    ("kind", "jobs", "options"),
    [
        ("slurm", "", []),
        ("slurm-cgroups", "retain_dir: /shared/retained", []),
        ("condor", "", [TRANSFER]),
        ("condor", "retain_dir: /shared/retained", [TRANSFER]),
        ("condor", "", []),
    ],
    ids=["slurm-workdir", "slurm-retain_dir", "condor-spool", "condor-retain_dir", "condor-workdir"],
)
@pytest.mark.thorough_for("condor-workdir", "condor-retain_dir", "slurm-retain_dir")
def test_a_retained_job_resumes_with_its_files_when_its_host_is_off(boot, kind, jobs, options):
    cluster = boot_for_policies(boot, kind, jobs)
    cluster.head.run("mkdir", "-m", "1777", "/shared/retained")
    body = MAKE_FILES.replace('"$0.', '"/shared/listing.') + f'echo "run $MULLIGAN_ATTEMPT"; {FAIL_ONCE}'
    task = Task(cluster, body, "error_policy=retainVolumes", *options)
    story = task.wait_until_retained()
    assert "mulligan resume" in story["next"]
    assert "mulligan resume" in task.output
    (saved,) = saved_files(cluster)
    assert ("retained" in saved.parts) == bool(jobs)
    wait_for(lambda: not leftover_scratch(cluster), "the host to be free")
    for command in (["explain"], ["resume"], ["set", "max_attempts=2"]):
        done = cluster.head.attempt("mulligan", command[0], task.id, *command[1:], user="user2")
        assert (done.returncode, done.stdout, "not yours" in done.stderr) == (1, "", True)
    assert cluster.head.attempt(
        "sh", "-c", "ls /shared/mulligan-*/ || ls /shared/*/mulligan-*/", user="user2"
    ).returncode

    first = cluster.hosts[task.hosts[0]]
    if cluster.scheduler == "slurm":
        cluster.head.run("scontrol", "update", f"nodename={first.name}", "state=down", "reason=off")
    else:
        first.run("condor_off", "-fast", "-daemon", "startd")
        wait_for(lambda: first.name not in cluster.workers_in_service(), "the startd to stop")
    first.power_off()
    assert task.mulligan("resume") == {"jobs": [task.id], "notes": []}
    assert (task.result(), task.attempts) == (0, [1, 2])
    assert task.hosts[1] != first.name
    before, after = (cluster.lab.shared.joinpath(f"listing.{number}").read_text() for number in (1, 2))
    assert "./a/b/c f 751 2" in before
    assert after == before
    assert [line for line in task.output.splitlines() if line[:3] == "run"] == ["run 1", "run 2"]
    wait_for(lambda: not saved_files(cluster), "the files to go")
    assert "no job" in cluster.head.attempt("mulligan", "explain", task.id, user="user2").stderr.replace(
        "not yours", "no job"
    )

    cancelled = Task(cluster, 'touch "$MULLIGAN_SCRATCH/x"; exit 1', "error_policy=retain", *options)
    cancelled.wait_until_retained()
    assert saved_files(cluster)
    cancelled.cancel()
    wait_for(lambda: not saved_files(cluster), "cancelling to free the files")


def test_with_retain_after_the_last_attempt_a_job_leaves_only_by_success(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler)
    body = 'touch "$MULLIGAN_SCRATCH/$MULLIGAN_ATTEMPT"; [ "$MULLIGAN_ATTEMPT" = 4 ]'
    task = Task(cluster, body, "error_policy=requeue max_attempts=2 after_last_attempt=retain")
    for runs in (2, 3):
        task.wait_until_retained(runs)
        task.mulligan("resume")
    assert task.result() == 0
    assert [run[2:] for run in task.runs] == [[], [], ["2"], ["2", "3"]]


@pytest.mark.thorough_for("condor")
def test_retained_files_have_limits_and_their_owner_is_warned(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler, "retain_size: 1M, retain_for: 45s")
    options = [TRANSFER] * (scheduler == "condor")
    fill = 'head -c {}k /dev/urandom >"$MULLIGAN_SCRATCH/data"; '
    aging = Task(cluster, fill.format(10) + FAIL_ONCE, "error_policy=retain", *options)
    large = Task(cluster, fill.format(2000) + "pause; exit 1", "error_policy=retain", *options)
    aging.wait_until_retained()

    def told():
        return aging.output + aging.explain()["detail"]

    wait_for(lambda: "will be deleted at" in told(), "the warning", 90, every_s=1)
    assert saved_files(cluster)
    wait_for(lambda: not saved_files(cluster), "the files to age out", 90)
    assert "deleted for their age" in aging.mulligan("resume")["notes"][0]
    assert (aging.result(), aging.runs[1][2:]) == (0, [])

    time.sleep(max(0, large.explain()["attempts"][0]["began"] + 63 - time.time()))
    large.go()
    (files,) = wait_for(lambda: large.wait_until_retained()["files"], "the report")
    assert "Past 1 MiB, it cannot be saved" in large.output
    assert f"over the site's limit of 1 MiB. They stay in {files['path']} on this host" in large.output
    host = cluster.hosts[files["host"]]
    assert host.run("stat", "-c", "%s", f"{files['path']}/data", user="user1") == "2048000\n"
    assert host.attempt("ls", files["path"], user="user2").returncode
    large.cancel()
    wait_for(lambda: host.attempt("ls", files["path"]).returncode, "cancelling to free the original", 120, every_s=1)


def test_set_reaches_running_and_queued_jobs_and_whole_arrays(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler, "attempts_cap: 5")
    head, slurm = cluster.head, scheduler == "slurm"
    keep = 'touch "$MULLIGAN_SCRATCH/x"; pause; ' + FAIL_ONCE
    retained = Task(cluster, keep, "", "--comment=my own words" if slurm else TRANSFER)
    stopped = Task(cluster, "pause; exit 5", "error_policy=restart")
    queued = Task(cluster, FAIL_ONCE, "", *(["--array=1-3", "--hold"] if slurm else ["hold = true", "queue 2"]))
    family = queued.id.partition(".")[0]
    for task in (retained, stopped):
        task.wait_for_run()
    assert retained.mulligan("set", "Error-Policy", "=", "RETAIN")["set"] == {"error_policy": "retain"}
    stopped.mulligan("set", "max_attempts=1")
    assert len(queued.mulligan("set", "error_policy=restart", id=family)["jobs"]) == 3
    for words, problem in (
        ("error_policy=retry", "reclaim, retain, restart or requeue"),
        ("max_atempts=2", "The names are error_policy"),
        ("max_attempts=6", "5 at most"),
    ):
        assert problem in head.attempt("mulligan", "set", stopped.id, words, user="user1").stderr
    assert "not by mulligan" in head.attempt("mulligan", "resume", family, user="user1").stderr
    head.run(*(["scontrol", "release"] if slurm else ["condor_release"]), family, user="user1")
    for task in (retained, stopped):
        task.go()

    assert (stopped.result(), stopped.attempts) == (5, [1])
    retained.wait_until_retained()
    retained.mulligan("resume")
    assert (retained.result(), retained.runs[1][2:]) == (0, ["x"])
    assert not slurm or head.run("squeue", "-h", "-t", "all", "-j", retained.id, "-o", "%k").startswith("my own words ")
    queued.wait_for_run(6)

    def codes():
        return [[a["exit_code"] for a in job["attempts"]] for job in queued.mulligan("explain", id=family)["jobs"]]

    wait_for(lambda: codes() == [[1, 0]] * 3, "each task's story", every_s=0.5)


@pytest.mark.thorough_for("condor")
def test_a_time_limit_is_a_failure_only_under_the_owners_policy(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler, "error_policy: restart")
    limit = ["--time=1"] if scheduler == "slurm" else ["allowed_job_duration = 30", TRANSFER]
    body = f"""trap 'touch "$MULLIGAN_SCRATCH/checkpoint"; exit 0' TERM; {FAIL_ONCE} || {{ sleep 600 & wait; }}"""
    asked, held = (Task(cluster, body, f"error_policy={policy}", *limit) for policy in ("restart", "retain"))
    by_default = Task(cluster, body, "", *limit)
    if scheduler == "slurm":
        array = Task(cluster, body, "error_policy=requeue", "--array=1-2", *limit)
        after = Task(cluster, "true", "", f"--dependency=afterok:{array.id}")
        shortened = Task(cluster, body, "error_policy=restart", "--time=100")
        warned = Task(
            cluster, f"trap : TERM; {FAIL_ONCE} || pause", "error_policy=requeue", "--signal=B:TERM@50", *limit
        )
        shortened.wait_for_run()
        cluster.head.run("scontrol", "update", f"jobid={shortened.id}", "timelimit=1")
        assert after.result(150) == 0
        assert (shortened.result(), shortened.runs[1][2:]) == (0, ["checkpoint"])
        assert by_default.result() == "TIMEOUT"
        assert (warned.result(), warned.attempts) == (0, [1, 2])
    else:
        wait_for(lambda: by_default.explain()["state"] == "held", "HTCondor's own hold", 120, every_s=2)
    assert (asked.result(), asked.attempts, asked.runs[1][2:]) == (0, [1, 2], ["checkpoint"])
    assert "time limit" in asked.explain()["attempts"][0]["why"]
    held.wait_until_retained()
    held.mulligan("resume")
    assert (held.result(), held.runs[1][2:]) == (0, ["checkpoint"])
    assert by_default.attempts == [1]


def test_only_the_jobs_own_failures_spend_attempts(boot, scheduler):
    """With field case 4: a job with no policy is never held for its host's fault."""
    settings = {"lease_hosts": ("head", "login1", "login2"), "workers": 2}
    cluster = boot_for_policies(boot, scheduler, **settings)
    slurm = scheduler == "slurm"
    task = Task(cluster, 'echo "on $HOSTNAME"; pause; exit 4', "error_policy=requeue max_attempts=1 lost_after=8s")
    task.wait_for_run()
    cluster.head.run(*(["scontrol", "requeue"] if slurm else ["condor_vacate_job"]), task.id)
    wait_for(lambda: task.explain()["state"] != "running" or task.runs[1:], "the eviction", every_s=0.5)
    time.sleep(2)
    cluster.head.attempt(
        *(["scontrol", "update", f"jobid={task.id}", "starttime=now"] if slurm else ["condor_reschedule"])
    )
    host = task.wait_for_run(2)[1]
    other = next(worker.name for worker in cluster.workers if worker.name != host)
    away = [f"--exclude={other}"] if slurm else [f'requirements = Machine == "{host}.drill" || NumShadowStarts > 0']
    plain = Task(cluster, "pause", "", *away)
    plain.wait_for_run()
    time.sleep(2)
    fault = cluster.hosts[host].power_off()
    task.wait_for_run(3)
    assert time.time() - fault >= 8
    task.go()
    assert (task.result(), task.attempts) == (4, [1, 1, 1])
    assert [line[3:] for line in task.output.splitlines() if line[:3] == "on "] == task.hosts
    assert [attempt["blame"] for attempt in task.explain()["attempts"]] == ["scheduler", "host", "job"]
    assert plain.explain()["state"] in ("queued", "running")


def test_whoever_else_owns_a_jobs_retries_beats_the_sites_default(boot, scheduler):
    """Field case 2."""
    cluster = boot_for_policies(boot, scheduler, "error_policy: restart, max_attempts: 2")
    owners = {
        "slurm": {"--no-requeue": 1},
        "condor": {"max_retries = 2": 3, "on_exit_remove = ExitCode > 0": 1, "on_exit_hold = ExitCode == 99": 1},
    }
    tasks = {Task(cluster, "exit 1", "", option): runs for option, runs in owners[scheduler].items()}
    by_default = Task(cluster, "exit 1")
    asked = Task(cluster, FAIL_ONCE, "error_policy=restart", next(iter(owners[scheduler])))
    for task, runs in tasks.items():
        assert (task.result(), task.attempts) == (1, [1] * runs)
        assert "owns its retries" in task.output
        assert "owns its retries" in task.explain()["attempts"][0]["why"]
        assert scheduler != "slurm" or "Requeue=0" in cluster.head.run("scontrol", "show", "job", task.id)
    assert (by_default.result(), by_default.attempts) == (1, [1, 2])
    assert (asked.result(), asked.attempts) == (0, [1, 2])


@pytest.mark.thorough_for("condor")
def test_a_cancelled_job_stays_cancelled(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler)
    bodies = ("pause", "trap 'exit 1' TERM; pause", "exit 1")
    tasks = [Task(cluster, body, f"error_policy={policy}") for body in bodies[:2] for policy in ("requeue", "retain")]
    backing_off = Task(cluster, bodies[2], "error_policy=restart max_attempts=50")
    backing_off.wait_for_run(4)
    for task in (backing_off, *tasks):
        task.wait_for_run()
        task.cancel()
    assert [task.result() for task in (backing_off, *tasks)] == ["CANCELLED"] * 5
    time.sleep(9)
    assert [len(task.runs) for task in (backing_off, *tasks)] == [4, 1, 1, 1, 1]
    assert not saved_files(cluster)


@pytest.mark.thorough_for("condor")
def test_policies_work_with_every_mulligan_daemon_stopped(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler)
    stop_serving(cluster.head)
    task = Task(cluster, f'touch "$MULLIGAN_SCRATCH/x"; {FAIL_ONCE}', "error_policy=retain")
    task.wait_until_retained()
    assert "does not run on this host" in task.mulligan("explain")["unknown"][0]
    for worker in cluster.workers:
        stop_serving(worker)
    task.mulligan("resume")
    assert (task.result(60), task.runs[1][2:]) == (0, ["x"])
    # The first attempt's reports have waited on its host.
    for host in cluster.hosts.values():
        cluster.serve(host)

    def told():
        return cluster.head.attempt("mulligan", "explain", task.id, user="user1").stdout

    wait_for(lambda: "error_policy is retain" in told(), "the history", every_s=1)
