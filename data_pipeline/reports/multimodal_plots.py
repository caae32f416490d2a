"""A multimodal source's distributions of length and of tiles."""

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator

from data_pipeline.multimodal.lengths import Fit
from data_pipeline.progress import compact
from data_pipeline.reports.figures import KEPT, new_axes, png_of

BINS = 50
FITS = {
    Fit.WHOLE: ("whole", KEPT),
    Fit.FEWER_TILES: ("with fewer tiles", "#8fc9a8"),
    Fit.CUT: ("text cut", "#f2c14e"),
    Fit.TOO_LONG: ("too long", "#e8743b"),
}


def draw_plots(
    source: str, tokens: np.ndarray, tiles: np.ndarray, fits: np.ndarray, *, exact: bool
) -> dict[str, bytes]:
    """PNG files by name."""
    label = "Tokens in a sample, placeholders included" + ("" if exact else " (estimated)")
    plots = {"length.png": _histogram(f"{source}: length", label, tokens, fits)}
    if tiles.any():
        plots["tiles.png"] = _histogram(f"{source}: tiles", "Tiles in a sample, thumbnails included", tiles, fits)
    return plots


def _histogram(title: str, label: str, values: np.ndarray, fits: np.ndarray) -> bytes:
    """Samples that are too long may be of any length, so they do not stretch the axis far."""
    axes = new_axes(title)
    top = int(min(values.max(), 2 * values[fits != Fit.TOO_LONG].max(initial=0) or values.max()))
    width = top // BINS + 1
    bottom = np.zeros(top // width + 1)
    for fit, (name, colour) in FITS.items():
        if len(group := values[fits == fit]):
            counts = np.bincount(group.clip(0, top) // width, minlength=len(bottom))
            middles = np.arange(len(bottom)) * width + (width - 1) / 2
            axes.bar(middles, counts, 0.9 * width, bottom, color=colour, label=f"{name} ({len(group):,})")
            bottom += counts
    axes.set_xlabel(label + ("; the last bar holds all beyond" if values.max() > top else ""), fontsize=9)
    axes.set_ylabel("Samples", fontsize=9)
    axes.set_ylim(0, bottom.max() * 1.08)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(10, steps=[1, 2, 5, 10], integer=True))
        axis.set_major_formatter(FuncFormatter(lambda value, _: compact(value)))
    return png_of(axes)
