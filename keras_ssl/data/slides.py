"""Whole-slide images, through OpenSlide. No more than a few thousand pixels a side are ever in memory."""

import functools
import importlib.util

import numpy as np
from PIL import Image

from keras_ssl import remote
from keras_ssl.data.decode import to_rgb
from keras_ssl.errors import InputError

SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".czi")
_OVERVIEW_SIDE, _BLOCK_SIDE = 1536, 2048


def is_slide(source: str | memoryview) -> bool:
    """A TIFF counts if it is a pyramid."""
    name = source.lower() if isinstance(source, str) else ""
    if not (name.endswith((".tif", ".tiff")) and _has_openslide()) or remote.is_remote(source):
        return name.endswith(SUFFIXES)
    import openslide

    try:
        return bool(openslide.OpenSlide.detect_format(str(source))) and openslide.OpenSlide(str(source)).level_count > 1
    except openslide.OpenSlideError:
        return True  # so that it is skipped with OpenSlide's reason


@functools.cache
def _has_openslide() -> bool:
    return importlib.util.find_spec("openslide") is not None


class Slide:
    """A slide as a grid of tiles that have `side` pixels at `mpp` microns per pixel."""

    def __init__(self, path: str, side: int, mpp: float) -> None:
        if not _has_openslide():
            raise InputError(f'{path} is a whole slide. To read it, install OpenSlide: pip install "keras-ssl[slides]"')
        import openslide

        self._file = openslide.OpenSlide(remote.local_path(path, "A whole slide"))
        self._file.set_cache(openslide.OpenSlideCache(2**25))
        if not (scanned := float(self._file.properties.get(openslide.PROPERTY_NAME_MPP_X, 0))):
            raise ValueError("the slide does not record its microns per pixel")
        self._span = side * mpp / scanned  # in the slide's finest pixels
        self.columns, self.rows = (max(round(length / self._span), 1) for length in self._file.dimensions)

    def read(self, row: int, column: int, size: int, rows: int = 1, columns: int = 1) -> np.ndarray:
        """One tile or a block of them, at `size` pixels a tile. What was not scanned is white."""
        level = self._level_for(size)
        extent = [max(round(count * self._span / self._file.level_downsamples[level]), 1) for count in (columns, rows)]
        corner = round(column * self._span), round(row * self._span)
        region = to_rgb(self._file.read_region(corner, level, (extent[0], extent[1])))
        return np.asarray(region.resize((columns * size, rows * size), Image.Resampling.BILINEAR))

    @functools.cached_property
    def overview(self) -> np.ndarray:
        """A thumbnail as `[rows, columns, cell, cell, 3]`. OpenSlide's own would read a whole level at once."""
        cell = int(np.clip(_OVERVIEW_SIDE // max(self.rows, self.columns), 4, 128))
        step = max(int(_BLOCK_SIDE * self._file.level_downsamples[self._level_for(cell)] / self._span), 1)
        cells = np.empty((self.rows, self.columns, cell, cell, 3), np.uint8)
        for row in range(0, self.rows, step):
            for column in range(0, self.columns, step):
                block = cells[row : row + step, column : column + step]
                pixels = self.read(row, column, cell, *block.shape[:2])
                block[:] = pixels.reshape(len(block), cell, -1, cell, 3).swapaxes(1, 2)
        return cells

    def _level_for(self, size: int) -> int:
        # Scanners' levels are a little off the round ratios, and would be missed for that.
        return self._file.get_best_level_for_downsample(1.02 * self._span / size)
