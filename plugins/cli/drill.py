"""`mulligan drill`."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from ..common.durations import parse_duration
from ..common.errors import MulliganError
from ..drill.chaos import SETTINGS, Soak, make_cluster
from ..drill.chaos_checker import Findings
from ..drill.cluster import Cluster
from ..drill.image import ensure_image
from ..drill.scenarios import JOB_AGE_S, SCENARIOS, Outcome, start_job
from ..drill.schedulers import CLUSTERS
from ..drill.workloads import WORKLOADS, Result, prepare_alerts, run_workload, shortfalls

_console = Console(highlight=False, markup=False, soft_wrap=True)
_LIMIT_S = 240
_STOCK_LIMIT_S = 7200
_QUEUE_S = 1200
_PATIENCE_S = 180
"""Over the two minutes for which Slurm delays a job that it has requeued itself."""
_FAULTS = 200
_JOBS_PER_FAULT = 5
_EXAMPLES = 5


def run_drill(scenario: str, schedulers: list[str], stock: bool, limit: str | None) -> bool:
    """Whether mulligan kept its promise. Stock makes none."""
    limit_s = _limit_s(limit, _STOCK_LIMIT_S if stock else _LIMIT_S)
    _stop_on_signals()
    image = _image()
    if scenario in WORKLOADS:
        results = [_compare(CLUSTERS[name], image, scenario, stock, _limit_s(limit, _QUEUE_S)) for name in schedulers]
        return all(results)
    outcomes = [_drill(CLUSTERS[name], image, scenario, stock, limit_s) for name in schedulers]
    return stock or all(outcome.good for outcome in outcomes)


def run_chaos(
    schedulers: list[str], stock: bool, limit: str | None, seed: int | None, faults: int | None, jobs: int | None
) -> bool:
    """Whether mulligan kept its promises."""
    patience_s = _limit_s(limit, _PATIENCE_S)
    seed, faults = 1 if seed is None else seed, faults or _FAULTS
    jobs = jobs or _JOBS_PER_FAULT * faults
    _stop_on_signals()
    image = _image()
    results = [_soak(CLUSTERS[name], image, stock, patience_s, seed, faults, jobs) for name in schedulers]
    return stock or all(findings.promises_kept for findings in results)


def _limit_s(limit: str | None, default_s: float) -> float:
    try:
        return parse_duration(limit) if limit else default_s
    except ValueError as error:
        raise MulliganError(f"--limit: {error}.") from None


def _stop_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def _image() -> Path:
    stages: list[str] = []
    with _spinner("Looking for the hosts' image") as spinner:

        def show(line: str) -> None:
            if (stage := line.partition(":")[0]) not in stages:
                stages.append(stage)
                _console.print(f"Building the hosts' image, once: {stage}")
            _describe(spinner, line)

        return ensure_image(show)


def _drill(kind: type[Cluster], image: Path, scenario: str, stock: bool, limit_s: float) -> Outcome:
    with _booted(kind(image), scenario, stock) as cluster:
        with _stage(f"Starting a job, and letting it run for {JOB_AGE_S} s"):
            job = start_job(cluster)
        with _spinner("Watching. Ctrl-C stops and cleans up"):
            outcome = SCENARIOS[scenario](cluster, job, limit_s, _show_line)
    _console.print(outcome.text, style="bold green" if outcome.good else "bold red")
    return outcome


def _compare(kind: type[Cluster], image: Path, scenario: str, only_stock: bool, limit_s: float) -> bool:
    load, results = WORKLOADS[scenario], []
    for stock in (True,) if only_stock else (True, False):
        with _booted(kind(image), scenario, stock, prepare_alerts) as cluster, _spinner("Submitting") as spinner:
            show = partial(_describe, spinner)
            results.append(run_workload(cluster, load, limit_s, show))
    rows: dict[str, Callable[[Result], object]] = {
        f"Jobs lost, of {load.total}": lambda result: len(result.lost),
        "Of those, owners told why": lambda result: result.told,
        "Jobs failed by the bad worker": lambda result: result.bad_starts,
        "Extra runs": lambda result: result.extra_runs,
        "Hosts out at the end": lambda result: ", ".join(result.hosts_out) or "none",
        "Alerts": lambda result: len(result.alerts),
        "Seconds until the first": lambda result: "-" if result.alert_s is None else f"{result.alert_s:.1f}",
        "Seconds for the queue": lambda result: f"{result.took_s:.0f}",
    }
    table = Table("", *("stock", "mulligan")[: len(results)])
    for title, value in rows.items():
        table.add_row(title, *(str(value(result)) for result in results))
    _console.print(table, *(f"{host}: {reason}" for host, reason in results[-1].hosts_out.items()))
    faults = [] if only_stock else shortfalls(load, results[1], results[0])
    if not only_stock:
        text = f"mulligan fell short: {'; '.join(faults)}." if faults else "mulligan kept its promise."
        _console.print(text, style="bold red" if faults else "bold green")
    return not faults


def _describe(spinner: Progress, text: str) -> None:
    spinner.update(spinner.task_ids[0], description=text[: _console.width - 14])


def _soak(
    kind: type[Cluster], image: Path, stock: bool, patience_s: float, seed: int, faults: int, jobs: int
) -> Findings:
    with _booted(make_cluster(kind, image), f"chaos, seed {seed}", stock, lambda _: SETTINGS) as cluster:
        soak = Soak(cluster, seed, faults, jobs, _show_line)
        try:
            with _spinner("Soaking. Ctrl-C stops and cleans up"):
                findings = soak.run(patience_s)
        except MulliganError as error:
            raise MulliganError(f"{error}\nThe logs are in {soak.save_logs()}") from None
        _show_findings(findings, len(soak.inflicted), jobs, stock)
        if not findings.promises_kept:
            _console.print(f"The logs are in {soak.save_logs()}. Begin with timeline.txt.")
    return findings


def _show_findings(findings: Findings, faults: int, jobs: int, stock: bool) -> None:
    counted = {
        "Lost jobs": findings.lost,
        "Overlapping jobs": findings.overlapping,
        "Stuck jobs": findings.stuck,
        "Healthy hosts out of service": findings.out_of_service,
    }
    if not stock:
        counted["Overlaps under a dead guard and a cut (not promised)"] = findings.overlapping_unguarded
    totals = {"Faults": faults, "Jobs": jobs, "Jobs that started again": findings.restarted}
    table = Table(show_header=False)
    table.add_column()
    table.add_column(justify="right")
    for title, count in (totals | {title: len(lines) for title, lines in counted.items()}).items():
        table.add_row(title, str(count))
    _console.print(table)
    for title, lines in counted.items():
        more = [f"and {len(lines) - _EXAMPLES} more"] if len(lines) > _EXAMPLES else []
        if lines:
            _console.print("\n  ".join([f"{title}:", *lines[:_EXAMPLES], *more]))
    if not stock:
        text, style = ("kept its promises", "green") if findings.promises_kept else ("broke a promise", "red")
        _console.print(f"mulligan {text}.", style=f"bold {style}")


@contextmanager
def _booted(
    cluster: Cluster, what: str, stock: bool, settings: Callable[[Cluster], str] = lambda _: ""
) -> Iterator[Cluster]:
    with ExitStack() as stack:
        _console.print(f"\n{cluster.title} {'as it comes' if stock else 'with mulligan'}: {what}", style="bold")
        with _stage("Booting a controller, two login hosts and three workers"):
            stack.enter_context(cluster)
        if not stock:
            with _stage("mulligan init, export, install, serve and doctor"):
                cluster.install(settings(cluster))
        yield cluster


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
