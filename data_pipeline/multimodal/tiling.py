"""Chooses the grid of square tiles that an image is stretched to."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Grid = tuple[int, int]
"""Columns and rows."""


class Tiling(Struct, frozen=True):
    side: int = 448
    most: int = 6
    """Tiles in a grid."""
    thumbnail: bool = True
    rule: Literal["aspect", "area"] = "aspect"
    most_across: int = 64
    """Tiles in a row or a column."""

    def grids(self) -> tuple[Grid, ...]:
        return _grids(self.most, self.most_across)

    def count(self, grid: Grid) -> int:
        """The number of tiles, the thumbnail included."""
        cells = grid[0] * grid[1]
        return cells + (self.thumbnail and cells > 1)

    def grid_for(self, width: int, height: int) -> Grid:
        aspect, tiles_of_area = width / height, width * height / self.side**2
        if self.rule == "area":
            return max(self.grids(), key=lambda grid: _merit(grid, aspect, tiles_of_area))
        best, least = (1, 1), float("inf")
        for columns, rows in self.grids():
            error = abs(aspect - columns / rows)
            # Of two grids of one shape, the larger is taken if the image has the pixels for half of it.
            if error < least or (error == least and tiles_of_area > columns * rows / 2):
                best, least = (columns, rows), error
        return best

    def ever_coarser(self, sizes: Sequence[tuple[int, int]]) -> Iterator[list[Grid]]:
        """A grid for each of a sample's images; then what to try, in turn, while the sample is too long."""
        last = None
        for most in range(self.most, 0, -1):
            tiling = replace(self, most=most)
            if (grids := [tiling.grid_for(*size) for size in sizes]) != last:
                yield (last := grids)


@cache
def _grids(most: int, most_across: int) -> tuple[Grid, ...]:
    sides = range(1, min(most, most_across) + 1)
    grids = [(columns, rows) for columns in sides for rows in sides if columns * rows <= most]
    return tuple(sorted(grids, key=lambda grid: grid[0] * grid[1]))


def _merit(grid: Grid, aspect: float, tiles_of_area: float) -> float:
    """Keeping more than 60% of the pixels earns nothing."""
    stretch = grid[0] / grid[1] / aspect
    return min(grid[0] * grid[1] / tiles_of_area, 0.6) * min(stretch, 1 / stretch)
