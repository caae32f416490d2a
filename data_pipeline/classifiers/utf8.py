"""Arrow text as the compiled loops read it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa


def buffers(texts: pa.ChunkedArray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each chunk, its bytes, which are not copied, and the offset in them of each text and of the last one's end."""
    for chunk in filter(len, texts.cast(pa.large_string()).chunks):
        _, offsets, data = chunk.buffers()
        utf8 = np.frombuffer(data or b"", np.uint8)
        utf8.flags.writeable = False  # Or a loop would be compiled once for each kind of buffer.
        yield utf8, np.frombuffer(offsets, np.int64, len(chunk) + 1, 8 * chunk.offset).copy()
