"""Cuts an image into tiles. PyTorch's uint8 kernel resizes: it is Pillow's bicubic filter, several times as fast."""

import numpy as np
import torch

from data_pipeline.multimodal.images import decode_image
from data_pipeline.multimodal.tiling import Grid, Tiling


def cut_tiles(content: bytes, grid: Grid, tiling: Tiling) -> np.ndarray:
    """uint8 (tiles, side, side, 3): row by row, then the thumbnail."""
    side, (columns, rows) = tiling.side, grid
    size = columns * side, rows * side
    canvas = _resized(np.array(decode_image(content, size)), *size)
    tiles = np.empty((tiling.count(grid), side, side, 3), np.uint8)
    cells = canvas.reshape(rows, side, columns, side, 3).swapaxes(1, 2)
    tiles[: columns * rows].reshape(cells.shape)[:] = cells
    if len(tiles) > columns * rows:
        tiles[-1] = _resized(canvas, side, side)
    return tiles


def _resized(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    image = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
    image = torch.nn.functional.interpolate(image, (height, width), mode="bicubic", antialias=True)
    return image[0].permute(1, 2, 0).numpy()
