"""The look that all plots share. Figures are drawn without pyplot, so they need no display and keep no global state."""

import io
import warnings

from matplotlib.axes import Axes
from matplotlib.figure import Figure

KEPT = "#2a6fb0"
INK = "#333333"


def new_axes(title: str, *, height: float = 3.7) -> Axes:
    axes = Figure(figsize=(6, height), dpi=150, layout="constrained").add_subplot()
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8.5)
    return axes


def png_of(axes: Axes) -> bytes:
    """The plot as a PNG image, with the legend below it, where it covers nothing."""
    figure, buffer = axes.get_figure(root=True), io.BytesIO()
    assert figure
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8, markerscale=2)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # A source named in another script.
        figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()
