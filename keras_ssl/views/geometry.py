"""Crop, resize, flip and blur as one matrix per image and axis, so that a batch takes two matrix products."""

import math

from keras import ops

from keras_ssl.typing import Tensor

MAX_ASPECT = 4 / 3


def random_boxes(draws: Tensor, area: tuple[float, float], flip_probability: float, height: int, width: int) -> Tensor:
    """Turn `[batch, 5]` uniform draws into crops (top, left, bottom, right) in pixels. Flipped: left > right."""
    size, aspect, down, across, flip = ops.unstack(draws, axis=1)
    side = ops.sqrt((area[0] + size * (area[1] - area[0])) * (height * width))
    stretch = ops.exp((aspect - 0.5) * math.log(MAX_ASPECT if area[0] < 1 else 1))
    tall, wide = ops.minimum(side / stretch, height), ops.minimum(side * stretch, width)
    top, left = down * (height - tall), across * (width - wide)
    mirrored = ops.cast(flip < flip_probability, "float32") * wide
    return ops.stack([top, left + mirrored, top + tall, left + wide - mirrored], axis=1)


def resampling_matrix(start: Tensor, end: Tensor, source: int, size: int | Tensor) -> Tensor:
    """`[batch, size, source]` weights that resize the span from `start` to `end`, bilinearly and without aliasing."""
    stride = ((end - start) / ops.cast(size, "float32"))[:, None, None]
    centres = start[:, None, None] + stride * _pixel_centres(size)[:, None]
    distance = ops.abs(centres - _pixel_centres(source)) / ops.maximum(ops.abs(stride), 1.0)
    return _rows_sum_to_one(ops.relu(1.0 - distance))


def blur_matrix(sigma: Tensor, size: int | Tensor) -> Tensor:
    """`[batch, size, size]` Gaussian weights. A sigma of zero gives the identity."""
    distance = _pixel_centres(size)[:, None] - _pixel_centres(size)
    return _rows_sum_to_one(ops.exp(-0.5 * ops.square(distance / ops.maximum(sigma, 1e-3)[:, None, None])))


def resample(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Apply both axes' matrices to `[batch, height, width, 3]`. Returns planes: `[batch, 3, size * size]`."""
    batch, height, width, _ = images.shape
    shrunk = ops.reshape(rows @ ops.reshape(images, (batch, height, width * 3)), (batch, -1, width, 3))
    planes = ops.reshape(ops.transpose(shrunk, (0, 3, 1, 2)), (batch, -1, width))
    return ops.reshape(planes @ ops.transpose(columns, (0, 2, 1)), (batch, 3, -1))


def resize(images: Tensor, size: int) -> Tensor:
    """Whole `[batch, height, width, channels]` images at this side. XLA has no resize that avoids aliasing."""
    if images.shape[1:3] == (size, size):
        return images
    rows, columns = (resampling_matrix(ops.zeros(1), ops.ones(1) * n, n, size)[0] for n in images.shape[1:3])
    return ops.einsum("xw,bywc->byxc", columns, ops.einsum("yh,bhwc->bywc", rows, images))


def _pixel_centres(count: int | Tensor) -> Tensor:
    return ops.cast(ops.arange(count, dtype="int32"), "float32") + 0.5


def _rows_sum_to_one(weights: Tensor) -> Tensor:
    return weights / ops.sum(weights, axis=-1, keepdims=True)
