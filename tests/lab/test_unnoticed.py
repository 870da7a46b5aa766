"""A job cannot tell the runner from stock, and whatever waits for a job sees one final result."""

import difflib
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import pytest
import submitit
import typing_extensions

from mulligan.drill.lab import wait_for
from tests.lab.users import FAIL_ONCE, TRANSFER, Task, boot_for_policies, install_policies, saved_files, wait_for_clerks

SELF = """
import os, signal, sys
print(sys.flags, sys.argv[1:], sys.stdin.read(), os.getcwd()[:8], oct(os.umask(0)), os.getpgrp() == os.getpid())
print(os.getsid(0) == os.getpid(), os.environ.get("SLURM_TASK_PID", str(os.getpid())) == str(os.getpid()))
print(*sorted(open("/proc/self/environ").read().split("\\0")), sep="\\n")
print(open("/proc/self/limits").read())
"""
SHELL = r"""
printf '<%s>' "$@"; echo " $- $LINENO ${0##*/}"
ls /proc/$$/fd; grep SigIgn /proc/$$/status; wait; jobs
module 2>&1
sleep 1000 & (sleep 0.2; kill -USR1 -- -$$) & trap 'echo the group got it' USR1; wait; exit 42
"""
SCRIPTS = {
    "python": f"#!/usr/bin/python3 -sB{SELF}",
    "env": f"#!/usr/bin/env -S python3 -O -s{SELF}",
    "bash": f"#! /bin/bash \t -u {SHELL}",
    "perl": '#!/usr/bin/perl -w\nprint "$^W @ARGV\\n"; open F, "/proc/$$/status"; print grep /^Sig[BI]/, <F>; die\n',
    "awk": "#!/usr/bin/awk -f\nBEGIN { print ARGC, ARGV[1]; exit 3 }\n",
    "crash": "#!/bin/sh\nkill -ABRT $$\n",
    "killed": "#!/bin/sh\nkill -KILL $$\n",
    "again": '#!/bin/bash\n[ "$1" = inner ] && exit 5; bash -c \'"$0" inner\' "$0"; echo $?\n',
    "pkill": "#!/bin/bash\npkill -u $UID -s 0 python; pgrep -c -s 0 -f 'slurm_script|pkill.sh'; sleep .3; echo on\n",
    "nowhere": "#!/no/such/shell\n",
}
VARYING = re.compile(
    r"^(MULLIGAN_(SCRATCH|ATTEMPT)|SLURM_(JOB_?ID|TASK_PID|JOB_\w+_TIME|\w*STEP\w*_PORT|SRUN_COMM_PORT)"
    r"|_CONDOR_(ANCESTOR_\d+|SLOT|WRAPPER_ERROR_FILE))=.*\n"
    r"|(?:(?<=dir_)|(?<=/job))\d+|^(mulligan: cannot run|slurmstepd.*execve).*\n",
    re.MULTILINE,
)
SIGNALS = """#!/bin/bash
for name in USR1 USR2 HUP; do trap "echo $name" $name; done
trap 'echo TERM; sleep 1; echo done; exit 0' TERM
(trap 'echo child USR1' USR1; trap 'echo child USR2' USR2; trap '' HUP; while :; do sleep 0.1; done) 2>/dev/null &
echo ready
while :; do sleep 0.1; done 2>/dev/null
"""


def assert_alike(stock, seen):
    diffs = (difflib.unified_diff(stock[name].split("\n"), seen[name].split("\n"), name, n=0) for name in stock)
    if difference := "\n".join(line for diff in diffs for line in diff):
        pytest.fail(difference)


