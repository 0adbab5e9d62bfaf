"""Losses on the angles between embeddings."""

from keras import ops

from keras_ssl.typing import Tensor


def unit_length(rows: Tensor) -> Tensor:
    """Rows scaled to length one. A zero row stays zero, with a finite gradient."""
    return rows * ops.rsqrt(ops.maximum(ops.sum(ops.square(rows), axis=-1, keepdims=True), 1e-12))


def cosine_distance(first: Tensor, second: Tensor) -> Tensor:
    """One minus the cosine between matching rows."""
    return 1 - ops.mean(ops.sum(unit_length(first) * unit_length(second), axis=-1))


def info_nce(
    queries: Tensor, positives: Tensor, negatives: Tensor, temperature: float, ignore: Tensor | None = None
) -> Tensor:
    """The cross-entropy of picking each query's positive out from the negatives. All rows have unit length.

    `ignore`, a boolean `[queries, negatives]`, marks the rows of `negatives` that a query must not count.
    """
    queries = queries / temperature
    positive = ops.sum(queries * positives, axis=-1, keepdims=True)
    negative = queries @ ops.transpose(negatives)
    if ignore is not None:
        negative = ops.where(ignore, -1e9, negative)
    return -ops.mean(ops.log_softmax(ops.concatenate([positive, negative], axis=1))[:, 0])
