"""Each training source's share of the tokens that exist, beside its share of the tokens that a trainer draws."""

import math

import numpy as np
from matplotlib.ticker import PercentFormatter

from data_pipeline.formats.published import Blend, Ingredient
from data_pipeline.progress import compact
from data_pipeline.reports.figures import KEPT, new_axes, png_of


def draw_mix(blend: Blend) -> bytes:
    sources = sorted(blend.sources_for("train"), key=lambda source: source.share)
    axes = new_axes("Sources in the blend", height=1.5 + 0.5 * len(sources))
    rows = np.arange(len(sources))
    shares, available = [source.share for source in sources], [source.tokens / blend.tokens for source in sources]
    drawn = axes.barh(rows + 0.19, shares, 0.36, color=KEPT, label="drawn in training")
    held = axes.barh(rows - 0.19, available, 0.36, color="#c4c9cf", label="in the datasets")
    axes.bar_label(drawn, [_label(source) for source in sources], padding=3, fontsize=8)
    axes.bar_label(held, [f"{compact(source.tokens)} tokens" for source in sources], padding=3, fontsize=8)
    axes.set_yticks(rows, [source.source for source in sources], parse_math=False)
    widest = max(shares + available)
    axes.set_xlim(0, widest * 1.8)
    axes.set_xticks([tick for tick in axes.get_xticks() if tick <= min(1, widest * 1.8)])
    axes.set_xlabel("Share of tokens", fontsize=9)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return png_of(axes)


def _label(source: Ingredient) -> str:
    capped = " (the cap)" if source.max_epochs and math.isclose(source.epochs, source.max_epochs) else ""
    return f"{source.share:.1%}: {compact(source.drawn)} tokens, {source.epochs:.2f} epochs{capped}"
