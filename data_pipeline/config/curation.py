"""The steps that rule documents out before they are scored."""

from data_pipeline.config.section import Section


class Curation(Section):
    pass
