"""A broken mulligan harms no job, and an awkward scratch harms nothing outside it."""

import time

from mulligan.drill.image import SITE_PACKAGES, VENV
from mulligan.drill.lab import wait_for
from tests.lab.users import FAIL_ONCE, TRANSFER, Task, boot_for_policies, leftover_scratch, saved_files

PACKAGE = f"/{SITE_PACKAGES}/mulligan"
AWKWARD = """
cd "$MULLIGAN_SCRATCH"
ln -s /shared/precious folder.tmp; ln -s /shared/precious/file file.tmp; ln -s /etc/passwd passwd
ln /var/tmp/mine hard.tmp
mkdir -p mount.tmp/point shut/in; touch shut/in/x.tmp; chmod 0 shut/in shut
echo "$MULLIGAN_SCRATCH" >/shared/scratch.$1
"""


def test_jobs_run_and_no_node_is_drained_whatever_of_ours_is_broken(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler, workers=1)
    (worker,) = cluster.workers
    scratch_dir = "/var/tmp/mulligan" if scheduler == "slurm" else "/var/spool/mulligan"
    faults = {
        "a broken config": "echo '{[' >/etc/mulligan/mulligan.yaml",
        "a full disk": f"mount -t tmpfs -o nr_inodes=1,mode=755 full {scratch_dir}",
        "a broken failure path": f"umount {scratch_dir}; echo 'raise SystemError' >{PACKAGE}/common/runner/retries.py",
        "a half-written package": f"echo 'def (' >{PACKAGE}/common/runner/job.py",
        "no package": f"rm -r {PACKAGE}",
        "no Python": f"rm -r /{VENV}",
        "no launcher": "rm -r /usr/libexec/mulligan",
    }
    outputs = set()
    for number, (fault, command) in enumerate(faults.items()):
        worker.run("sh", "-c", command)
        good = Task(cluster, 'yes | head -n 1; grep SigIgn /proc/$$/status; [ -d "${MULLIGAN_SCRATCH-/}" ]')
        bad = Task(cluster, "exit 3", "error_policy=restart max_attempts=2")
        assert (fault, good.result(), bad.result(), len(bad.runs)) == (fault, 0, 3, 2 if number < 2 else 1)
        outputs.add(good.read("out"))
    assert len(outputs) == 1
    assert cluster.workers_in_service() == {worker.name}


def test_an_awkward_scratch_harms_nothing_outside_it(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler, workers=1, extra="MOUNT_UNDER_SCRATCH =" * (scheduler == "condor"))
    (worker,), shared = cluster.workers, cluster.lab.shared
    worker.run("sh", "-c", "mkdir /shared/precious /var/tmp/mounted; cd /shared; echo 1 >precious/file", user="user1")
    worker.run(
        "sh", "-c", "cd /var/tmp; echo 2 >mine; chmod 200 mine; echo 3 >mounted/x.tmp; chmod 500 mounted", user="user1"
    )

    def outside():
        return worker.run(
            "sh", "-c", "cd /var/tmp; ls -lR /shared/precious mounted /etc/passwd; stat -c '%a %s' mine mounted"
        )

    before, options = outside(), [TRANSFER] * (scheduler == "condor")
    deep = "python3 -c \"import os\nfor _ in range(3000): os.mkdir('deep'); os.chdir('deep')\""
    policies = {
        "reclaim": f"{deep}; pause; false",
        "restart snapshot_files=*.tmp": f"pause; {FAIL_ONCE} && ! [ -L folder.tmp -o -e hard.tmp ]",
        "retain": f"pause; {FAIL_ONCE} && [ $(stat -c %a shut) = 0 -a -L passwd ]",
        "requeue": f"pause; {FAIL_ONCE} || {{ cd ..; mv scratch old; ln -s /shared/precious scratch; false; }}",
    }
    tasks, mounts = [], []
    for number, (policy, rest) in enumerate(policies.items()):
        body = f'set -- {number}; cd "$MULLIGAN_SCRATCH"; {FAIL_ONCE} || {{ {AWKWARD} }}\n{rest}'
        tasks.append(task := Task(cluster, body, f"error_policy={policy}", *options))
        note = shared / f"scratch.{number}"
        scratch = wait_for(lambda note=note: note.exists() and note.read_text().strip(), "the scratch")
        assert worker.attempt("ls", scratch, user="user2").returncode
        # HTCondor cleans its sandboxes itself, and what it does with a mount in one is not ours.
        if scheduler == "slurm":
            worker.run("mount", "--bind", "/var/tmp/mounted", f"{scratch}/mount.tmp/point")
            mounts.append(scratch)
        task.go()
    tasks[2].wait_until_retained()
    tasks[2].mulligan("resume")
    assert [task.result() for task in tasks] == [1, 0, 0, 0]
    assert not saved_files(cluster)

    def only_mounts_are_left():
        return not worker.run("find", "/var/tmp/mulligan", "-regex", ".*/\\(passwd\\|deep\\)", "-prune")

    if mounts:
        wait_for(only_mounts_are_left, "the clerk's sweep", 90, every_s=2)
    else:
        assert not leftover_scratch(cluster)
    time.sleep(1)
    assert outside() == before
    assert cluster.workers_in_service() == {worker.name}


def test_a_user_cannot_write_or_read_anothers_history(boot):
    cluster = boot_for_policies(boot, "slurm", workers=1)
    task = Task(cluster, "exit 2")
    assert task.result() == 2
    forge = f"""
from mulligan.common.runner.clerk_client import ask, tell
tell(job={task.id}, owner="user1", user="user1", host="n9", attempt=7, began=1, ended=2, why="\\x1b[2J", code=0)
tell(job="1; reboot", host="n1")
print(ask(ask="story", job={task.id}, owner="user1"))
"""
    answer = cluster.head.run(f"/{VENV}/bin/python", "-c", forge, user="user2")
    assert "exit code 2" not in answer
    assert [attempt["exit_code"] for attempt in task.explain()["attempts"]] == [2]
    shown = wait_for(lambda: "n9" in (text := cluster.head.run("mulligan", "explain", task.id)) and text, "root's view")
    assert "\x1b" not in shown
    assert cluster.head.attempt("cat", "/var/lib/mulligan/history.db", user="user2").returncode
