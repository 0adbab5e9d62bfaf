"""Runs an encoder over many images."""

import functools
import hashlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_ssl.data.stored import Pixels
from keras_ssl.hardware import device_kind
from keras_ssl.layers.folding import Folding
from keras_ssl.layers.tuning import LEAST_BATCH, tuned
from keras_ssl.parallel import on_threads
from keras_ssl.typing import Tensor

# Batches of about this size keep a CPU's caches warm and the memory small, whatever the image size.
_VALUES_PER_BATCH = 3 * 2**18


class Embedder:
    """Embeds uint8 images, or frozen layers' features, with the encoder's current weights, which it never changes.

    `frozen` promises that nothing else will change them either, which makes a large network faster.
    """

    def __init__(self, encoder: keras.Model, precision: str = "float32", frozen: bool = False) -> None:
        # Before its statistics have settled, a network can overflow float16. Beside a TPU, this runs on the host.
        precision = "float32" if precision == "float16" or device_kind() == "TPU" else precision

        def forward(*inputs: Tensor) -> Any:
            given, folding = [tf.cast(one, "float32") for one in inputs], Folding(frozen)
            with tuned(encoder, precision, normalize=folding.normalize, convolve=folding.convolve):
                outputs = encoder(given if len(given) > 1 else given[0], training=False)
            return keras.tree.map_structure(lambda output: tf.cast(output, "float32"), outputs)

        self.encoder = encoder
        traced = tf.function(forward, autograph=False)
        self._forward_for = functools.cache(traced.get_concrete_function)

    def fingerprint(self, images: Pixels) -> bytes:
        """Of the weights, and of the first image's embedding, which stands for the layers and the precision."""
        digest = hashlib.sha256(self(images[:1]).tobytes())
        for weight in self.encoder.weights:
            digest.update(weight.numpy().tobytes())
        return digest.digest()

    def __call__(
        self, images: Pixels, rows: np.ndarray | None = None, on_progress: Callable[[int], object] | None = None
    ) -> np.ndarray:
        """float32 `[count, features]` for these `rows` of `images`, or for all."""
        rows = np.arange(len(images)) if rows is None else rows
        self._traced_for(images[:0])  # here, since tracing changes the layers for a while
        parts = []
        # Where one batch leaves a core idle, or waits for the disk, another goes on.
        for part in on_threads(lambda some: self.on_batch(images[some]), batches_of(images, rows), 2):
            parts.append(part)
            if on_progress:
                on_progress(len(part))
        return np.concatenate(parts)

    def on_batch(self, *inputs: np.ndarray) -> Any:
        """The outputs as float32 arrays, of which a task's network has several."""
        count, forward = len(inputs[0]), self._traced_for(*inputs)
        outputs = forward(*(tf.constant(one if count >= LEAST_BATCH else one.repeat(LEAST_BATCH, 0)) for one in inputs))
        return keras.tree.map_structure(lambda output: output.numpy()[:count], outputs)

    def _traced_for(self, *inputs: np.ndarray) -> Callable[..., Any]:
        return self._forward_for(*(tf.TensorSpec((None, *one.shape[1:]), one.dtype) for one in inputs))


def batches_of(images: Pixels, rows: np.ndarray) -> Iterator[np.ndarray]:
    length = max(_VALUES_PER_BATCH // math.prod(images.shape[1:]), 8)
    return (rows[start : start + length] for start in range(0, len(rows), length))
