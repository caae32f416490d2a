"""One source's distributions of perplexity and length, with kept and dropped documents apart and the cuts marked."""

import re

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
# A column whose largest value is this many times its median gets a log scale.
LONG_TAIL = 20
COLOURS = {
    Reason.KEPT: KEPT,
    Reason.DUPLICATE: "#6b6b6b",
    Reason.LANGUAGE: "#17becf",
    Reason.GOPHER_QUALITY: "#8c564b",
    Reason.GOPHER_REPETITION: "#c9a27e",
    Reason.C4: "#9a9b1f",
    Reason.CONTAMINATED: "#e6194b",
    Reason.NEAR_DUPLICATE: "#3b3b58",
    Reason.TOO_SHORT: "#8fc9a8",
    Reason.TOO_LONG: "#1b8a5a",
    Reason.COLUMN_MISSING: "#a6cee3",
    Reason.COLUMN_LOW: "#b39ddb",
    Reason.COLUMN_HIGH: "#d6339a",
    Reason.NON_FINITE_SCORE: "#000000",
    Reason.PERPLEXITY_LOW: "#7b3294",
    Reason.PERPLEXITY_HIGH: "#a50f15",
    Reason.QUANTILE_LOW: "#f2c14e",
    Reason.QUANTILE_HIGH: "#e8743b",
    Reason.GAUSSIAN: "#d9a5c9",
    Reason.TOKEN_BUDGET: "#c4c9cf",
}
# These always have one.
AXIS_LABELS = {"tokens": "Length in training tokens", "perplexity": "Perplexity"}


def draw_distributions(
    source: str, columns: dict[str, np.ndarray], reasons: np.ndarray, cuts: list[Cut]
) -> dict[str, bytes]:
    """PNG files by name. `columns` has `tokens`, and may have `perplexity` and others."""
    plots = {}
    for number, (column, values) in enumerate(columns.items()):
        name = {"tokens": "length", "perplexity": column}.get(column)
        if (known := np.isfinite(values)).any():
            file = name or f"column_{number}_{re.sub(r'[^A-Za-z0-9]+', '_', column)[:60]}"
            plots[f"{file}.png"] = _histogram(
                f"{source}: {name or column}", column, values[known], reasons[known], cuts
            )
    if "perplexity.png" in plots:
        known = np.isfinite(perplexity := columns["perplexity"])
        plots["length_perplexity.png"] = _scatter(
            source, columns["tokens"][known], perplexity[known], reasons[known], cuts
        )
    return plots


def _histogram(title: str, column: str, values: np.ndarray, reasons: np.ndarray, cuts: list[Cut]) -> bytes:
    axes = new_axes(title)
    is_log = column in AXIS_LABELS or (values.min() > 0 and values.max() > LONG_TAIL * np.median(values))
    low, high = _range(values, column, cuts) if is_log else _linear_range(values)
    cuts = [cut for cut in cuts if cut.column == column and low <= cut.value <= high]
    bins = min(BINS, max(12, len(values) // 5))
    edges = _edges(low, high, bins, cuts, whole=bool((values % 1 == 0).all()), is_log=is_log)
    bottom = np.zeros(len(edges) - 1)
    for reason, colour in COLOURS.items():
        if len(group := values[reasons == reason]):
            top = bottom + np.histogram(group.clip(edges[0], edges[-1]), edges)[0]
            axes.stairs(top, edges, baseline=bottom, fill=True, color=colour, lw=0, label=_label(reason, len(group)))
            bottom = top
    axes.set(xscale="log" if is_log else "linear", xlim=(edges[0], edges[-1]), ylim=(0, bottom.max() * 1.08))
    axes.set_ylabel("Documents", fontsize=9)
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: compact(value)))
    _label_axis(axes.xaxis, column, low, high, clipped=values.min() < low or values.max() > high)
    _mark(axes, cuts, vertical=True)
    return png_of(axes)


def _edges(low: float, high: float, bins: int, cuts: list[Cut], *, whole: bool, is_log: bool) -> np.ndarray:
    """Nearly equal bins, of which none straddles a cut. Whole numbers fall inside their bins."""
    nudge = 0.5 if whole else 1e-9
    stops = np.unique([low, high, *(cut.value + (nudge if cut.drops_above else -nudge) for cut in cuts)])
    widths, space = np.diff(np.log(stops) if is_log else stops), np.geomspace if is_log else np.linspace
    counts = np.maximum(1, np.round(bins * widths / widths.sum())).astype(int)
    edges = np.concatenate([space(a, b, n + 1) for a, b, n in zip(stops, stops[1:], counts, strict=False)])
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
        _label_axis(axis, column, low, high, clipped=False)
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


def _linear_range(values: np.ndarray) -> tuple[float, float]:
    least, low, high, most = np.quantile(values, [0, 0.005, 0.995, 1], method="nearest").tolist()
    low, high = max(least, low - (high - low)), min(most, high + (high - low))
    margin = max(0.06 * (high - low), bool((values % 1 == 0).all())) or 1
    return low - margin, high + margin


def _label_axis(axis: Axis, column: str, low: float, high: float, *, clipped: bool) -> None:
    if axis.get_scale() == "log":
        span = high / low
        steps = (1,) if span > 3_000 else (1, 2, 5) if span > 15 else (1, 1.5, 2, 3, 4, 5, 7)
        axis.set_major_locator(LogLocator(subs=steps) if span > 2 else MaxNLocator(5))
        axis.set_major_formatter(FuncFormatter(lambda value, _: compact(value)))
        axis.set_minor_formatter(NullFormatter())
    label = AXIS_LABELS.get(column, column) + " (outliers are counted at the ends)" * bool(clipped)
    axis.set_label_text(label, fontsize=9, parse_math=False)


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
            parse_math=False,
            bbox={"facecolor": "white", "alpha": 0.75, "lw": 0, "pad": 1},
        )


def _label(reason: Reason, count: int) -> str:
    return f"{reason.label} ({count:,})"
