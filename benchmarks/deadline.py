"""What each of the Deadline plugin's callbacks and its post-task script cost, on the fake farm of tests/deadline.

The installed files run in processes of their own. The shared folder is on a local disk, and the fake's database
answers from memory, so a real farm adds its own latency to each call."""

import logging
import statistics
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import click
from report import table_of_rows

sys.path.insert(0, str(Path(__file__).parents[1]))
from mulligan.deadline.share import Mark
from tests.deadline.farm import Farm

SIZES = {"10 tasks, 10 Workers": (10, 10), "10,000 tasks, 5,000 Workers": (10_000, 5_000)}
Samples = dict[str, list[tuple[float, int]]]


def one_round(farm: Farm, tasks: int, samples: Samples) -> None:
    """A bad Worker's way from its first task to its return, in a job that is all but done."""

    def note(what: str, step, *arguments):
        farm.world["calls"].clear()
        result = step(*arguments)
        samples[what].append((farm.cpu_s * 1000, len(farm.world["calls"])))
        return result

    farm.world["tasks"].clear()
    job = note("`OnJobSubmitted`", farm.submit, tasks, (), "ann", {"error_policy": "reclaim"})
    note("`OnSlaveStarted`", farm.event, "good", "OnSlaveStarted", "good")
    note("`OnSlaveIdle`", farm.event, "good", "OnSlaveIdle", "good")
    note("`OnSlaveRendering`", farm.start, "good", job)
    note("Post-task script", farm.finish, "good")
    note("`OnHouseCleaning`, with no Worker out", farm.clean_house)
    for what in ("below the limit", "below the limit", "making a suspect"):
        farm.start("bad", job)
        note(f"`OnJobError`, {what}", farm.finish, "bad")
        if not (folder := farm.shared / "evidence-1" / job).joinpath("filled").exists():
            for name in ("filled", *(Mark(farm.world["now_s"], "good", "done", str(n)) for n in range(4, tasks))):
                (folder / str(name)).touch()
    note("`OnSlaveIdle`, on a suspect", farm.event, "bad", "OnSlaveIdle", "bad")
    assert farm.world["bad_lists"][job] == ["bad"]
    for _ in range(3):
        farm.start("good", job)
        note("Post-task script, after the job's first error", farm.finish, "good")
    note("`OnSlaveIdle`, disabling it", farm.event, "bad", "OnSlaveIdle", "bad")
    assert farm.disabled() == ["bad"]
    assert note("`mulligan status`, once Python has started", farm.mulligan, "status").exit_code == 0
    assert note("`mulligan host enable`, likewise", farm.mulligan, "host", "enable", "bad").exit_code == 0
    note("`OnHouseCleaning`, obeying an order", farm.clean_house)
    assert farm.disabled() == []


def storm(farm: Farm, tasks: int, workers: int, samples: Samples) -> None:
    """As many disabled Workers as the default cap allows."""
    job, now_s = list(farm.reports)[-1], farm.world["now_s"]
    for number in range(workers // 5):
        name = f"w{number}"
        farm.world["workers"][name] = {"name": name, "SlaveEnabled": False, "SlaveComment": "mulligan: disabled: "}
        errors = (str(Mark(now_s + n, name, "error", str(tasks + number), name, job)) for n in range(3))
        (farm.shared / f"out-1/slot-{number}").write_text("\n".join(errors))
    for _ in range(3):
        farm.world["calls"].clear()
        farm.clean_house()
        samples["`OnHouseCleaning`, with a fifth of the Workers out"].append(
            (farm.cpu_s * 1000, len(farm.world["calls"]))
        )


def measure(tasks: int, workers: int, times: int) -> Samples:
    samples: Samples = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, closing(Farm(Path(folder))) as farm:
        farm.install("good", "bad").bad.add("bad")
        for number in range(workers - 2):
            (farm.shared / "workers-1" / str(Mark(farm.world["now_s"], f"w{number}", host=f"w{number}"))).touch()
        samples["The first event in a sandbox, which loads the code"].append((farm.cpu_s * 1000, 0))
        for _ in range(times):
            one_round(farm, tasks, samples)
        storm(farm, tasks, workers, samples)
    return samples


@click.command(help=__doc__)
@click.option("--times", type=click.IntRange(1), default=7, show_default=True)
def main(times: int) -> None:
    logging.disable()
    small, large = (measure(tasks, workers, times) for tasks, workers in SIZES.values())
    rows = {}
    for what in small:
        (small_ms, few), (large_ms, many) = (map(statistics.median, zip(*s[what], strict=True)) for s in (small, large))
        rows[what] = dict(zip(SIZES, (f"{small_ms:.1f}", f"{large_ms:.1f}"), strict=True)) | {
            "Ratio, for 500 to 1,000 times the input": f"{large_ms / small_ms:.1f}",
            "Database calls": f"{few:g}" if few == many else f"{few:g}, {many:,g}",
        }
    table_of_rows(rows, "Median ms of CPU")


if __name__ == "__main__":
    main()
