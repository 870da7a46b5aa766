"""How many calls a second the watcher's endpoint answers. While etcd is down, they stand in for renewals."""

import click

from mulligan.drill.image import VENV, ensure_image
from mulligan.drill.schedulers import SlurmCluster

SECONDS = 10
CALLERS = """
import sys, threading, time
from mulligan.common.config_file import load_setup
from mulligan.common.calls.endpoint import WatcherClient
from mulligan.common.paths import CONFIG_DIR

setup, end, counts = load_setup(CONFIG_DIR), time.monotonic() + int(sys.argv[1]), []

def call(name):
    client, count = WatcherClient(setup, "head"), 0
    while time.monotonic() < end:
        client.acknowledge(name, 3)
        count += 1
    counts.append(count)

threads = [threading.Thread(target=call, args=[f"host{number}"]) for number in range(20)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(sum(counts))
"""

if __name__ == "__main__":
    with SlurmCluster(ensure_image(), workers=1) as cluster:
        cluster.install()
        calls = int(cluster.workers[0].run(f"/{VENV}/bin/python", "-c", CALLERS, str(SECONDS)))
    click.echo(f"{calls / SECONDS:.0f} calls a second, over 20 open connections")