def observe_slurm(cluster):
    head, seen = cluster.head, {}
    exports = "module() { echo loaded; }; export -f module; export LC_ALL=C SSH_CLIENT=x; unset SHLVL; cd /shared; "

    def shell(command):
        done = head.attempt("bash", "-c", exports + command, user="user1", input="typed")
        return f"{done.returncode}\n" + VARYING.sub("", done.stdout)

    def batch(words):
        submit = f"id=$(env a.b='$x y' sbatch --parsable --wait -o %j.out {words}); echo $?"
        submit += "; while squeue -h -j $id | grep -q .; do sleep 0.2; done"  # it can return during the Epilog
        return shell(f"{submit}; cat $id.out; squeue -h -t all -j $id -O State,exit_code")

    for name, text in SCRIPTS.items():
        head.write(f"/shared/{name}.sh", text, mode="755")
    cases = {name: f"-w n1 {name}.sh 'two words' '' '$(x)'" for name in SCRIPTS}
    cases["no export"] = "-w n1 --export=NONE python.sh"
    cases["wrap"] = "--wrap 'echo $0 | tail -c 13; exit 9'"
    cases["steps"] = "-N2 --wrap 'srun hostname | sort; srun -N1 -w n2 /shared/perl.sh 2>/dev/null; exit $?'"
    with ThreadPoolExecutor(len(cases)) as pool:
        seen.update(zip(cases, pool.map(batch, cases.values()), strict=True))
    seen["srun"] = shell("srun -w n1 /shared/python.sh; srun false")
    seen["salloc"] = shell("salloc -N2 srun --label hostname | sort")

    head.write("/shared/signals.sh", SIGNALS)
    id = head.run(
        "sbatch",
        "--parsable",
        "-D",
        "/shared",
        "-o",
        "signals",
        "--open-mode=truncate",
        "/shared/signals.sh",
        user="user1",
    ).strip()
    head.run("sh", "-c", "until grep -qs ready /shared/signals; do sleep 0.1; done")
    for options in ("-b -s USR1", "-f -s USR2", "-s HUP", "-b -s HUP", ""):
        head.attempt("sh", "-c", f"scancel {options} {id}; sleep 1.5", user="user1")
    lines = head.run("sh", "-c", "sleep 1; cat /shared/signals; rm /shared/signals").splitlines()
    seen["signals"] = "\n".join(sorted(line for line in lines if "slurmstepd" not in line))
    return seen


@pytest.mark.parametrize("kind", ["slurm", "slurm-cgroups"])
@pytest.mark.thorough_for("slurm-cgroups")
def test_a_slurm_job_does_not_notice_the_runner(boot, kind):
    quick = "SchedulerParameters=batch_sched_delay=0,sched_interval=1"
    cluster = boot_for_policies(boot, kind, extra=quick, install=False)
    stock = observe_slurm(cluster)
    assert "loaded" in stock["bash"]
    assert {"USR1", "child USR2", "TERM"} <= set(stock["signals"].splitlines())
    cluster.install("slurm: {task_prolog: true}\nhosts: {second_opinions: false}\nfailover:")
    wait_for_clerks(cluster)
    assert_alike(stock, observe_slurm(cluster))

    show = 'touch "$MULLIGAN_SCRATCH/x" && echo "$MULLIGAN_ATTEMPT"'
    assert cluster.head.run("srun", "-N2", "-D/", "sh", "-c", show, user="user1") == "1\n1\n"
    wide = Task(cluster, f"srun sh -c '{show}'; {FAIL_ONCE}", "error_policy=restart", "--nodes=2")
    assert (wide.result(), re.findall(r"^\d$", wide.output, re.MULTILINE)) == (0, list("1122"))
    steps = f"if {FAIL_ONCE}; then srun --overlap sh -c '! pgrep -x sleep'; else srun sleep 777 & sleep 2; false; fi"
    assert Task(cluster, steps, "error_policy=restart max_attempts=2", "--nodes=2").result() == 0


