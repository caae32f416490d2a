"""Explains a failed import of a package that only the `multimodal` extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from data_pipeline.errors import UserError, how_to_install


@contextmanager
def needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UserError(f"Images and audio need {error.name}: {how_to_install('multimodal')}") from error
