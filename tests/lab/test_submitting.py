"""What is accepted at submit, and what the site's own hooks keep."""

import random
import re

import pytest

from mulligan.common.policy.attributes import ATTRIBUTES, read_settings, show_settings
from tests.lab.users import FAIL_ONCE, Task, boot_for_policies, install_policies

PIECES = ["restart", "RETAIN", "reclaimAll", "auto", "0", "1", "3", "07", "99", "255", "256", "s", "m", "min", ".."]
PIECES += "-,;./*?x  $`(%[é"
TYPED = {
    "plain": "#MULLIGAN error_policy=restart max_attempts=5",
    "case and spaces": "  #mulligan\tError_Policy = RESTART ,  MAX_ATTEMPTS =5  ",
    "quotes": "#MULLIGAN error_policy=\"restart\" max_attempts='5'",
    "like sbatch": "#MULLIGAN --error-policy=restart --max-attempts=5",
    "colon": "#MULLIGAN: error_policy=restart; max_attempts=5",
    "disabled line": "##MULLIGAN error_policy=retain\n#MULLIGAN error_policy=restart\n#MULLIGAN max_attempts=5",
    "row 10": "#SBATCH --time 10:00  # limit\n#SBATCH --output=%x-%j.out  # name\n"
    "#MULLIGAN error_policy=restart  # was max_attempts=9\n#MULLIGAN max_attempts=5",
    "row 11": "\n#SBATCH -J a\n#SBATCH --signal=B:USR1@60\n#SBATCH --requeue\n\n#SBATCH --open-mode=append\n\n"
    "# mulligan is set below\n#MULLIGAN error_policy=restart max_attempts=5",
    "row 12": "#SBATCH -N 1 -t 5 -J a --ntasks-per-node 1\n#SBATCH hetjob\n#SBATCH -N 1 -t 5\n"
    "#MULLIGAN error_policy=restart max_attempts=5",
}
SITE_LUA = """#!/usr/bin/lua
local note = "site"
function slurm_job_submit(job, partitions, uid)
  if job.name == "forbidden" then slurm.log_user("the site says no"); return slurm.ERROR end
  if job.requeue ~= 1 then job.requeue = 0 end
  job.comment = (job.comment or "") .. note
  return slurm.SUCCESS
end
function slurm_job_modify(edit, job, partitions, uid)
  return uid == 0 and slurm.SUCCESS or slurm.ERROR
end
return slurm.SUCCESS
"""


def sbatch(cluster, header, *options):
    """The held job's comment, or the refusal."""
    argv = ["sbatch", "--parsable", "--hold", "-D/shared", *options]
    done = cluster.head.attempt(*argv, input=f"#!/bin/bash\n{header}\ntrue\n", user="user1")
    if done.returncode:
        return done.stderr
    return (
        done.stderr
        + cluster.head.run("squeue", "-h", "-j", done.stdout.strip(), "-o", "%k", "--sort=i").splitlines()[0]
    )


def condor_submit(cluster, lines):
    """The held job's settings, or the refusal."""
    text = f"executable = /bin/true\ninitialdir = /shared\nhold = true\n{lines}\nqueue\n"
    done = cluster.head.attempt("condor_submit", "-terse", "-", input=text, user="user1")
    if done.returncode:
        return done.stderr
    return cluster.head.run("mulligan", "explain", done.stdout.split()[0], user="user1").splitlines()[1]


