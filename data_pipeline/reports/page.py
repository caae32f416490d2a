"""The HTML report: one file with its plots inside, and no script."""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jinja2

from data_pipeline.formats.published import Blend, Dataset
from data_pipeline.progress import counted, duration
from data_pipeline.selection.reasons import MEANINGS
from data_pipeline.selection.summary import Selection


@dataclass(frozen=True)
class SourcePage:
    dataset: Dataset
    selection: Selection
    skipped: dict[str, str]

    @property
    def settings(self) -> list[tuple[str, str]]:
        return list(flattened(self.dataset.reading | self.dataset.settings))


def data_uri(png: bytes) -> str:
    return f"data:image/png;base64,{_base64(png)}"


def render_report(
    pages: list[SourcePage],
    missing: list[str],
    blend: Blend | None,
    blend_plot: bytes | None,
    media: dict[str, str | None],
) -> str:
    """`missing` names the sources that have nothing published. `media` has each multimodal source's HTML, if any."""
    values = {"pages": pages, "missing": missing, "blend": blend, "blend_plot": blend_plot, "media": media}
    return render("report.html.jinja", meanings=MEANINGS, **values)


def render(template: str, **values: Any) -> str:
    """Escapes all that it is given."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("data_pipeline.reports", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format, "data_uri": data_uri}
    environment.filters |= {"base64": _base64, "counted": counted, "duration": duration}
    return environment.get_template(template).render(values)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)
