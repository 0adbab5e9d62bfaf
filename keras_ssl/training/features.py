"""Runs frozen layers once over a few fixed views of each image, so that training can start from their output."""

import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_ssl.views.augment import DRAWS_PER_VIEW, augment, uniform_draws
from keras_ssl.views.presets import ViewSpec

_IMAGES_AT_ONCE = 64


class Features(NamedTuple):
    values: np.ndarray  # float32 [count, views, ...]; the first view is the image as it is
    image_shape: tuple[int, ...]


def compute_features(
    frozen: Callable[[np.ndarray], np.ndarray],
    images: np.ndarray,
    spec: ViewSpec | None,
    views: int,
    seed: int,
    on_progress: Callable[[int], object],
) -> Features:
    """The features lie in a temporary file, since maps can be larger than their images."""
    with tempfile.TemporaryFile() as file:
        for start in range(0, len(images), _IMAGES_AT_ONCE):
            plain = np.asarray(images[start : start + _IMAGES_AT_ONCE])
            draws = uniform_draws((views - 1, len(plain), DRAWS_PER_VIEW), seed, start)
            varied = [augment(tf.constant(plain), spec, plain.shape[1], some).pixels for some in draws] if spec else []
            values = np.stack([frozen(plain), *(frozen(np.rint(view).astype(np.uint8)) for view in varied)], axis=1)
            file.write(values.data)
            on_progress(len(plain) * views)
        file.flush()
        return Features(np.memmap(file, np.float32, "r").reshape(-1, *values.shape[1:]), images.shape[1:])
