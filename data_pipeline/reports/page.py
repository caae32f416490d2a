"""The HTML report: one file with its plots inside, and no script."""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from data_pipeline.formats.published import Blend, Dataset
from data_pipeline.progress import counted, duration
from data_pipeline.selection.summary import Selection


@dataclass(frozen=True)
class SourcePage:
    dataset: Dataset
    selection: Selection
    skipped: dict[str, str]
    meanings: dict[str, str]
    """The meaning of each drop reason."""

    @property
    def settings(self) -> list[tuple[str, str]]:
        return list(flattened(self.dataset.reading | self.dataset.settings))


def data_uri(png: bytes) -> str:
    return f"data:image/png;base64,{_base64(png)}"


def render_report(sections: dict[str, SourcePage | str | None], blend: Blend | None, blend_plot: bytes | None) -> str:
    """A source has a page of the usual kind, or HTML of its own, or None if nothing of it is published."""
    pages = [section for section in sections.values() if isinstance(section, SourcePage)]
    media = {name: section for name, section in sections.items() if isinstance(section, str)}
    missing = [name for name, section in sections.items() if section is None]
    if blend and [part.prefix for part in blend.sources] != [page.dataset.prefix for page in pages]:
        blend = None
    values = {"pages": pages, "missing": missing, "blend": blend, "blend_plot": blend_plot, "media": media}
    return render("report.html.jinja", **values)


def render(template: str, **values: Any) -> str:
    """Escapes all that it is given."""
    import jinja2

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
