"""A multimodal source's section of the HTML report."""

from typing import Any

from data_pipeline.multimodal.packing import FULL_ENOUGH
from data_pipeline.multimodal.profile import Profile
from data_pipeline.multimodal.samples import MEANINGS
from data_pipeline.reports.page import flattened, render


def render_section(dataset: Any, profile: Profile, notices: list[str]) -> str:
    """`dataset` is what `current.json` holds."""
    values = {"dataset": dataset, "profile": profile, "notices": notices, "settings": flattened(dataset.settings)}
    return render("multimodal.html.jinja", meanings=MEANINGS, full_enough=FULL_ENOUGH, **values)
