"""Packing efficiency, and decoding plus tiling against a plain Pillow loop on one core.

python -m benchmarks.multimodal [--photos FOLDER]
"""

import argparse
import io
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from data_pipeline.multimodal.packing import greedy_knapsack, shuffled_packs
from data_pipeline.multimodal.tiles import cut_tiles
from data_pipeline.multimodal.tiling import Tiling

ROOM, SAMPLES, ROUNDS = 4096, 100_000, 3
TILING = Tiling(side=448, most=6, thumbnail=True)
SHAPES = [(640, 480), (500, 375), (427, 640), (448, 448), (1024, 1024), (1920, 1080), (300, 900), (4032, 3024)]
PHOTOS = {(640, 480): 0.68, (427, 640): 0.2, (640, 360): 0.07, (612, 612): 0.05}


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


def drawn_photo(width, height, random):
    """Detail at every scale and a sensor's noise, saved as a camera would."""
    pixels = np.full((height, width, 3), 128, np.float32)
    for step, strength in ((512, 60), (64, 30), (8, 14), (2, 7)):
        coarse = random.integers(0, 256, (height // step + 2, width // step + 2, 3 if step > 8 else 1), np.uint8)
        layer = np.atleast_3d(Image.fromarray(coarse.squeeze()).resize((width, height), Image.Resampling.BICUBIC))
        pixels += (layer.astype(np.float32) - 128) * (strength / 128)
    pixels += 2 * random.standard_normal((height, width, 1), np.float32)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(buffer := io.BytesIO(), "JPEG", quality=92)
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


def tiling(name, photos):
    # The plain loop does not turn images upright, so both get the grid of the image as it is stored.
    grids = [TILING.grid_for(*Image.open(io.BytesIO(content)).size) for content in photos]
    ways, best, tiles = (plain_loop, lambda content, grid: cut_tiles(content, grid, TILING)), [np.inf] * 2, [None] * 2
    for _ in range(ROUNDS):
        for number, way in enumerate(ways):
            started = time.process_time()
            tiles[number] = [way(content, grid) for content, grid in zip(photos, grids, strict=True)]
            best[number] = min(best[number], time.process_time() - started)
    error = np.median([np.abs(ours.astype(int) - theirs).mean() for theirs, ours in zip(*tiles, strict=True)])
    size, rates = np.mean([len(content) for content in photos]) / 1e6, [len(photos) / seconds for seconds in best]
    print(f"| {name}, {size:.1f} MB | {rates[0]:.1f} | {rates[1]:.1f} | {rates[1] / rates[0]:.1f}x | {error:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="also time the first 40 JPEGs below this folder")
    folder = parser.parse_args().photos
    torch.set_num_threads(1)
    packing()
    print("\n| JPEGs a CPU second | Plain loop | data-pipeline | Ratio | Mean difference, of 255 |")
    random = np.random.default_rng(0)
    for width, height in ((4032, 3024), (6000, 4000), (1920, 1080)):
        tiling(f"{width} x {height}", [drawn_photo(width, height, random) for _ in range(2)] * 2)
    if folder:
        paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))[:40]
        tiling(f"{len(paths)} photos", [path.read_bytes() for path in paths])
