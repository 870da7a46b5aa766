"""Old copies are found and ended, and what Slurm does about them is put right, with and without etcd."""

import time

import pytest

from mulligan.drill.cluster import LEASE_HOSTS
from mulligan.drill.lab import wait_for
from mulligan.drill.scenarios import ticket_1985
from tests.lab.steps import (
    assert_unharmed,
    finish,
    kinds_of_events,
    start,
    stop_serving,
    wait_for_event,
    wait_until_in_service,
)
from tests.lab.users import Task, boot_for_policies


@pytest.mark.parametrize("setup", ["stock", "etcd", "no etcd", "no guard"])
@pytest.mark.thorough_for("stock", "no etcd")
def test_ticket_1985(boot, setup):
    quick = "SlurmdTimeout=90\nSchedulerParameters=sched_interval=2"  # for the ping, and the pass after it
    lease_hosts = LEASE_HOSTS if setup == "etcd" else ()
    cluster = boot_for_policies(boot, "slurm", extra=quick, install=setup != "stock", lease_hosts=lease_hosts)
    job, worker = start(cluster)
    if setup == "no guard":
        stop_serving(worker)
    time.sleep(6)
    outcome = ticket_1985(cluster, job, 150, lambda *line: None)
    assert outcome.good == (setup != "stock"), outcome.text
    assert setup != "no guard" or "met an old copy" in wait_for_event(cluster, "duplicate").text
    assert ("launch failed requeued held" in outcome.text) == (setup == "stock")


@pytest.mark.thorough_for("condor")
def test_without_etcd_an_old_copy_ends_as_its_host_reconnects(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler)
    job, worker = start(cluster)
    stays = (
        ["--nodelist=" + worker.name] if scheduler == "slurm" else [f'requirements = Machine == "{worker.name}.drill"']
    )
    neighbour = None if scheduler == "slurm" else start(cluster, *stays)[0]
    time.sleep(6)
    worker.cut_cable()
    if scheduler == "slurm":
        force = f"scontrol update nodename={worker.name} state=down reason=x"
        force += f"; scontrol update jobid={job.id} starttime=now"
    else:
        force = f"""condor_qedit {job.id} Requirements 'Machine != "{worker.name}.drill"'"""
        force += f"; pkill -9 -f '^condor_shadow.* {job.id} '; sleep 1; condor_reschedule"
    cluster.head.run("sh", "-c", force)
    job.wait_for_run(2)
    time.sleep(50 if scheduler == "condor" else 35)  # until the scheduler's own kill is lost
    healed = time.time()
    worker.heal_cable()
    told = wait_for_event(cluster, "duplicate").text
    old, new = job.runs()
    assert f"still on {worker.name}" in told
    assert f"with the job on {new[0].host}" in told
    assert float(told.rpartition("both ran for ")[2].split()[0]) == pytest.approx(old[-1].time - new[0].time, abs=4)
    time.sleep(2)
    assert job.runs()[0][-1].time < healed + 5
    assert "handler" not in {beat.what for beat in old}
    assert told.partition(": ")[2] in cluster.head.run("mulligan", "explain", job.id, user="user1")
    if neighbour:
        assert_unharmed(cluster, neighbour)
    finish(cluster, job)


@pytest.mark.thorough_for("condor")
def test_a_job_that_the_scheduler_is_ending_keeps_its_grace_time(boot, scheduler):
    """Never on a guess: its next start is not there yet."""
    cluster = boot_for_policies(boot, scheduler, lease_hosts=LEASE_HOSTS)
    task = Task(cluster, "trap 'sleep 12; echo saved >>/shared/grace; exit 1' TERM; pause")
    task.wait_for_run()
    cluster.head.run(*(["scontrol", "requeue"] if scheduler == "slurm" else ["condor_vacate_job"]), task.id)
    wait_for((cluster.lab.shared / "grace").exists, "its handler to finish")
    assert not {"duplicate", "frozen", "killed"} & kinds_of_events(cluster)


def test_a_hung_epilog_is_ended_and_its_neighbour_runs_on(boot):
    """With field case 13: the same user's other job, and its scratch, are untouched."""
    cluster = boot("slurm", install=False, workers=1, extra="Epilog=/shared/epilog", lease_hosts=())
    cluster.head.write("/shared/epilog", "#!/bin/sh\n[ $SLURM_JOB_ID = 2 ] && sleep 999\nexit 0\n", mode="755")
    cluster.install("failover:\n  stuck_after: 6s")
    neighbour, worker = start(cluster, prelude='touch "$MULLIGAN_SCRATCH/mine"')
    stuck = Task(cluster, "true")
    wait_for(lambda: cluster.job_state(stuck) == "completing", "the Epilog to hang")
    assert stuck.result() == 0
    wait_until_in_service(cluster, worker)
    assert_unharmed(cluster, neighbour)
    assert list(worker.disk.glob("var/tmp/mulligan/1/scratch/mine"))
    assert Task(cluster, "true").result() == 0


def test_a_job_that_was_ending_on_a_lost_node_does_not_stay_completing(boot):
    cluster = boot("slurm", workers=2)
    task = Task(cluster, "trap '' TERM; pause", "", "--no-requeue")
    host = cluster.hosts[task.wait_for_run()[1]]
    time.sleep(1.5)
    task.cancel()
    host.power_off()
    assert task.result(timeout_s=30) == "CANCELLED"


