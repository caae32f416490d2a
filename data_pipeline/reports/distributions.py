"""One source's distributions of perplexity and length, with kept and dropped documents apart and the cuts marked."""

import re
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from data_pipeline.progress import compact
from data_pipeline.reports.figures import INK, KEPT, new_axes, png_of
from data_pipeline.selection.documents import Documents
from data_pipeline.selection.summary import Cut

BINS = 60
MOST_POINTS = 8_000
# A column whose largest value is this many times its median gets a log scale.
LONG_TAIL = 20
COLOURS = {
    "kept": KEPT,
    "duplicate": "#6b6b6b",
    "held_out": "#f781bf",
    "language": "#17becf",
    "gopher_quality": "#8c564b",
    "gopher_repetition": "#c9a27e",
    "c4": "#9a9b1f",
    "contaminated": "#e6194b",
    "near_duplicate": "#3b3b58",
    "too_short": "#8fc9a8",
    "too_long": "#1b8a5a",
    "column_missing": "#a6cee3",
    "column_low": "#b39ddb",
    "column_high": "#d6339a",
    "column_excluded": "#6a3d9a",
    "non_finite_score": "#000000",
    "perplexity_low": "#7b3294",
    "perplexity_high": "#a50f15",
    "quantile_low": "#f2c14e",
    "quantile_high": "#e8743b",
    "gaussian": "#d9a5c9",
    "token_budget": "#c4c9cf",
}
SPARE_COLOURS = ("#00695c", "#b8860b", "#7fb3d5", "#5d4037")
"""The colours for the reasons of other steps."""
MOST_BARS = 15
# These columns always get a log scale.
AXIS_LABELS = {"tokens": "Length in training tokens", "perplexity": "Perplexity"}


class _Fates(NamedTuple):
    """Each plotted document's reason, as its place in `names`."""

    reasons: np.ndarray
    names: Sequence[str]

    def groups(self) -> Iterator[tuple[np.ndarray, dict[str, str]]]:
        """For each reason that occurs: which documents have it, and its colour and label."""
        spare = cycle(SPARE_COLOURS)
        for number, name in enumerate(self.names):
            colour = COLOURS.get(name) or next(spare)
            if count := int((members := self.reasons == number).sum()):
                yield members, {"color": colour, "label": f"{name} ({count:,})"}


def draw_distributions(source: str, documents: Documents, columns: list[str], cuts: list[Cut]) -> dict[str, bytes]:
    """PNG files by name. `columns` has `tokens`, and may have `perplexity` and others."""
    plots = {}

    def fates(where: np.ndarray | slice) -> _Fates:
        return _Fates(documents.reasons[where], documents.names)

    for number, column in enumerate(columns):
        name = {"tokens": "length", "perplexity": column}.get(column)
        file = name or f"column_{number}_{re.sub(r'[^A-Za-z0-9]+', '_', column)[:60]}"
        title = f"{source}: {name or column}"
        if column in documents.texts:
            plots[f"{file}.png"] = _bars(title, documents.texts[column].cast(pa.string()), fates(slice(None)))
        elif (known := np.isfinite(values := documents[column])).any():
            if name is None and np.isin(values[known], (0, 1)).all():
                words = pa.chunked_array([pa.array(np.where(values == 1, "1 (true)", "0 (false)"), mask=~known)])
                plots[f"{file}.png"] = _bars(title, words, fates(slice(None)))
            else:
                plots[f"{file}.png"] = _histogram(title, column, values[known], fates(known), cuts)
    if "perplexity.png" in plots:
        known = np.isfinite(perplexity := documents["perplexity"])
        plots["length_perplexity.png"] = _scatter(
            source, documents.tokens[known], perplexity[known], fates(known), cuts
        )
    return plots


def _bars(title: str, values: pa.ChunkedArray, fates: _Fates) -> bytes:
    """A bar for each of the commonest values, and one for all the others."""
    counts = pa.Table.from_struct_array(values.value_counts()).sort_by(
        [("counts", "descending"), ("values", "ascending")]
    )
    shown = counts["values"][:MOST_BARS].combine_chunks()
    labels = ["(none)" if value is None else _short(value) for value in shown.to_pylist()]
    labels += [f"({len(counts) - MOST_BARS:,} others)"] if len(counts) > MOST_BARS else []
    bars, left = pc.index_in(values, value_set=shown).fill_null(MOST_BARS).to_numpy(), np.zeros(len(labels))
    axes = new_axes(title, height=1.7 + 0.2 * len(labels))
    for members, style in fates.groups():
        widths = np.bincount(bars[members], minlength=len(labels))
        axes.barh(range(len(labels)), widths, left=left, color=style["color"], label=style["label"])
        left = left + widths
    for bar, total in enumerate(left):
        axes.annotate(f"{total:,.0f}", (total, bar), (3, 0), textcoords="offset points", va="center", fontsize=8)
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlim=(0, max(left.max(), 1) * 1.12))
    axes.set_xlabel("Documents", fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return png_of(axes)


def _short(value: str) -> str:
    plain = "".join(character if character.isprintable() else " " for character in value[:28])
    return plain + "…" if len(value) > 28 else plain if plain.strip() else repr(plain)


def _histogram(title: str, column: str, values: np.ndarray, fates: _Fates, cuts: list[Cut]) -> bytes:
    axes = new_axes(title)
    is_log = column in AXIS_LABELS or (values.min() > 0 and values.max() > LONG_TAIL * np.median(values))
    low, high = _range(values, column, cuts) if is_log else _linear_range(values)
    cuts = [cut for cut in cuts if cut.column == column and low <= cut.value <= high]
    bins = min(BINS, max(12, len(values) // 5))
    edges = _edges(low, high, bins, cuts, whole=bool((values % 1 == 0).all()), is_log=is_log)
    bottom = np.zeros(len(edges) - 1)
    for members, style in fates.groups():
        top = bottom + np.histogram(values[members].clip(edges[0], edges[-1]), edges)[0]
        axes.stairs(top, edges, baseline=bottom, fill=True, color=style["color"], lw=0, label=style["label"])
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


def _scatter(source: str, tokens: np.ndarray, perplexity: np.ndarray, fates: _Fates, cuts: list[Cut]) -> bytes:
    shown = np.random.default_rng(0).choice(len(tokens), min(len(tokens), MOST_POINTS), replace=False)
    sampled = f" ({len(shown):,} at random)" if len(shown) < len(tokens) else ""
    axes = new_axes(f"{source}: length against perplexity{sampled}")
    across, up = _range(tokens, "tokens", cuts), _range(perplexity, "perplexity", cuts)
    size = float(np.clip(6_000 / len(shown), 2.5, 12))
    for members, style in fates.groups():
        group = shown[members[shown]]
        x, y = tokens[group].clip(*across), perplexity[group].clip(*up)
        axes.scatter(x, y, size, style["color"], alpha=0.65, lw=0, clip_on=False, label=style["label"])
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
