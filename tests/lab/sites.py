"""Small configurations with the habits of real sites, and steps for the tests that install on them."""

from mulligan.drill.lab import wait_for

CONF = "/etc/slurm/slurm.conf"
NOTE = 'echo "$(basename "$0") $SLURM_SCRIPT_CONTEXT $SLURM_JOB_ID" >>/shared/hooks; chmod a+w /shared/hooks\n'
SLURM_FILES = {
    # One vendor script in both slots, which fails the Prolog of a marked job.
    "vendor": f'#!/bin/sh\n{NOTE}[ "$SLURM_SCRIPT_CONTEXT $SLURM_JOB_COMMENT" != "prolog_slurmd poison" ]\n',
    "health": f"#!/bin/sh\n{NOTE}exit 0\n",
    "controller-hook": f"#!/bin/sh\n{NOTE}exit 0\n",
    "task": "#!/bin/sh\necho export SITE=yes\n",
    "first.conf": "# An absolute include on line 1.\nMaxArraySize=100\n",
    "tuning.conf": "schedulerparameters=bf_interval=2,sched_interval=2,nohold_on_prolog_fail # after a value\r\n"
    "slurmdtimeout = 200",
    "addendum.conf": "TASKPROLOG=/etc/slurm/task\n",
    "rules.lua": """\
return {submit = function(job)
  if job.name == "forbidden" then slurm.log_user("the site says no") return slurm.ERROR end
  if job.requeue ~= 1 then job.requeue = 0 end
  return slurm.SUCCESS
end}
""",
    "job_submit.lua": """\
package.path = "/etc/slurm/?.lua"
local rules = require("rules")
function slurm_job_submit(job, partitions, uid) return rules.submit(job) end
function slurm_job_modify(edit, job, partitions, uid) return uid == 0 and slurm.SUCCESS or slurm.ERROR end
return slurm.SUCCESS""",
}
SLURM_LINES = """\
#HealthCheckProgram=/usr/sbin/nhc
HealthCheckProgram=/etc/slurm/health
HealthCheckInterval=3600
#Prolog=/etc/slurm/old
Prolog=/etc/slurm/vendor
Epilog=/etc/slurm/vendor   # the same script
PrologSlurmctld=/etc/slurm/controller-hook
EpilogSlurmctld=/etc/slurm/controller-hook
JobSubmitPlugins=lua
JobRequeue=0
ReturnToService=2
include tuning.conf
Include /etc/slurm/addendum.conf
MaxJobCount=5000"""
HEADERS = {
    "wide": "#SBATCH --time 0:10:00   # the value follows a space\n#SBATCH --nodes=2 # two\n#SBATCH --output=%x-%j.out",
    "signal": "\n#SBATCH -J two -c 1\n#SBATCH --signal=B:USR1@60\n#SBATCH --requeue\n#SBATCH --open-mode=append",
    "het": "#SBATCH -N 1 -n 1 -c 1 -t 10 -J three -p main --no-kill\n#SBATCH hetjob\n#SBATCH -N 1 -n 1 -c 1",
}

