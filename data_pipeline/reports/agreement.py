"""The joint plot of a source's signals: each pair's ranks against each other."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from data_pipeline.reports.figures import KEPT, png_of
from data_pipeline.selection.summary import Pair

MOST_POINTS = 2_000
DROPPED = "#e8743b"

Points = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each document, in random order: its quantile by the first signal and by the second, and whether it is kept."""


def draw_agreement(source: str, pairs: list[Pair], points: dict[tuple[str, str], Points]) -> bytes:
    across, down = (list(dict.fromkeys(pair.columns[side] for pair in pairs)) for side in (0, 1))
    figure = Figure(figsize=(6, 3.7 if len(down) == 1 else 6), dpi=150, layout="constrained")
    figure.suptitle(
        f"{source}: signals, by quantile", x=0.02, ha="left", fontsize=11, fontweight="bold", parse_math=False
    )
    grid, font = figure.add_gridspec(len(down), len(across)), 9 - len(down) / 2
    for pair in pairs:
        column, row = across.index(pair.columns[0]), down.index(pair.columns[1])
        axes, (x, y, kept) = figure.add_subplot(grid[row, column]), (a[:MOST_POINTS] for a in points[pair.columns])
        size = float(np.clip(8_000 / len(x), 4, 16)) / len(down)
        axes.scatter(x, y, size, np.where(kept, KEPT, DROPPED), alpha=0.65, lw=0)
        axes.set(xlim=(0, 1), ylim=(0, 1), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
        axes.tick_params(labelsize=7, labelleft=column == 0, labelbottom=row == len(down) - 1)
        axes.set_title(f"ρ = {pair.correlation:.2f}", pad=2, fontsize=font, parse_math=False)
        axes.set_xlabel(pair.columns[0][:24] * (row == len(down) - 1), fontsize=font, parse_math=False)
        axes.set_ylabel(pair.columns[1][:24] * (column == 0), fontsize=font, parse_math=False)
    for label, colour in (("kept", KEPT), ("dropped", DROPPED)):
        axes.add_line(Line2D([], [], color=colour, marker="o", markersize=2.5, lw=0, label=label))
    return png_of(axes)
