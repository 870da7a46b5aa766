"""What the benchmarks share: the choice of scheduler, and their tables."""

import statistics
from collections.abc import Mapping, Sequence

import click

from mulligan.drill.cluster import Cluster
from mulligan.drill.schedulers import CLUSTERS

Cells = Mapping[str, Mapping[str, str]]
scheduler_option = click.option("--scheduler", type=click.Choice(list(CLUSTERS)), help="Only this one.")


def schedulers(name: str | None) -> list[type[Cluster]]:
    return [CLUSTERS[name]] if name else list(CLUSTERS.values())


def spread(values: Sequence[float]) -> str:
    """The median, and the least and most."""
    return f"{statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})" if values else ""


def table(columns: Cells, corner: str = "") -> None:
    """Each column has its cells by the name of their row."""
    table_of_rows(_turned(columns), corner, list(columns))


def table_of_rows(rows: Cells, corner: str = "", columns: Sequence[str] = ()) -> None:
    """Prints Markdown. Each row has its cells by the name of their column."""
    columns = columns or list(_turned(rows))
    click.echo(f"\n| {corner} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for row, cells in rows.items():
        click.echo(f"| {row} | {' | '.join(cells.get(column, '') for column in columns)} |")
    click.echo()


def _turned(cells: Cells) -> Cells:
    names = dict.fromkeys(name for line in cells.values() for name in line)
    return {name: {title: line[name] for title, line in cells.items() if name in line} for name in names}
