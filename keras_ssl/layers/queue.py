"""A first-in, first-out store of past embeddings."""

from collections.abc import Callable

import keras
from keras import ops

from keras_ssl import replicas
from keras_ssl.typing import Tensor


def random_unit_rows(seed: int) -> Callable[..., Tensor]:
    return lambda shape, dtype: ops.normalize(keras.random.normal(shape, dtype=dtype, seed=seed))


class Queue(keras.layers.Layer):
    """The last `size` rows that were pushed, newest first. It starts as random unit vectors."""

    def __init__(self, size: int, width: int, seed: int) -> None:
        super().__init__(name="queue")
        self.rows = self.add_weight((size, width), random_unit_rows(seed), trainable=False, name="rows")
        self.built = True

    def push(self, rows: Tensor) -> None:
        """Add every replica's rows. Shifting needs no pointer, so any batch size fits any queue size."""
        self.rows.assign(ops.concatenate([replicas.gather(rows), self.rows.value])[: self.rows.shape[0]])
