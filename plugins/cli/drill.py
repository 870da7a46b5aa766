"""`mulligan drill`."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from ..common.durations import parse_duration
from ..common.errors import MulliganError
from ..drill.cluster import Cluster
from ..drill.image import ensure_image
from ..drill.scenarios import JOB_AGE_S, SCENARIOS, Outcome, start_job
from ..drill.schedulers import CLUSTERS

_console = Console(highlight=False, markup=False, soft_wrap=True)
_LIMIT_S = 120
_STOCK_LIMIT_S = 7200


def run_drill(scenario: str, schedulers: list[str], stock: bool, limit: str | None) -> bool:
    """Whether mulligan kept its promise. Stock makes none."""
    try:
        limit_s = parse_duration(limit) if limit else _STOCK_LIMIT_S if stock else _LIMIT_S
    except ValueError as error:
        raise MulliganError(f"--limit: {error}.") from None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    image = _image()
    outcomes = [_drill(CLUSTERS[name], image, scenario, stock, limit_s) for name in schedulers]
    return stock or all(outcome.good for outcome in outcomes)


def _image() -> Path:
    stages: list[str] = []
    with _spinner("Looking for the hosts' image") as spinner:

        def show(line: str) -> None:
            if (stage := line.partition(":")[0]) not in stages:
                stages.append(stage)
                _console.print(f"Building the hosts' image, once: {stage}")
            spinner.update(spinner.task_ids[0], description=line[: _console.width - 14])

        return ensure_image(show)


def _drill(kind: type[Cluster], image: Path, scenario: str, stock: bool, limit_s: float) -> Outcome:
    _console.print(f"\n{kind.title} {'as it comes' if stock else 'with mulligan'}: {scenario}", style="bold")
    with ExitStack() as stack:
        with _stage("Booting a controller, two login hosts and three workers"):
            cluster = stack.enter_context(kind(image))
        if not stock:
            with _stage("mulligan init, export, install, serve and doctor"):
                cluster.install()
        with _stage(f"Starting a job, and letting it run for {JOB_AGE_S} s"):
            job = start_job(cluster)
        with _spinner("Watching. Ctrl-C stops and cleans up"):
            outcome = SCENARIOS[scenario](cluster, job, limit_s, _show_line)
    _console.print(outcome.text, style="bold green" if outcome.good else "bold red")
    return outcome


def _show_line(seconds: float, who: str, what: str) -> None:
    _console.print(Text.assemble((f"{seconds:8.2f} s  ", "cyan"), (f"{who:14}", "dim"), what))


@contextmanager
def _stage(text: str) -> Iterator[None]:
    _console.print(text)
    with _spinner(""):
        yield


def _spinner(text: str) -> Progress:
    columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    spinner = Progress(*columns, console=_console, transient=True, disable=not _console.is_terminal)
    spinner.add_task(text)
    return spinner
