"""What the driver spends on each shard, and the memory that a source's records take in it.

python -m benchmarks.driver shards 2000       # on a private Ray cluster
python -m benchmarks.driver records 40000000
python -m benchmarks.driver scores 40000000
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_pipeline.config.sampling import Sampling
from data_pipeline.execution.cluster import Cluster
from data_pipeline.execution.shards import Workers, map_shards
from data_pipeline.scoring.windows import Windowing
from data_pipeline.selection.documents import Documents
from data_pipeline.selection.duplicates import find_copies
from data_pipeline.selection.rules import select
from data_pipeline.stages.text.ledger import ENTRIES, Ledger
from data_pipeline.stages.text.shard_writer import HASH
from data_pipeline.store.output import claim, open_output
from data_pipeline.store.tables import GROUP_ROWS, write_table


def shards(count: int) -> None:
    """Tasks of the usual size and shape, which do nothing."""
    workers, root = Workers(cluster=Cluster()), open_output("out")
    tasks = [(root / "tokenizer", root / f"text/{n}", root / f"tokens/{n}") for n in range(count)]
    list(map_shards(len, tasks[:20], [16 << 20] * 20, workers))
    started, cpu = time.perf_counter(), time.process_time()
    list(map_shards(len, tasks, [16 << 20] * count, workers))
    wall, cpu = time.perf_counter() - started, time.process_time() - cpu
    print(f"{cpu / count * 1e3:.2f} ms of the driver's CPU for each shard; {count / wall:,.0f} shards a second")


def records(count: int) -> None:
    """Random hashes, one in ten of them repeated, and random lengths and perplexities."""

    def chances() -> Iterator[tuple[int, int, np.random.Generator]]:
        return ((at, min(GROUP_ROWS, count - at), np.random.default_rng(at)) for at in range(0, count, GROUP_ROWS))

    def hashes() -> Iterator[pa.Table]:
        for start, size, chance in chances():
            values = np.frombuffer(bytearray(chance.bytes(16 * size)), "V16")
            values[: size // 10] = values[size - size // 10 :]
            column = pa.Array.from_buffers(HASH, size, [None, pa.py_buffer(values.tobytes())])
            yield pa.table({"hash": column, "record": np.arange(start, start + size)})

    def blocks() -> Iterator[Documents]:
        for start, size, chance in chances():
            keys, tokens = chance.integers(2**64, size=size, dtype=np.uint64), chance.integers(2, 2000, size)
            yield Documents(
                np.zeros(size, np.uint8), tokens, keys, {"perplexity": 2 + 50 * chance.random(size)}, start=start
            )

    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        _report("copies", started, sum(map(len, find_copies(hashes(), count, Path(folder)))))
        started = time.perf_counter()
        selected, _ = select(blocks, Sampling(token_budget=500 * count), scored=True, scratch=Path(folder))
        _report("kept by quantile and budget", started, sum(int(block.kept.sum()) for block in selected()))


def scores(count: int) -> None:
    """Finds the stored loss of each of so many documents of one window, which were saved in another order."""

    def documents(backwards: bool = False) -> Iterator[pa.Table]:
        for start in sorted(range(0, count, GROUP_ROWS), reverse=backwards):
            size = min(GROUP_ROWS, count - start)
            hashes = pa.Array.from_buffers(
                HASH, size, [None, pa.py_buffer(np.random.default_rng(start).bytes(16 * size))]
            )
            yield pa.table(
                {"record": np.arange(start, start + size), "hash": hashes, "length": np.full(size, 9, np.int32)}
            )

    with tempfile.TemporaryDirectory() as folder, claim(folder, "web") as output:
        ledger = Ledger(output / "scores", Windowing(1024))
        for number, table in enumerate(documents(backwards=True)):
            columns = [table["hash"], np.zeros(size := len(table), np.int32), np.ones(size), pa.repeat("bf16", size)]
            write_table(ledger.folder / f"{number}.parquet", pa.table(columns, schema=ENTRIES))
        started = time.perf_counter()
        _report("scores found", started, sum(map(len, ledger.find(documents, count, output.staging))))


def _report(step: str, started: float, count: int) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{step}: {count:,}, in {time.perf_counter() - started:.1f} s; {peak:.2f} GB so far, mapped files included")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["shards", "records", "scores"])
    parser.add_argument("count", type=int)
    arguments = parser.parse_args()
    {"shards": shards, "records": records, "scores": scores}[arguments.what](arguments.count)
