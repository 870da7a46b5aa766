"""What `mulligan run` costs over the bare command, and how long the commands on runs take.

It installs this checkout's HEAD from its git URL, with no extras, into a fresh virtual environment."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from report import table_of_rows

CHECKOUT = Path(__file__).resolve().parents[1]


def install(folder: Path) -> str:
    head = subprocess.check_output(["git", "-C", CHECKOUT, "rev-parse", "HEAD"], text=True).strip()
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", f"git+file://{CHECKOUT}@{head}"], check=True)
    return str(folder / "bin/mulligan")


def time_ms(argv: list[str], code: int = 0) -> float:
    began = time.perf_counter()
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == code, done.stderr
    return (time.perf_counter() - began) * 1000


def summary(times_ms: list[float]) -> str:
    median, p95 = statistics.median(times_ms), statistics.quantiles(times_ms, n=20, method="inclusive")[-1]
    return f"{median:.0f} ({p95:.0f})"


def fill(mulligan: str, folder: Path, count: int) -> str:
    """With copies of a real finished run's record. Returns the id of one more, which is retained."""
    time_ms([mulligan, "run", "true"])
    (finished,) = folder.glob("run-*.json")
    for number in range(count - 2):
        (folder / f"run-{number:06x}.json").write_bytes(finished.read_bytes())
    time_ms([mulligan, "run", "--error-policy", "retain", "false"], 1)
    return json.loads(subprocess.check_output([mulligan, "explain", "last", "--json"]))["jobs"][0]["job"]


def measure(mulligan: str, folder: Path, count: int, times: int) -> dict[str, list[float]]:
    os.environ["MULLIGAN_RUNS_DIR"] = str(folder)
    id, rows = fill(mulligan, folder, count), {}
    for words in (f"set {id} max_attempts=5", f"resume {id}", f"explain {id}", "explain last", "runs", "runs --all"):
        code = int(words.startswith("resume"))
        rows[f"`{words.replace(id, 'RUN')}`"] = [time_ms([mulligan, *words.split()], code) for _ in range(times // 5)]
    run = [mulligan, "run", "--error-policy", "restart", "--max-attempts", "3", "--", "true"]
    pruning = []
    for _ in range(times // 5):
        (folder / f".pruned-{os.geteuid()}").unlink(missing_ok=True)
        pruning.append(time_ms(run) - time_ms(["true"]))
    over = [time_ms(run) - time_ms(["true"]) for _ in range(times)]
    return {"`run`, over the bare command (limit 60)": over, "The same, once an hour, when it prunes": pruning} | rows


@click.command(help=__doc__)
@click.option("--times", type=click.IntRange(10), default=100, show_default=True)
def main(times: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        mulligan = install(Path(folder, "venv"))
        few, many = (measure(mulligan, Path(folder, f"runs-{count}"), count, times) for count in (10, 10_000))
    rows = {what: {"10 recorded runs": summary(few[what]), "10,000": summary(many[what])} for what in few}
    table_of_rows(rows, "Median ms (95th percentile)")


if __name__ == "__main__":
    main()