def observe_condor(cluster):
    head, names = cluster.head, [name for name in SCRIPTS if name != "again"]
    for name in names:
        head.write(f"/shared/{name}.sh", SCRIPTS[name], mode="755")
    head.write("/shared/signals.sh", SIGNALS, mode="755")
    head.write("/shared/typed", "typed")
    head.run("sh", "-c", "rm -rf /shared/run; install -d -o user1 /shared/run")
    common = "initialdir = /shared/run\nlog = log\ninput = /shared/typed\noutput = $(name).$(way).out\n"
    common += """arguments = "'two words' '' $DOLLAR"\nenvironment = "a.b='x y' LD_LIBRARY_PATH=/none"\n"""
    common += "executable = /shared/$(name).sh\nshould_transfer_files = $(way)\n"
    rows = "".join(f"{name} {way}\n" for name in [*names, "signals"] for way in ("yes", "if_needed"))
    id = head.run("condor_submit", "-terse", "-", input=f"{common}queue name, way from (\n{rows})", user="user1")
    id = id.partition(".")[0]

    def left():
        return sorted(head.run("condor_q", id, "-af", "JobStatus").split())

    wait_for(lambda: left() == ["2", "2", "5", "5"], "all but the held and the endless jobs to end", 120, 1)
    wait_for(lambda: "ready" in (cluster.lab.shared / "run/signals.if_needed.out").read_text(), "the traps")
    head.run("condor_rm", id, user="user1")
    wait_for(lambda: not left(), "the jobs to go", every_s=1)
    ends = head.run("condor_history", id, "-af", "Out", "JobStatus", "ExitBySignal ? -ExitSignal : ExitCode")
    files = {path.name: VARYING.sub("", path.read_text()) for path in (cluster.lab.shared / "run").glob("*.out")}
    completed = "\n".join(sorted(line for line in ends.splitlines() if " 4 " in line))
    others = "\n".join(sorted(path.name for path in (cluster.lab.shared / "run").glob("[!n]*")))
    return {name: text for name, text in files.items() if "nowhere" not in name} | {"ends": completed, "files": others}


def test_an_htcondor_job_does_not_notice_the_runner(boot):
    cluster = boot_for_policies(boot, "condor", install=False, workers=1, cpus=20)
    stock = observe_condor(cluster)
    assert "the group got it" in stock["bash.yes.out"]
    assert "TERM" in stock["signals.if_needed.out"]
    install_policies(cluster)
    assert_alike(stock, observe_condor(cluster))

    own = "checkpoint_exit_code = 85", "transfer_checkpoint_files = step", TRANSFER
    checkpointing = Task(cluster, "[ -e step ] || { touch step; exit 85; }", "error_policy=retain", *own)
    endless = Task(cluster, "[ -e step ] && rm step || { touch step; exit 85; }; exit 1", "error_policy=restart", *own)
    assert (endless.result(), endless.attempts) == (1, [1, 1, 2, 2, 3, 3])
    assert (checkpointing.result(), checkpointing.attempts) == (0, [1, 1])


def test_slurms_dependents_and_sbatch_wait_see_one_result(boot):
    """With field case 6: the last task, whose own id is the array's, is the only one to run again."""
    cluster = boot_for_policies(boot, "slurm")
    last_fails = (
        f"echo $SLURM_ARRAY_TASK_ID >>/shared/tasks; [ $SLURM_JOB_ID != $SLURM_ARRAY_JOB_ID ] && pause || {FAIL_ONCE}"
    )
    array = Task(cluster, last_fails, "error_policy=requeue", "--array=1-4")
    cases = [(Task(cluster, FAIL_ONCE, f"error_policy={policy}"), "afterok") for policy in ("restart", "requeue")]
    cases += [(array, "afterok"), (Task(cluster, "exit 1", "error_policy=requeue", "--array=1-2"), "afternotok")]
    dependents = {
        Task(cluster, "true", "", f"--dependency={kind}:{task.id}", "--kill-on-invalid-dep=yes"): kind == right
        for task, right in cases
        for kind in ("afterok", "afternotok")
    }
    array.wait_for_run(5)
    array.go()
    for body, status in ((FAIL_ONCE, 0), ("exit 6", 6)):
        argv = [
            "sbatch",
            "--wait",
            "-D/shared",
            "--comment=mulligan: error_policy=requeue max_attempts=2",
            "--wrap",
            body,
        ]
        assert cluster.head.attempt(*argv, user="user1").returncode == status
    for dependent, runs in dependents.items():
        assert dependent.result() == (0 if runs else "CANCELLED")
    assert sorted((cluster.lab.shared / "tasks").read_text().split()) == ["1", "2", "3", "4", "4"]


