"""Runs frozen layers once over a few fixed views of each image, so that training can start from their output."""

import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import filelock
import keras
import numpy as np
import tensorflow as tf

from keras_ssl.data.stored import Pixels
from keras_ssl.evaluation.embedding import Embedder
from keras_ssl.files import atomically
from keras_ssl.views.augment import DRAWS_PER_VIEW, View, augment, uniform_draws
from keras_ssl.views.presets import ViewSpec

_IMAGES_AT_ONCE = 64


class Features(NamedTuple):
    values: np.ndarray  # float32 [count, views, ...]; the first view is the image as it is
    image_shape: tuple[int, ...]


def compute_features(
    frozen: keras.Model,
    precision: str,
    images: Pixels,
    spec: ViewSpec | None,
    views: int,
    cache: Path | None = None,
    on_progress: Callable[[int], object] = lambda count: None,
) -> Features:
    """The features lie in a file, since maps can be larger than their images.

    The views are the same for every seed, so that runs can share the file. A `cache` folder, which must serve these
    images alone, keeps the last one made.
    """
    embedder = Embedder(frozen, precision, frozen=True)

    def outputs_of(start: int, count: int) -> np.ndarray:
        plain = np.asarray(images[start : start + count])
        draws = uniform_draws((views - 1, len(plain), DRAWS_PER_VIEW), 0, start)
        varied = [_as_large_as(plain, augment(tf.constant(plain), spec, plain.shape[1], d)) for d in draws if spec]
        return np.stack([embedder(view) for view in (plain, *varied)], axis=1)

    def write_to(file: BinaryIO) -> None:
        for start in range(0, len(images), _IMAGES_AT_ONCE):
            file.write((values := outputs_of(start, _IMAGES_AT_ONCE)).data)
            on_progress(len(values) * views)
        file.flush()

    first = outputs_of(0, 1)
    shape = (len(images), *first.shape[1:])
    if cache is None:
        with tempfile.TemporaryFile() as file:
            write_to(file)
            return Features(np.memmap(file, np.float32, "r", shape=shape), images.shape[1:])
    key = hashlib.sha256(repr((spec, shape)).encode() + first.tobytes() + embedder.fingerprint(images))
    path = cache / f"features-{key.hexdigest()[:16]}"
    with filelock.FileLock(cache / "features.lock"):
        if not path.exists():
            for stale in cache.glob("features-*"):
                stale.unlink()
            with atomically(path) as draft, draft.open("wb") as kept:
                write_to(kept)
        return Features(np.memmap(path, np.float32, "r", shape=shape), images.shape[1:])


def _as_large_as(images: np.ndarray, view: View) -> np.ndarray:
    """Views are square, and the maps of all an image's views must have one shape."""
    return np.rint(tf.image.resize(view.pixels, images.shape[1:3])).astype(np.uint8)
