"""One source's distributions of perplexity and length, with kept and dropped documents apart and the cuts marked."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from data_pipeline.progress import compact
from data_pipeline.reports.figures import INK, KEPT, new_axes, png_of
from data_pipeline.selection.reasons import Reason
from data_pipeline.selection.summary import Cut

BINS = 60
MOST_POINTS = 8_000
COLOURS = {
    Reason.KEPT: KEPT,
    Reason.DUPLICATE: "#6b6b6b",
    Reason.TOO_SHORT: "#8fc9a8",
    Reason.TOO_LONG: "#1b8a5a",
    Reason.NON_FINITE_SCORE: "#000000",
    Reason.PERPLEXITY_LOW: "#7b3294",
    Reason.PERPLEXITY_HIGH: "#a50f15",
    Reason.QUANTILE_LOW: "#f2c14e",
    Reason.QUANTILE_HIGH: "#e8743b",
    Reason.GAUSSIAN: "#d9a5c9",
    Reason.TOKEN_BUDGET: "#c4c9cf",
}
AXIS_LABELS = {"tokens": "Length in training tokens", "perplexity": "Perplexity"}


def draw_distributions(
    source: str, tokens: np.ndarray, perplexity: np.ndarray | None, reasons: np.ndarray, cuts: list[Cut]
) -> dict[str, bytes]:
    """PNG files by name. Records without text have neither a length nor a perplexity, and are left out."""
    plots = {}
    scored = np.zeros(0, bool) if perplexity is None else np.isfinite(perplexity)
    if perplexity is not None:
        title = f"{source}: perplexity"
        plots["perplexity.png"] = _histogram(title, "perplexity", perplexity[scored], reasons[scored], cuts)
    plots["length.png"] = _histogram(f"{source}: length", "tokens", tokens[tokens > 0], reasons[tokens > 0], cuts)
    if perplexity is not None:
        plots["length_perplexity.png"] = _scatter(source, tokens[scored], perplexity[scored], reasons[scored], cuts)
    return plots


def _histogram(title: str, column: str, values: np.ndarray, reasons: np.ndarray, cuts: list[Cut]) -> bytes:
    axes = new_axes(title)
    low, high = _range(values, column, cuts)
    cuts = [cut for cut in cuts if cut.column == column and low <= cut.value <= high]
    edges = _edges(low, high, min(BINS, max(12, len(values) // 5)), cuts, whole=column == "tokens")
    bottom = np.zeros(len(edges) - 1)
    for reason, colour in COLOURS.items():
        if len(group := values[reasons == reason]):
            top = bottom + np.histogram(group.clip(edges[0], edges[-1]), edges)[0]
            axes.stairs(top, edges, baseline=bottom, fill=True, color=colour, lw=0, label=_label(reason, len(group)))
            bottom = top
    axes.set(xscale="log", xlim=(edges[0], edges[-1]), ylim=(0, bottom.max() * 1.08))
    axes.set_ylabel("Documents", fontsize=9)
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: compact(value)))
    _log_axis(axes.xaxis, column, low, high, clipped=values.min() < low or values.max() > high)
    _mark(axes, cuts, vertical=True)
    return png_of(axes)


def _edges(low: float, high: float, bins: int, cuts: list[Cut], *, whole: bool) -> np.ndarray:
    """Nearly equal bins on a log scale, of which none straddles a cut. Whole numbers fall inside their bins."""
    nudge = 0.5 if whole else 1e-9
    stops = np.unique([low, high, *(cut.value + (nudge if cut.drops_above else -nudge) for cut in cuts)])
    counts = np.maximum(1, np.round(bins * np.diff(np.log(stops)) / np.log(high / low))).astype(int)
    edges = np.concatenate([np.geomspace(a, b, n + 1) for a, b, n in zip(stops, stops[1:], counts, strict=False)])
    return np.unique(np.floor(edges) + 0.5 if whole else edges)


def _scatter(source: str, tokens: np.ndarray, perplexity: np.ndarray, reasons: np.ndarray, cuts: list[Cut]) -> bytes:
    shown = np.random.default_rng(0).choice(len(tokens), min(len(tokens), MOST_POINTS), replace=False)
    sampled = f" ({len(shown):,} at random)" if len(shown) < len(tokens) else ""
    axes = new_axes(f"{source}: length against perplexity{sampled}")
    across, up = _range(tokens, "tokens", cuts), _range(perplexity, "perplexity", cuts)
    size = float(np.clip(6_000 / len(shown), 2.5, 12))
    for reason, colour in COLOURS.items():
        if count := int((reasons == reason).sum()):
            group = shown[reasons[shown] == reason]
            x, y = tokens[group].clip(*across), perplexity[group].clip(*up)
            axes.scatter(x, y, size, colour, alpha=0.65, lw=0, clip_on=False, label=_label(reason, count))
    axes.set(xscale="log", yscale="log", xlim=across, ylim=up)
    for axis, column, (low, high) in ((axes.xaxis, "tokens", across), (axes.yaxis, "perplexity", up)):
        _log_axis(axis, column, low, high, clipped=False)
        visible = [cut for cut in cuts if cut.column == column and low <= cut.value <= high]
        _mark(axes, visible, vertical=column == "tokens")
    return png_of(axes)


def _range(values: np.ndarray, column: str, cuts: list[Cut]) -> tuple[float, float]:
    """All the values and the cuts among them, unless a few lie so far out that they would squeeze the rest."""
    least, low, high, most = np.quantile(values, [0, 0.005, 0.995, 1], method="nearest").tolist()
    among = [cut.value for cut in cuts if cut.column == column and least / 1.2 <= cut.value <= most * 1.2]
    low, high = min([max(least, low / 10), *among]), max([min(most, high * 10), *among])
    margin = max(1.1, (high / low) ** 0.06)  # Room for a cut's label.
    return low / margin, high * margin


def _log_axis(axis: Axis, column: str, low: float, high: float, *, clipped: bool) -> None:
    span = high / low
    steps = (1,) if span > 3_000 else (1, 2, 5) if span > 8 else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps) if span > 2 else MaxNLocator(5))
    axis.set_major_formatter(FuncFormatter(lambda value, _: compact(value)))
    axis.set_minor_formatter(NullFormatter())
    axis.set_label_text(AXIS_LABELS[column] + " (outliers are counted at the ends)" * bool(clipped), fontsize=9)


def _mark(axes: Axes, cuts: list[Cut], *, vertical: bool) -> None:
    """Each label stands on the side that its cut drops."""
    for cut in cuts:
        (axes.axvline if vertical else axes.axhline)(cut.value, color=INK, lw=0.9, ls="--")
        away = 3 if cut.drops_above else -3
        axes.annotate(
            f"{cut.setting}: {cut.value:,.0f}" if cut.column == "tokens" else f"{cut.setting}: {cut.value:.4g}",
            (cut.value, 0.99) if vertical else (0.92, cut.value),
            xycoords=("data", "axes fraction") if vertical else ("axes fraction", "data"),
            xytext=(away, 0) if vertical else (0, away),
            textcoords="offset points",
            rotation=90 if vertical else 0,
            ha="left" if vertical and cut.drops_above else "right",
            va="bottom" if not vertical and cut.drops_above else "top",
            fontsize=8,
            color=INK,
            bbox={"facecolor": "white", "alpha": 0.75, "lw": 0, "pad": 1},
        )


def _label(reason: Reason, count: int) -> str:
    return f"{reason.label} ({count:,})"
