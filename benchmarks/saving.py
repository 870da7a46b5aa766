"""Saving and restoring a scratch, beside `cp -a` of the same files on the same disk.

.venv/bin/python benchmarks/saving.py [FOLDER]
"""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
from report import table

from mulligan.common.runner import saving

ROUNDS = 3
COPY = "`cp -a`"
NO_LIMIT = 1 << 50


def one_large_file(scratch: Path) -> None:
    (scratch / "large").write_bytes(os.urandom(1 << 20) * 1024)


def small_files(scratch: Path) -> None:
    for number in range(50_000):
        (folder := scratch / str(number % 200)).mkdir(exist_ok=True)
        (folder / str(number)).write_bytes(os.urandom(1000))


def seconds(work: Callable[[], object], root: Path) -> float:
    """A virtual machine is slow to touch memory for the first time, so each step gets some that was just in use."""
    os.sync()
    with tempfile.TemporaryFile(dir=root) as file:
        for _ in range(1500):
            file.write(bytes(1 << 20))
    began = time.monotonic()
    work()
    return time.monotonic() - began


def one_round(root: Path, holder: str) -> dict[str, float]:
    out = Path(tempfile.mkdtemp(dir=root))
    for name in ("a", "b"):
        (out / name).mkdir()
    steps = {
        COPY: partial(subprocess.run, ["cp", "-a", f"{holder}/scratch", out / "copy"], check=True),
        "Saving to a folder": partial(saving.save_to_folder, holder, f"{out}/saved", NO_LIMIT),
        "Restoring from a folder": partial(saving.restore_from_folder, f"{out}/a", f"{out}/saved"),
        "Saving to an archive": partial(saving.save_to_archive, holder, f"{out}/tar", NO_LIMIT),
        "Restoring from an archive": partial(saving.restore_from_archive, f"{out}/b", f"{out}/tar"),
    }
    times_s = {name: seconds(step, root) for name, step in steps.items()}
    shutil.rmtree(out)
    return times_s


@click.command()
@click.argument("folder", default="/var/tmp")
def main(folder: str) -> None:
    columns = {}
    for name, fill in (("One file of 1 GiB", one_large_file), ("50,000 files of 1 kB", small_files)):
        with tempfile.TemporaryDirectory(dir=folder) as root:
            (scratch := Path(root, "job/scratch")).mkdir(parents=True)
            fill(scratch)
            rounds = [one_round(Path(root), str(scratch.parent)) for _ in range(ROUNDS)]
        medians = {step: statistics.median(times_s[step] for times_s in rounds) for step in rounds[0]}
        ratios = {step: f"{median_s / medians[COPY]:.2f} times" for step, median_s in medians.items()}
        columns[name] = ratios | {COPY: f"{medians[COPY]:.2f} s"}
    table(columns)


if __name__ == "__main__":
    main()
