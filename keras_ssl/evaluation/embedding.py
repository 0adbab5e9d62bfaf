"""Runs an encoder over many images."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from keras_ssl.training.tuning import tuned
from keras_ssl.typing import Tensor

# Batches of about this size keep a CPU's caches warm and the memory small, whatever the image size.
_PIXELS_PER_BATCH = 2**18


class Embedder:
    """Embeds uint8 images with the encoder's current weights, which it never changes."""

    def __init__(self, encoder: keras.Model, precision: str = "float32") -> None:
        def forward(images: Tensor) -> Tensor:
            with tuned(encoder, precision):
                return tf.cast(encoder(tf.cast(images, "float32"), training=False), "float32")

        self._forward = tf.function(
            forward, input_signature=[tf.TensorSpec((None, None, None, 3), "uint8")], autograph=False
        )

    def __call__(
        self, images: np.ndarray, rows: np.ndarray | None = None, on_progress: Callable[[int], object] | None = None
    ) -> np.ndarray:
        """float32 `[count, features]` for these `rows` of `images`, or for all."""
        rows = np.arange(len(images)) if rows is None else rows
        batch = max(_PIXELS_PER_BATCH // (images.shape[1] * images.shape[2]), 8)
        parts = []
        for start in range(0, len(rows), batch):
            parts.append(self._forward(images[rows[start : start + batch]]).numpy())
            if on_progress:
                on_progress(len(parts[-1]))
        return np.concatenate(parts)
