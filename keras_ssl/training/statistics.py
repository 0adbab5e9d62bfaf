"""Measures batch normalisation's statistics anew, on images as they will be shown after training."""

import functools
import math

import keras
import numpy as np
import tensorflow as tf

from keras_ssl.data.stored import Pixels
from keras_ssl.layers.normalization import by_own_statistics, normalize_batch
from keras_ssl.layers.tuning import tuned
from keras_ssl.typing import Tensor

_IMAGES_MEASURED, _LARGEST_BATCH = 512, 64


def settle_norms(encoder: keras.Model, images: Pixels, rows: np.ndarray) -> None:
    """Training leaves the statistics of its views, which are crops and so magnified (Touvron et al., 2019).

    A frozen layer keeps its own.
    """
    norms: list[keras.layers.BatchNormalization] = []

    @functools.partial(tf.function, input_signature=[tf.TensorSpec((None, *images.shape[1:]))], autograph=False)
    def statistics_of(pixels: Tensor) -> list[list[Tensor]]:
        found = {}

        def normalize(layer: keras.layers.BatchNormalization, groups: int, inputs: Tensor, **_: object) -> Tensor:
            if not layer.trainable:
                return normalize_batch(layer, groups, inputs)
            outputs, *found[layer] = by_own_statistics(layer, inputs)
            return outputs

        size = getattr(encoder, "input_shape", (None,) * 4)[1:3]
        with tuned(encoder, "float32", normalize=normalize):
            encoder(tf.image.resize(pixels, size) if all(size) else pixels, training=False)
        norms[:] = found
        return list(found.values())

    # Shuffled, since a batch of one class varies too little.
    chosen = np.random.default_rng(0).permutation(rows)[:_IMAGES_MEASURED]
    batches = np.array_split(chosen, math.ceil(len(chosen) / _LARGEST_BATCH))
    measured = [statistics_of(images[batch].astype("float32")) for batch in batches]
    for layer, of_batches in zip(norms, zip(*measured, strict=True), strict=True):
        mean, variance = np.mean(of_batches, axis=0)
        layer.moving_mean.assign(mean)
        layer.moving_variance.assign(variance)
