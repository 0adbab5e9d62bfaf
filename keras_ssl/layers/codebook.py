"""Learned unit vectors that embeddings are scored against."""

import keras
from keras import ops

from keras_ssl.losses import unit_length
from keras_ssl.typing import Tensor


class Codebook(keras.layers.Layer):
    """The codes get no gradient for the first `frozen_share` of a run, while the embeddings are still noise."""

    def __init__(self, count: int, width: int, frozen_share: float, seed: int) -> None:
        super().__init__(name="codebook")
        self.frozen_share = frozen_share
        self.codes = self.add_weight((count, width), keras.initializers.RandomNormal(stddev=width**-0.5, seed=seed))
        self.built = True

    def cosines(self, rows: Tensor, progress: Tensor) -> Tensor:
        codes = unit_length(self.codes.value)
        codes = ops.where(progress < self.frozen_share, ops.stop_gradient(codes), codes)
        return unit_length(rows) @ ops.transpose(codes)
