"""Images to an Energon dataset, beside the usual script; and decoding plus tiling, beside a plain Pillow loop.

`compare` times both. To see how full packs are, and how far the tiles are from the plain loop's:

    python -m benchmarks.multimodal [--photos FOLDER]
"""

import argparse
import io
import json
import sys
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import loky
import numpy as np
import torch
from PIL import Image

from benchmarks.comparison import Comparison
from benchmarks.processes import measure, published, run_pipeline, write_project
from benchmarks.texts import texts_of
from data_pipeline.multimodal.packing import greedy_knapsack, shuffled_packs
from data_pipeline.multimodal.tiles import cut_tiles
from data_pipeline.multimodal.tiling import Tiling

ROOM, SAMPLES, ROUNDS = 4096, 100_000, 3
TILING = Tiling(side=448, most=6, thumbnail=True)
SHAPES = [(640, 480), (500, 375), (427, 640), (448, 448), (1024, 1024), (1920, 1080), (300, 900), (4032, 3024)]
PHOTOS = {(640, 480): 0.68, (427, 640): 0.2, (640, 360): 0.07, (612, 612): 0.05}
IMAGES, DISTINCT_IMAGES = 20_000, 40

SCRIPT = """
import io, json, sys
from multiprocessing import Pool
from pathlib import Path

import webdataset
from megatron.energon import BaseWebdatasetFactory
from megatron.energon.epathlib import EPath
from PIL import Image

def write(first):
    with webdataset.TarWriter(f"peer/{first}.tar") as shard:
        for number, record in enumerate(records[first : first + 5000], first):
            content = Path("raw", record["file_name"]).read_bytes()
            Image.open(io.BytesIO(content)).load()
            shard.write({"__key__": f"{number:09d}", "jpg": content, "txt": record["text"]})
    return f"{first}.tar"

records, cores = list(map(json.loads, open("raw/metadata.jsonl"))), int(sys.argv[1])
Path("peer").mkdir()
with Pool(cores) as pool:
    shards = pool.map(write, range(0, len(records), 5000), chunksize=1)
folder = EPath(Path.cwd() / "peer")
BaseWebdatasetFactory.prepare_dataset(folder, shards, split_parts_ratio=[("train", 1)], workers=cores)
"""


def compare(corpus: str, folder: Path) -> Iterator[Comparison]:
    random = np.random.default_rng(0)
    photos = [drawn_photo(640, 480, random, quality=75) for _ in range(DISTINCT_IMAGES)]
    (folder / "raw").mkdir()
    with open(folder / "raw/metadata.jsonl", "w") as metadata:
        for number, content, text in zip(range(IMAGES), cycle(photos), cycle(texts_of(corpus))):
            (folder / f"raw/{number}.jpg").write_bytes(content)
            print(json.dumps({"file_name": f"{number}.jpg", "text": f"About {text[:80]}"}), file=metadata)
    write_project(folder, sources={"web": {"kind": "multimodal", "path": "raw"}})
    peer, ours = measure(sys.executable, "-c", SCRIPT, loky.cpu_count(), folder=folder), run_pipeline(folder)
    if (kept := published(folder)["kept"]) != IMAGES:
        sys.exit(f"The pipeline kept {kept:,} of {IMAGES:,} images.")
    job, script = "Image folder to Energon dataset", "Pillow, webdataset and Energon's `prepare`"
    yield Comparison(job, f"{IMAGES:,} JPEGs of 640 × 480", script, peer.seconds, ours.seconds)

    photos = [drawn_photo(4032, 3024, random) for _ in range(2)] * 5
    seconds, _ = tiled(photos)
    yield Comparison("Decode and tile, one core", f"{len(photos)} JPEGs of 4032 × 3024", "Plain Pillow loop", *seconds)


