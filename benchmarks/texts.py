"""Real text for the benchmarks, from anything that the pipeline reads."""

import os
from collections.abc import Iterator

from data_pipeline.config.reading import Reading
from data_pipeline.readers.listing import list_source
from data_pipeline.readers.reader import read, split


def texts_of(path: str) -> Iterator[str]:
    source = Reading(path=os.path.abspath(path))
    for file in list_source(source).files:
        for part in split(source, file):
            for batch in read(source, part):
                yield from filter(None, batch.table["text"].to_pylist())
