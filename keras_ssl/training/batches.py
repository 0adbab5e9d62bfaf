"""Brings `fit`'s input to one form: fixed-size batches whose order is a function of the seed and the step."""

import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_ssl.data.stored import Pixels, StoredArray
from keras_ssl.errors import InputError
from keras_ssl.parallel import on_threads

# Several at once, so that a slow disk has several requests to work on.
_READERS = 3


class Feed(NamedTuple):
    batch_at: Callable[[int, slice], dict[str, np.ndarray]]  # from the step's number, a part of its batch
    batch_size: int
    steps_per_epoch: int
    image_size: int

    def batches(self, first_step: int, strategy: tf.distribute.Strategy) -> Generator[Any, None, None]:
        """Endless batches from `first_step` on, with the rows of this process's replicas and no others.

        This is not a `tf.data` generator, which would have to run on a TPU's own hosts, where there is no Python.
        """
        share = self.batch_size // strategy.num_replicas_in_sync

        def read(step: int) -> Any:
            def rows_of(replica: Any) -> dict[str, tf.Tensor]:
                start = replica.replica_id_in_sync_group * share
                part = self.batch_at(step, slice(start, start + share))
                with tf.device("CPU"):
                    return {name: tf.constant(rows) for name, rows in part.items()}

            return strategy.experimental_distribute_values_from_function(rows_of)

        return on_threads(read, itertools.count(first_step), _READERS)


def read_images(data: Any) -> tuple[Pixels, list[Any] | None]:
    """uint8 `[count, height, width, 3]` from an array, or from a `tf.data.Dataset` of images or batches of them.

    A data set is read once, into a temporary file. Its labels come second, if it has any.
    """
    if isinstance(data, StoredArray):
        return data, None
    if not isinstance(data, tf.data.Dataset):
        images = np.asarray(data)
        if _is_one_image(images):
            raise InputError(f"An array of shape {list(images.shape)} is one image. Pass many, stacked.")
        if images.dtype != np.uint8:
            _require_0_to_255(images.max(initial=0))
        return _rgb_bytes(images), None
    if data.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The data set repeats for ever. Pass one epoch of it: fit shuffles and repeats by itself.")
    with tempfile.TemporaryFile() as file:
        shapes, brightest = set(), 0.0
        labels: list[Any] = []
        for element in data.as_numpy_iterator():
            element, label = (*element, None)[:2] if isinstance(element, tuple) else (element, None)
            if isinstance(element, dict):
                element, label = element["image"], element.get("label", label)
            if label is not None:
                labels.extend([label] if _is_one_image(element) else np.atleast_1d(label))
            batch = _rgb_bytes(element[None] if _is_one_image(element) else element)
            shapes.add(batch.shape[1:])
            brightest = max(brightest, element.max())
            file.write(batch.tobytes())
        if len(shapes) != 1:
            raise InputError(f"The data set must hold images of one size, and has {sorted(shapes) or 'none'}.")
        _require_0_to_255(brightest)
        file.flush()
        return StoredArray([os.fdopen(os.dup(file.fileno()), "rb", buffering=0)], shapes.pop()), labels or None


def as_labels(labels: Any, count: int) -> np.ndarray:
    """One label for each of `count` images, as text."""
    if labels is None:
        raise InputError("This method learns from labels. Pass fit(images, labels), or a data set of both.")
    labels = np.asarray(labels)
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(f"Pass one label for each of the {count} images, not an array of shape {list(labels.shape)}.")
    values = labels.ravel().tolist()
    if any(value is None or value != value for value in values):
        raise InputError("A label is None or NaN. Give an image that has no label the empty text.")
    return np.array([value.decode() if isinstance(value, bytes) else str(value) for value in values])


def shuffled(images: Pixels, batch_size: int, seed: int) -> Feed:
    """Batches of `image` and `id`."""
    rows_at = shuffled_rows(len(images), batch_size, seed)

    def batch_at(step: int, part: slice) -> dict[str, np.ndarray]:
        return {"image": images[rows_at(step)[part]], "id": rows_at(step)[part]}

    return Feed(batch_at, batch_size, len(images) // batch_size, min(images.shape[1:3]))


def shuffled_rows(count: int, batch_size: int, seed: int) -> Callable[[int], np.ndarray]:
    """The rows of each step. Each epoch has its own order, and leaves out a different short remainder."""

    @functools.lru_cache(2)
    def order_of(epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, epoch]).permutation(count).astype("int32")

    def rows_at(step: int) -> np.ndarray:
        epoch, place = divmod(step, count // batch_size)
        return order_of(epoch)[place * batch_size : (place + 1) * batch_size]

    return rows_at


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
