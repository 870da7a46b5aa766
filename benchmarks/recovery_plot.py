"""Draws each run of recovery.py as a dot."""

import statistics
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

Samples = dict[str, list[float]]
_TICKS_S = (2, 3, 5, 10, 20, 50)


def draw(by_scheduler: dict[str, Samples], file: Path) -> None:
    figure = Figure(figsize=(8, 0.6 + 1.5 * len(by_scheduler)), layout="constrained")
    panels = figure.subplots(len(by_scheduler), sharex=True, squeeze=False)[:, 0]
    for panel, (title, setups) in zip(panels, by_scheduler.items(), strict=True):
        for row, seconds in enumerate(setups.values()):
            panel.scatter(seconds, [row] * len(seconds), alpha=0.5, linewidths=0)
            panel.plot([statistics.median(seconds)] * 2, [row - 0.3, row + 0.3], color="black")
        panel.set(xscale="log", xlim=(1.8, 70), ylim=(len(setups) - 0.5, -0.5))
        panel.set_title(title, loc="left")
        panel.set_yticks(range(len(setups)), list(setups))
        panel.set_xticks(_TICKS_S, list(map(str, _TICKS_S)))
        panel.minorticks_off()
        panel.grid(axis="x", alpha=0.3)
    panels[-1].set_xlabel("Seconds from the power loss until the job runs again. The bar is the median")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mulligan"}):
        figure.savefig(file, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
