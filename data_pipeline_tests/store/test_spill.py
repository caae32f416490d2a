import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.store import spill


@given(st.lists(st.lists(st.integers(0, 29), max_size=12), max_size=8), st.sampled_from([20, 200, 1 << 20]))
def test_buckets_come_in_order_with_their_rows_in_order(tmp_path, monkeypatch, pieces, size):
    monkeypatch.setattr(spill, "BUCKET_BYTES", size)
    monkeypatch.setattr(spill, "MOST_FILES", 4)
    named = [[f"{bucket} {at} {row}" for row, bucket in enumerate(piece)] for at, piece in enumerate(pieces)]
    tables = [(np.array(piece, int), pa.table({"name": names})) for piece, names in zip(pieces, named, strict=True)]
    found = [(bucket, table["name"].to_pylist()) for bucket, table in spill.regrouped(tables, 30, tmp_path)]
    naive = [(b, [name for names in named for name in names if name.startswith(f"{b} ")]) for b in range(30)]
    assert found == [pair for pair in naive if pair[1]]
    assert not list(tmp_path.iterdir())