@pytest.mark.parametrize("shape", ["two nodes", "heterogeneous"])
@pytest.mark.parametrize("lost", ["the batch host", "the other"])
@pytest.mark.thorough_for("the batch host-heterogeneous", "the other-two nodes")
def test_a_wide_job_moves_whole_and_once(boot, shape, lost):
    cluster = boot("slurm", extra="SchedulerParameters=bf_interval=2")  # only backfill starts a heterogeneous job
    options = ["--nodes=2"] if shape == "two nodes" else ["--nodes=1", "--exclusive", ":", "--nodes=1", "--exclusive"]
    ranks = "export -f note beat; srun {} bash -c 'exec 9<> <(:); HOSTNAME=$SLURMD_NODENAME; beat rank' &"
    job = cluster.submit(*options, prelude=ranks.format("--overlap" if shape == "two nodes" else "--het-group=1"))
    wait_for(lambda: job.runs() and len({beat.host for beat in job.runs()[0]}) == 2, "the ranks")
    time.sleep(1.5)
    batch_host = next(beat.host for beat in job.runs()[0] if beat.what == "main")
    (other,) = {beat.host for beat in job.runs()[0]} - {batch_host}
    cluster.hosts[batch_host if lost == "the batch host" else other].cut_cable()
    job.wait_for_run(2)
    time.sleep(3)
    old, new = job.runs()
    assert max(beat.time for beat in old) < new[0].time
    job.finish()
    wait_for(lambda: set(cluster.job_state(job).split()) == {"completed"}, "it to complete", every_s=0.5)
    assert len(job.runs()) == 2


def test_a_wide_job_that_fails_over_an_unreachable_node_runs_again(boot):
    cluster = boot("slurm", workers=2, settings="failover:\n  min_wait: 1m")
    task = Task(cluster, '[ -n "$SLURM_RESTART_COUNT" ] || { pause; exit 1; }', "", "--nodes=2")
    batch_host = task.wait_for_run()[1]
    other = next(worker for worker in cluster.workers if worker.name != batch_host)
    other.cut_cable()
    time.sleep(1)
    task.go()
    time.sleep(4)
    other.heal_cable()
    assert (task.result(), task.attempts) == (0, [1, 1])
    assert task.explain()["attempts"][0]["blame"] == "host"


def test_a_job_that_an_old_copys_exit_completed_goes_back_in(boot):
    """The ticket's own ending. Today's slurmd refuses the second launch, unless it has lost track of the first."""
    cluster = boot_for_policies(boot, "slurm", workers=1)
    (worker,) = cluster.workers
    task = Task(cluster, "case $SLURM_RESTART_COUNT in '') pause;; 1) sleep 999;; esac")
    task.wait_for_run()
    (stepd,) = (process for process in worker.processes() if process.name() == "slurmstepd")
    stepd.suspend()
    spool = "/var/lib/slurm/slurmd"
    worker.run("sh", "-c", f"mv {spool}/n1_{task.id}.* {spool}/job0* /root")
    cluster.head.run("scontrol", "requeue", task.id)
    wait_for(lambda: cluster.job_state(task) == "queued", "the requeue")
    time.sleep(2)
    cluster.head.run("scontrol", "update", f"jobid={task.id}", "starttime=now")
    task.wait_for_run(2)
    # The old slurmstepd removes the socket of that name as it leaves, and Slurm's kill goes by the sockets.
    socket = f"{spool}/n1_{task.id}.*"
    worker.run("sh", "-c", f"mount --bind {socket} {socket}; scontrol update partition=main state=down")
    task.go()
    stepd.resume()
    assert "as COMPLETED while it still ran" in wait_for_event(cluster, "rescued").text
    worker.run("sh", "-c", f"umount {socket}; rm {socket}; scontrol update partition=main state=up")
    task.wait_for_run(3)
    assert task.result() == 0
    assert [attempt["blame"] for attempt in task.explain()["attempts"]] == [None, "host", None]


def test_a_job_that_one_nodes_prolog_held_is_released_once(boot):
    cluster = boot_for_policies(boot, "slurm", install=False, workers=3, extra="Prolog=/shared/prolog")
    faulty = '[ "$SLURMD_NODENAME" != n1 ] && [ "$SLURM_JOB_USER" != user2 ]'
    cluster.head.write("/shared/prolog", f"#!/bin/sh\n{faulty}\n", mode="755")
    cluster.install()
    task = Task(cluster, "true")
    assert (task.result(), task.hosts) == (0, ["n2"])
    poison = Task(cluster, "true", user="user2")
    wait_for(lambda: len(cluster.workers_out()) == 2, "the second drain")
    time.sleep(12)
    assert (cluster.workers_out(), poison.runs) == ({"n1": "Prolog error", "n2": "Prolog error"}, [])


def test_a_job_that_its_nodes_shutdown_kills_goes_back_in(boot):
    """The lab's init stops nothing, so a signal is queued in its name."""
    cluster = boot_for_policies(boot, "slurm", workers=1)
    as_init = """
import ctypes, os, platform, sys
call = {"x86_64": 129, "aarch64": 138}[platform.machine()]
ctypes.CDLL(None).syscall(call, int(sys.argv[1]), 15, (ctypes.c_int * 32)(15, 0, -1, 0, 1))
"""
    cluster.head.write("/shared/as_init.py", as_init)
    by_init = Task(cluster, '[ -n "$SLURM_RESTART_COUNT" ] || { python3 /shared/as_init.py $PPID; pause; }')
    by_owner = Task(cluster, "kill $PPID; pause")
    assert (by_init.result(), by_init.attempts, by_owner.result(), by_owner.attempts) == (0, [1, 1], -15, [1])
    assert "n1 was shutting down" in by_init.output