CONDOR_FILES = {
    "config.d/20_worker.config": """\
START = NODE_IS_HEALTHY =?= true && TARGET.Unwanted =!= true
START = $(START) || TARGET.Favoured =?= true
STARTD_CRON_JOBLIST = $(STARTD_CRON_JOBLIST) HEALTH
STARTD_CRON_HEALTH_EXECUTABLE = /etc/condor/health
STARTD_CRON_HEALTH_ARGS = healthy
STARTD_CRON_HEALTH_PERIOD = 5s
STARTD_CRON_AUTOPUBLISH = If_Changed
UPDATE_INTERVAL = 5
SYSTEM_PERIODIC_REMOVE = (JobStatus == 5 && time() - EnteredCurrentStatus > 30 * 60) || JobRunCount > 10
""",
    "config.d/95_transforms.config": """\
JOB_TRANSFORM_NAMES = \\
    Image, \\
    Narrow
JOB_TRANSFORM_Image @=end
  if defined MY.Image
    SET SiteImage "chosen"
  else
    SET SiteImage "default"
  endif
@end
JOB_TRANSFORM_Narrow @=end
  SET Requirements ($(MY.Requirements)) && TARGET.NODE_IS_HEALTHY
@end
""",
    # These two load after 99-zz-mulligan.conf.
    "config.d/pilot.config": """\
starter_job_hook_keyword = SITE
SITE_HOOK_PREPARE_JOB = /etc/condor/prepare
USER_JOB_WRAPPER = /etc/condor/wrapper
JOB_TRANSFORM_NAMES = Image Narrow
""",
    "condor_config.local": "START = NODE_IS_HEALTHY =?= true && TARGET.Unwanted =!= true || TARGET.Favoured =?= true",
    "health": '#!/bin/sh\n[ "$1" = healthy ] && echo NODE_IS_HEALTHY = true\n',
    "prepare": "#!/bin/sh\n! grep -q '^Poison = true'\n",
    "wrapper": '#!/bin/bash\necho "wrapped $#"\nexec "$@"\n',
}


def write_all(host, folder, files):
    for name, text in files.items():
        host.write(f"{folder}/{name}", text, mode="755" if text.startswith("#!") else "644")


def make_a_slurm_site(cluster):
    def make(host):
        write_all(host, "/etc/slurm", SLURM_FILES)
        stock = host.run("cat", CONF).replace("SlurmctldHost", "SlurmCtldHost")
        host.write(CONF, f"include /etc/slurm/first.conf\n{stock}{SLURM_LINES}")

    cluster.each(cluster.hosts.values(), make)
    load_conf(cluster)


def load_conf(cluster):
    """22.05 looks for a PrologSlurmctld, for configless mode and for cred_expire only when it starts."""
    if "22.05" in cluster.head.run("scontrol", "--version"):
        cluster.head.run("scontrol", "shutdown", "slurmctld")
        wait_for(lambda: not cluster.head.processes("slurmctld"), "slurmctld to stop")
        cluster.start_scheduler(cluster.head)
    cluster.head.run("scontrol", "reconfigure")


def submit(cluster, header, *options, body="true"):
    argv = ["sbatch", "--parsable", "--chdir=/shared", *options]
    return cluster.head.run(*argv, input=f"#!/bin/bash\n{header}\n{body}\n", user="user1").strip()


def site_files(host, scheduler):
    """The digest, mode and owner of each file, but for the node hooks that stay, and for what HTCondor writes."""
    skipped = ["!", "-name", "mulligan-*log", "!", "-name", "*[+@]", "!", "-name", "known_hosts"]
    shown = ["-printf", "%m %u ", "-exec", "sha256sum", "{}", ";"]
    return sorted(host.run("find", f"/etc/{scheduler}/", "-type", "f", *skipped, *shown).splitlines())


def hooks_run(cluster, job):
    lines = map(str.split, (cluster.lab.shared / "hooks").read_text().splitlines())
    return {" ".join(words[:2]) for words in lines if words[2:] == [job]}


def slurm_job(cluster, job, field):
    return cluster.head.run("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={field}:").strip()


def assert_every_node_runs_a_job(cluster):
    """With a step, so that each hook is called. Returns the jobs."""
    jobs = []
    for worker in cluster.workers:
        argv = ["sbatch", "--parsable", "--chdir=/shared", f"--nodelist={worker.name}", "--wrap=srun true"]
        job = wait_for(lambda argv=argv: cluster.head.attempt(*argv, user="user1").stdout.strip(), "sbatch")
        wait_for(
            lambda job=job: cluster.workers_out() or slurm_job(cluster, job, "State") in ("COMPLETED", "FAILED"),
            f"job {job} to end",
            120,
            0.3,
        )
        assert (slurm_job(cluster, job, "State"), cluster.workers_out()) == ("COMPLETED", {})
        jobs.append(job)
    return jobs