def test_slurm_headers_as_people_type_them(boot):
    jobs = "attempts_cap: 9, partitions: {Debug: {runner: off}, short: {allowed_policies: [restart], attempts_cap: 2}}"
    extra = "PartitionName=debug Nodes=ALL\nPartitionName=short Nodes=ALL"
    cluster = boot_for_policies(boot, "slurm", jobs, extra)
    for name, header in TYPED.items():
        assert (name, sbatch(cluster, header)) == (name, "mulligan: error_policy=restart max_attempts=5")
    both = sbatch(
        cluster, "#MULLIGAN error_policy=retain no_retry_on=2, 5-7", "--comment=mine Mulligan: error_policy=restart"
    )
    assert both == "mine mulligan: error_policy=restart no_retry_on=2,5-7"
    assert sbatch(cluster, "#Mulligan lab, RNA pipeline") == "(null)"
    assert sbatch(cluster, "", "--comment=testing mulligan: it works") == "testing mulligan: it works"
    for header, options, answer in (
        ("#MULLIGAN error_policy=retry", [], "must be reclaim, retain, restart or requeue, not 'retry'"),
        ("#MULLIGAN eror_policy=restart", [], "The names are error_policy, max_attempts"),
        ("#MULLIGAN restart", [], "write NAME=VALUE"),
        ("#MULLIGAN max_attempts=2 max_attempts=3", [], "set twice"),
        ("#MULLIGAN max_attempts=10", [], "9 at most"),
        ("#MULLIGAN " + "x" * 2_000_000, [], "4096 characters at most"),
        ("#MULLIGAN error_policy=retain", ["--no-requeue"], "--no-requeue rules out"),
        ("#MULLIGAN error_policy=retain", ["-pmain,short"], "The choices are reclaim, restart"),
        ("#MULLIGAN max_attempts=3", ["-pshort"], "2 at most"),
        ("#MULLIGAN error_policy=restart", ["-pdebug"], "turned mulligan's runner off"),
        ("# MULLIGAN error_policy=restart", [], "remove the space"),
        ("true\n#MULLIGAN error_policy=restart", [], "after the script's first command"),
        ("", ['--comment=mulligan: error_policy=%s%n"]]..os.exit()--'], "must be reclaim"),
    ):
        assert answer in sbatch(cluster, header, *options)
    assert sbatch(cluster, "# MULLIGAN max_attempts=2\n" * 1000).count("remove the space") == 1
    for first in ("#!/bin/bash\r", "#!/bin/bash\n", "#!/bin/bash\n#SBATCH -t 5\r"):
        old_mac = f"{first}#MULLIGAN error_policy=restart\rtrue\r"
        assert "UNIX line breaks" in cluster.head.attempt("sbatch", "--hold", input=old_mac, user="user1").stderr
    edit = cluster.head.attempt("scontrol", "update", "jobid=1", "comment=mulligan: max_attempts=10", user="user1")
    # Slurm 22.05 drops a script's message about an edit.
    old = "22.05" in cluster.head.run("scontrol", "--version")
    assert ("Unspecified error" if old else "9 at most") in edit.stderr
    unwrapped = Task(cluster, 'head -n 1 "$0"', "", "-pdebug")
    assert (unwrapped.result(), unwrapped.read("out").splitlines()[-1]) == (0, "#!/bin/bash")

    name = "--job-name=$(touch /shared/run)`touch /shared/run`'\"\n   StdOut=/shared/run;]]%s"
    odd = Task(cluster, FAIL_ONCE, "error_policy=requeue", name, "--comment=$(touch /shared/run) '\n2|x\\")
    wide = Task(cluster, FAIL_ONCE, "error_policy=requeue", "-N1", ":", "-N1")
    assert (odd.result(), odd.attempts, wide.wait_for_run(2)[0]) == (0, [1, 2], "2")
    assert not (cluster.lab.shared / "run").exists()


def test_htcondor_submit_files_as_people_type_them(boot):
    jobs = "attempts_cap: 9, groups: {Short: {allowed_policies: [restart], max_attempts: 2}, bare: {runner: no}}"
    cluster = boot_for_policies(boot, "condor", jobs, workers=1)
    for lines in (
        "error_policy = restart\nmax_attempts = 5\nno_retry_on = 2-5",
        'Error_Policy="RESTART"\r\n\r\n  MAX_ATTEMPTS\t=  5  \r\nno_retry_on = "2-5"\r',
        'MY.error_policy = "restart"\nMY.max_attempts = 5\nMY.no_retry_on = 2-5',
        '+error_policy = restart\n+max_attempts = "5"\n+no_retry_on = "2-5"',
    ):
        assert "error_policy=restart max_attempts=5 after_last_attempt=reclaim no_retry_on=2-5" in condor_submit(
            cluster, lines
        )
    for lines, answer in (
        ("error_policy = retry", "must be reclaim, retain, restart or requeue, not 'retry'"),
        ("MY.error_policy = retry", "not 'retry'"),
        ("eror_policy = restart", "The names are error_policy, max_attempts"),
        ("max_attempts = 0", "from 1 to 9999"),
        ("max_attempts = 10", "9 at most"),
        ("error_policy = retain\nmax_retries = 2", "Keep one of them"),
        ("error_policy = retain\naccounting_group = short", "The choices are reclaim, restart"),
        ("accounting_group = short", "max_attempts=2"),
        ("error_policy = restart\naccounting_group = bare", "turned the runner off"),
        ("error_policy = restart\nuniverse = local", "only vanilla jobs"),
        ('snapshot_files = x" || true || "', "must be patterns"),
    ):
        assert answer in condor_submit(cluster, lines)
    late = Task(cluster, FAIL_ONCE, "error_policy=requeue", "max_materialize = 1", 'batch_name = a\\" || x $DOLLAR(y)')
    assert (late.result(), late.attempts) == (0, [1, 2])


@pytest.mark.thorough
def test_the_job_router_gives_its_jobs_the_policy(boot):
    route = (
        "JOB_ROUTER_ROUTE_Local @=end\nUNIVERSE vanilla\nREQUIREMENTS WantRoute =?= true\nSET WantRoute false\n@end\n"
    )
    extra = f"{route}JOB_ROUTER_ROUTE_NAMES = Local\nJOB_ROUTER_POLLING_PERIOD = 1\n"
    cluster = boot_for_policies(boot, "condor", extra=extra, workers=1)
    cluster.head.write("/etc/condor/config.d/60-router.conf", "DAEMON_LIST = $(DAEMON_LIST) JOB_ROUTER\n")
    cluster.head.run("condor_reconfig")
    task = Task(cluster, FAIL_ONCE, "error_policy=requeue", "+WantRoute = true", "requirements = MY.WantRoute =!= true")
    assert (task.result(), task.attempts) == (0, [1, 2])