def test_condor_wait_and_dagman_see_one_result(boot):
    cluster = boot_for_policies(boot, "condor", "error_policy: restart", extra="DAGMAN_USER_LOG_SCAN_INTERVAL = 1")
    head, shared = cluster.head, cluster.lab.shared
    task = Task(cluster, FAIL_ONCE, "error_policy=requeue", TRANSFER)
    head.run("condor_wait", "-wait", "100", f"/shared/{task.name}.log", user="user1")
    assert (task.attempts, task.read("log").count("\n005 (")) == ([1, 2], 1)

    head.write("/shared/node.sh", f'#!/bin/sh\necho "$1" >>/shared/nodes\n[ "$1" = next ] || {FAIL_ONCE}\n', mode="755")
    node = "executable = /shared/node.sh\narguments = $(JOB)\n"
    head.write("/shared/plain.sub", f"{node}queue\n")
    head.write("/shared/asks.sub", f'{node}MY.error_policy = "requeue"\nqueue\n')
    dag = "JOB asks asks.sub\nJOB next plain.sub\nPARENT asks CHILD next\nJOB retried plain.sub\nRETRY retried 1\n"
    head.write("/shared/flow.dag", dag)
    head.run(
        "sh",
        "-c",
        "cd /shared && condor_submit_dag flow.dag && condor_wait -wait 110 flow.dag.dagman.log",
        user="user1",
    )
    assert sorted((shared / "nodes").read_text().split()) == ["asks", "asks", "next", "retried", "retried"]
    assert "DONE asks" in (shared / "flow.dag.rescue001").read_text()


WORKFLOW = """
import os, socket, sys, time, submitit

def work(name):
    with open("/shared/work", "a", buffering=1) as log:
        for beat in range(10 ** 6):
            print(name, os.environ["SLURM_JOB_ID"], socket.gethostname(), time.time(), file=log)
            if name != "long" or os.environ.get("SLURM_RESTART_COUNT"):
                break
            time.sleep(0.1)
    if name == "broken":
        raise ValueError(name)

executor = submitit.SlurmExecutor("/shared/submitit")
executor.update_parameters(time=5, additional_parameters={"chdir": "/shared"})
jobs = dict(zip(["long", "good", "broken"], executor.map_array(work, ["long", "good", "broken"])))
for name, job in jobs.items():
    for retries_left in (1, 0):
        while not job.paths.result_pickle.exists():
            time.sleep(0.2)
        try:
            job.results()
            break
        except submitit.core.utils.FailedJobError:
            job = executor.submit(work, name) if retries_left else None
open("/shared/finished", "w")
"""


@pytest.mark.thorough
def test_a_submitit_workflow_keeps_its_own_retries(boot):
    """With field case 1: a task that loses its node runs once more, under the same id, and never twice at once."""
    lease_hosts = ("head", "login1", "login2")
    cluster = boot_for_policies(boot, "slurm", "error_policy: requeue, max_attempts: 5", lease_hosts=lease_hosts)
    shared = cluster.lab.shared
    for module in (submitit, cloudpickle):
        shutil.copytree(Path(module.__file__).parent, shared / module.__name__)
    shutil.copy(typing_extensions.__file__, shared)
    (shared / "flow.py").write_text(WORKFLOW.replace("/shared/submitit", "/shared/logs"))
    cluster.head.start(
        "flow", "runuser", "-u", "user1", "--", "env", "PYTHONPATH=/shared", "python3", "/shared/flow.py"
    )

    def beats(name):
        lines = (shared / "work").read_text().splitlines() if (shared / "work").exists() else []
        return [line.split()[1:] for line in lines if line.startswith(name)]

    wait_for(lambda: beats("long")[50:], "the long task")
    cluster.hosts[beats("long")[0][1]].cut_cable()
    wait_for((shared / "finished").exists, "the workflow", 120)
    *old, new = beats("long")
    assert ({id for id, _, _ in old}, len({host for _, host, _ in old})) == ({new[0]}, 1)
    assert new[1] != old[0][1]
    assert (len(beats("good")), len({id for id, _, _ in beats("broken")}), len(beats("broken"))) == (1, 2, 2)
    assert not saved_files(cluster)
