"""Brings `fit`'s input to one form: fixed-size batches whose order is a function of the seed and the step."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_ssl.errors import InputError


def as_images(data: Any) -> np.ndarray:
    """uint8 `[count, height, width, 3]` from an array, or from a `tf.data.Dataset` of images or batches of them.

    A data set is read once, into a temporary file. Its labels are ignored.
    """
    if not isinstance(data, tf.data.Dataset):
        images = np.asarray(data)
        if _is_one_image(images):
            raise InputError(f"An array of shape {list(images.shape)} is one image. Pass many, stacked.")
        if images.dtype != np.uint8:
            _require_0_to_255(images.max(initial=0))
        return _rgb_bytes(images)
    if data.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The data set repeats for ever. Pass one epoch of it: fit shuffles and repeats by itself.")
    with tempfile.TemporaryFile() as file:
        shapes, brightest = set(), 0.0
        for element in data.as_numpy_iterator():
            element = element[0] if isinstance(element, tuple) else element
            element = element["image"] if isinstance(element, dict) else element
            batch = _rgb_bytes(element[None] if _is_one_image(element) else element)
            shapes.add(batch.shape[1:])
            brightest = max(brightest, element.max())
            file.write(batch.tobytes())
        if len(shapes) != 1:
            raise InputError(f"The data set must hold images of one size, and has {sorted(shapes) or 'none'}.")
        _require_0_to_255(brightest)
        file.flush()
        return np.memmap(file, np.uint8, "r").reshape(-1, *shapes.pop())


def batches(images: np.ndarray, batch_size: int, seed: int, first_step: int) -> tf.data.Dataset:
    """Endless batches of `image` and `id`, from `first_step` on. Each epoch leaves out a different short remainder."""

    def generate() -> Iterator[dict[str, np.ndarray]]:
        epoch, start = divmod(first_step, len(images) // batch_size)
        while True:
            order = np.random.default_rng([seed, epoch]).permutation(len(images)).astype("int32")
            for ids in order[: len(images) - len(images) % batch_size].reshape(-1, batch_size)[start:]:
                yield {"image": images[ids], "id": ids}
            epoch, start = epoch + 1, 0

    signature = {
        "image": tf.TensorSpec((batch_size, *images.shape[1:]), tf.uint8),
        "id": tf.TensorSpec((batch_size,), tf.int32),
    }
    return tf.data.Dataset.from_generator(generate, output_signature=signature).prefetch(2)


def _is_one_image(array: np.ndarray) -> bool:
    return array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (1, 3))


def _require_0_to_255(brightest: float) -> None:
    if brightest <= 1:
        raise InputError("No pixel is above 1. Pass pixels in 0-255: the encoder does its own scaling.")


def _rgb_bytes(images: np.ndarray) -> np.ndarray:
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[-1] not in (1, 3):
        raise InputError(f"Images must be [count, height, width, 3], or grey, not {list(images.shape)}.")
    if images.dtype != np.uint8:
        if images.size and not (images.min() > -0.5 and images.max() < 255.5):
            raise InputError(f"Pixels must be in 0-255, and these run from {images.min():g} to {images.max():g}.")
        images = np.rint(images).astype(np.uint8)
    return np.broadcast_to(images, (*images.shape[:3], 3))