@pytest.mark.thorough_for("condor")
def test_each_scheduler_reads_a_value_as_the_commands_do(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler, "attempts_cap: 9999", workers=1)
    chance, valid = random.Random(3), 0
    for _ in range(250):
        name, value = chance.choice(list(ATTRIBUTES)), "".join(chance.choices(PIECES, k=chance.choice([1, 1, 2, 3])))
        if scheduler == "condor" and (not value.strip() or "$" in value):
            continue  # condor_submit itself drops the one and expands the other
        try:
            expected = show_settings(read_settings(f"{name}={value}"))
            valid += 1
        except ValueError:
            expected = None
        if scheduler == "slurm":
            answer = sbatch(cluster, f"#MULLIGAN {name}={value}")
            assert (value, answer) == (value, f"mulligan: {expected}") if expected else f"{name} must be" in answer
        else:
            text = f"executable = /bin/true\ninitialdir = /\nhold = true\n{name} = {value}\nqueue\n"
            done = cluster.head.attempt("condor_submit", "-", input=text, user="user1")
            assert (name, value, f"{name} must be" in done.stderr) == (name, value, not expected)
    assert valid > 30


@pytest.mark.thorough
def test_the_sites_own_slurm_hooks_still_run(boot):
    """With row 6 of the site survey: a job_submit.lua that forces requeue off, and refuses owners' edits."""
    # Under a site's Prolog, 22.05 makes a second rerun wait that out.
    cluster = boot_for_policies(boot, "slurm", install=False, extra="AuthInfo=cred_expire=15")
    conf = "JobSubmitPlugins=lua\nProlog=/etc/slurm/site.d/*\nEpilog=/etc/slurm/site.d/*\n"
    conf += "taskprolog=/etc/slurm/site-task\n"
    for host in cluster.hosts.values():
        host.write("/etc/slurm/job_submit.lua", SITE_LUA)
        host.write("/etc/slurm/site.d/note", "#!/bin/sh\necho $SLURM_SCRIPT_CONTEXT >>/shared/hooks\n", mode="755")
        host.write("/etc/slurm/site-task", "#!/bin/sh\necho export SITE=yes\n", mode="755")
        host.run("sh", "-c", "cat >>/etc/slurm/slurm.conf", input=conf)
    originals = cluster.head.run("cat", "/etc/slurm/slurm.conf", "/etc/slurm/job_submit.lua")
    cluster.head.run("scontrol", "reconfigure")
    install_policies(cluster, "error_policy: restart")

    assert "the site says no" in sbatch(cluster, "", "--job-name=forbidden")
    assert sbatch(cluster, "#MULLIGAN max_attempts=2", "--comment=mine") == "minesite mulligan: max_attempts=2"
    by_default = Task(cluster, f"echo $SITE; {FAIL_ONCE}")
    assert (by_default.result(), by_default.attempts, by_default.output[:4]) == (0, [1, 2], "yes\n")
    assert set((cluster.lab.shared / "hooks").read_text().split()) >= {"prolog_slurmd"}
    bounded = Task(cluster, "exit 1", "error_policy=requeue")
    assert (bounded.result(), bounded.attempts) == (1, [1, 2, 3])
    assert "epilog_slurmd" in (cluster.lab.shared / "hooks").read_text()

    queued = Task(cluster, "true", "", "--begin=now+8")
    for host in cluster.hosts.values():
        config = host.run("cat", "/etc/mulligan/mulligan.yaml")
        host.write("/etc/mulligan/mulligan.yaml", re.sub("(?m)^jobs: .*", "jobs: {runner: false}", config))
        host.run("mulligan", "install")
        assert host.run("cat", "/etc/slurm/slurm.conf", "/etc/slurm/job_submit.lua") == originals
    assert queued.result() == 0


@pytest.mark.thorough
def test_the_sites_own_job_wrapper_still_runs(boot):
    cluster = boot_for_policies(boot, "condor", extra="USER_JOB_WRAPPER = /shared/wrapper", install=False, workers=1)
    cluster.head.write("/shared/wrapper", '#!/bin/bash\necho "wrapped $#"\nexec "$@"\n', mode="755")
    install_policies(cluster)
    assert "up to date" in cluster.workers[0].run("mulligan", "install")
    task = Task(cluster, FAIL_ONCE, "error_policy=restart", "arguments = a b")
    assert (task.result(), task.read("out")) == (0, "wrapped 3\n" * 2)
