"""A multimodal source's section of the HTML report."""

import base64
from typing import Any

import jinja2

from data_pipeline.multimodal.profile import Profile
from data_pipeline.multimodal.samples import MEANINGS
from data_pipeline.progress import counted, duration
from data_pipeline.reports.page import _flattened, data_uri


def render_section(dataset: Any, profile: Profile, notices: list[str]) -> str:
    """`dataset` is what `current.json` holds."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("data_pipeline.reports", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format, "data_uri": data_uri}
    environment.filters |= {"base64": lambda content: base64.b64encode(content).decode()}
    environment.filters |= {"counted": counted, "duration": duration}
    return environment.get_template("multimodal.html.jinja").render(
        dataset=dataset, profile=profile, notices=notices, meanings=MEANINGS, settings=_flattened(dataset.settings)
    )
