"""Cuts views into grids of patches, and hides the cheap clues to where a patch came from."""

from dataclasses import replace

from keras import ops

from keras_ssl.typing import Tensor
from keras_ssl.views.augment import DRAWS_PER_VIEW, augment
from keras_ssl.views.presets import CROP_ONLY, ViewSpec

DRAWS_PER_PATCH = DRAWS_PER_VIEW + 1
COLOURS = ("kept", "jittered", "standardised", "dropped")


def cut_cells(pixels: Tensor, grid: int, overlap: bool = False, stride: int = 0) -> Tensor:
    """`[images, grid², side, side, 3]`, row by row. With `overlap`, neighbours share half."""
    stride = stride or pixels.shape[1] // (grid + overlap)
    starts, side = range(0, grid * stride, stride), stride * (1 + overlap)
    return ops.stack([pixels[:, top : top + side, left : left + side] for top in starts for left in starts], axis=1)


def vary_cells(cells: Tensor, share: float, colours: str, size: int, draws: Tensor) -> Tensor:
    """`[images × cells, size, size, 3]`: from each cell, a patch with this share of its side, at a random place.

    `colours` is `kept`, `jittered` for each patch alone, `standardised` within each patch, or `dropped`, which also
    keeps only one channel. `draws` is `[images, cells, DRAWS_PER_PATCH]`.
    """
    cells, draws = ops.reshape(cells, (-1, *cells.shape[2:])), ops.reshape(draws, (-1, DRAWS_PER_PATCH))
    spec = replace(ViewSpec() if colours == "jittered" else CROP_ONLY, area=(share**2,) * 2, flip_probability=0.0)
    patches = augment(cells, spec, size, draws).pixels
    if colours in ("kept", "jittered"):
        return patches
    centred = patches - ops.mean(patches, (1, 2), keepdims=True)
    centred /= ops.sqrt(ops.mean(ops.square(centred), (1, 2), keepdims=True) + 1)
    if colours == "dropped":
        centred *= ops.one_hot(ops.cast(3 * draws[:, -1], "int32"), 3)[:, None, None]
    return 128 + 64 * centred