def mixes(random):
    """Each one's name, lengths, and tokens in a pack."""
    any_tiles = [0, *(TILING.count(TILING.grid_for(*shape)) for shape in SHAPES)]
    photo_tiles = [TILING.count(TILING.grid_for(*shape)) for shape in PHOTOS]
    for per_tile in (256, 64):
        lengths = random.choice(any_tiles, SAMPLES) * per_tile + random.lognormal(5, 1, SAMPLES)
        yield f"conversations, {per_tile} tokens a tile", lengths, ROOM
    yield "uniform, 50 to 4,096", random.integers(50, ROOM, SAMPLES), ROOM
    yield "uniform, 800 to 1,800", random.integers(800, 1800, SAMPLES), ROOM
    tiles, text = random.choice(photo_tiles, SAMPLES, p=list(PHOTOS.values())), random.integers(25, 45, SAMPLES)
    for per_tile in (256, 64):
        yield f"short captions, {per_tile} tokens a tile", tiles * per_tile + text, ROOM
    lengths = random.choice([7, 14, 21], SAMPLES, p=[0.6, 0.2, 0.2]) * 64 + random.lognormal(4.5, 1, SAMPLES)
    for room in (ROOM // 2, ROOM):
        yield "1 to 3 photos, 64 tokens a tile", lengths, room
    yield "uniform, 1,000 to 2,200", random.integers(1000, 2200, SAMPLES), ROOM


def packing():
    random = np.random.default_rng(0)
    print(f"| {SAMPLES:,} lengths | Pack | Padded | Greedy knapsack | data-pipeline | Samples a second |")
    for name, drawn, room in list(mixes(random)):
        lengths = drawn.astype(int).clip(1, room)
        greedy = sum(len(greedy_knapsack(window.tolist(), room)) for window in np.array_split(lengths, 10))
        started = time.process_time()
        ours = len(shuffled_packs(lengths, room, random))
        rate = SAMPLES / (time.process_time() - started)
        shares = " | ".join(f"{lengths.sum() / packs / room:.1%}" for packs in (SAMPLES, greedy, ours))
        print(f"| {name} | {room:,} | {shares} | {rate:,.0f} |")


def drawn_photo(width, height, random, quality=92):
    """Detail at every scale and a sensor's noise, saved as a camera would."""
    pixels = np.full((height, width, 3), 128, np.float32)
    for step, strength in ((512, 60), (64, 30), (8, 14), (2, 7)):
        coarse = random.integers(0, 256, (height // step + 2, width // step + 2, 3 if step > 8 else 1), np.uint8)
        layer = np.atleast_3d(Image.fromarray(coarse.squeeze()).resize((width, height), Image.Resampling.BICUBIC))
        pixels += (layer.astype(np.float32) - 128) * (strength / 128)
    pixels += 2 * random.standard_normal((height, width, 1), np.float32)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


def plain_loop(content, grid):
    """As in InternVL's and Megatron's examples."""
    side, (columns, rows) = TILING.side, grid
    image = Image.open(io.BytesIO(content)).convert("RGB")
    canvas = image.resize((columns * side, rows * side), Image.Resampling.BICUBIC)
    tiles = [
        canvas.crop((x * side, y * side, (x + 1) * side, (y + 1) * side)) for y in range(rows) for x in range(columns)
    ]
    if len(tiles) > 1:
        tiles.append(image.resize((side, side), Image.Resampling.BICUBIC))
    return np.stack(tiles)


def tiled(photos):
    """The least CPU seconds of the plain loop and of the pipeline, and the mean difference of their tiles."""
    # The plain loop does not turn images upright, so both get the grid of the image as it is stored.
    grids = [TILING.grid_for(*Image.open(io.BytesIO(content)).size) for content in photos]
    ways, best, tiles = (plain_loop, lambda content, grid: cut_tiles(content, grid, TILING)), [np.inf] * 2, [None] * 2
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for _ in range(ROUNDS):
        for number, way in enumerate(ways):
            started = time.process_time()
            tiles[number] = [way(content, grid) for content, grid in zip(photos, grids, strict=True)]
            best[number] = min(best[number], time.process_time() - started)
    torch.set_num_threads(threads)
    return best, np.median([np.abs(ours.astype(int) - theirs).mean() for theirs, ours in zip(*tiles, strict=True)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=Path, help="also tile the first 40 JPEGs below this folder")
    folder, random = parser.parse_args().photos, np.random.default_rng(0)
    packing()
    sizes = (4032, 3024), (6000, 4000), (1920, 1080)
    sets = {f"Drawn, {size[0]} x {size[1]}": [drawn_photo(*size, random) for _ in range(2)] for size in sizes}
    if folder:
        paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))[:40]
        sets[f"{len(paths)} photos"] = [path.read_bytes() for path in paths]
    print("\n| JPEGs | Mean difference, of 255 |")
    for name, photos in sets.items():
        print(f"| {name} | {tiled(photos)[1]:.2f} |")
