"""What the benchmarks share: the choice of scheduler, and their tables."""

import statistics
from collections.abc import Mapping, Sequence

import click

from mulligan.drill.cluster import Cluster
from mulligan.drill.schedulers import CLUSTERS

scheduler_option = click.option("--scheduler", type=click.Choice(list(CLUSTERS)), help="Only this one.")


def schedulers(name: str | None) -> list[type[Cluster]]:
    return [CLUSTERS[name]] if name else list(CLUSTERS.values())


def spread(values: Sequence[float]) -> str:
    """The median, and the least and most."""
    return f"{statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})" if values else ""


def table(columns: Mapping[str, Mapping[str, str]], corner: str = "") -> None:
    """Prints Markdown. Each column has its cells by the name of their row."""
    rows = dict.fromkeys(row for cells in columns.values() for row in cells)
    click.echo(f"\n| {corner} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for row in rows:
        click.echo(f"| {row} | {' | '.join(cells.get(row, '') for cells in columns.values())} |")
    click.echo()
