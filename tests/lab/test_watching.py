import json

import pytest

from mulligan.drill.lab import wait_for


def wait_for_nagios(host, status, text):
    """A loaded machine can make any one answer late."""
    seen = []

    def agrees():
        seen.append(host.attempt("mulligan", "doctor", "--nagios"))
        print(seen[-1].stdout, end="")
        return seen[-1].returncode == status and text in seen[-1].stdout

    wait_for(agrees, f"Nagios status {status} with {text!r}", 90, 1)
    assert (seen[-1].stdout.count("\n"), seen[-1].stderr) == (1, "")


def wait_for_output(host, words, *texts):
    def found():
        print(output := host.attempt("mulligan", *words).stdout)
        return all(text in " ".join(output.split()) for text in texts)

    wait_for(found, f"{texts} from {words}", 90, 1)


def test_a_disabled_host_and_a_reverted_file_show_in_every_view(boot):
    cluster = boot("slurm", install=False, workers=2)
    head, conf = cluster.head, "/etc/slurm/slurm.conf"
    stock = head.run("cat", conf)
    cluster.install()
    head.write(conf, head.run("cat", conf) + "# The site's own, after ours.\n")
    wait_for_nagios(head, 0, "MULLIGAN OK - 2 of 2 workers armed | problems=0")
    wait_for_nagios(cluster.workers[0], 0, "etcd_members=3")
    wait_for_output(head, ["status"], "2 of 2 workers armed", "n[1-2] 2 armed in")

    head.run("scontrol", "update", "nodename=n2", "state=drain", "reason=mulligan: disabled: 3 failures in a row")
    wait_for_output(head, ["status"], "1 disabled", "DETAIL n2 1 armed disabled", "3 failures in a row n1 1 armed in")
    wait_for_nagios(head, 1, "n2: disabled for failing jobs")

    head.write(conf, stock)
    wait_for_output(head, ["doctor"], f"warn mulligan's lines are missing or out of date in {conf}.", "is armed")
    wait_for_output(head, ["metrics"], 'mulligan_workers_out{state="disabled"} 1', "mulligan_files_changed 1")
    head.run("mulligan", "metrics", "--output", "/shared/mulligan.prom")
    assert "mulligan_info{" in head.run("cat", "/shared/mulligan.prom", user="user1")

    entries = [json.loads(line) for line in head.run("mulligan", "log", "--since", "1h", "--json").splitlines()]
    assert {"install", "serve", "watcher"} <= {entry["role"] for entry in entries}
    refused = head.attempt("mulligan", "doctor", "--nagios", user="user1")
    assert (refused.returncode, "Run it with sudo" in refused.stdout) == (3, True)


@pytest.mark.thorough
def test_a_pool_with_no_lease_hosts_is_well_for_nagios_and_not_armed_for_doctor(boot):
    cluster = boot("condor", workers=1, lease_hosts=())
    head, [worker] = cluster.head, cluster.workers
    wait_for_nagios(head, 0, "1 worker(s), with failover off")
    wait_for_nagios(worker, 0, "problems=0")
    assert head.attempt("mulligan", "doctor").returncode == 1
    worker.run("mulligan", "host", "disable", worker.name, "--reason", "new fan")
    wait_for_output(head, ["status"], "1 disabled by hand", "new fan", "watcher: running")

    worker.run("sh", "-c", "rm /etc/condor/config.d/*mulligan*")
    wait_for_nagios(worker, 1, "mulligan's lines are missing or out of date in /etc/condor/config.d/")
