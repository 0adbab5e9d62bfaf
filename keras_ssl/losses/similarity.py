"""Losses on the angles between embeddings."""

import math

from keras import ops

from keras_ssl import replicas
from keras_ssl.typing import Tensor


def unit_length(rows: Tensor) -> Tensor:
    """Rows scaled to length one. A zero row stays zero, with a finite gradient."""
    return rows * ops.rsqrt(ops.maximum(ops.sum(ops.square(rows), axis=-1, keepdims=True), 1e-12))


def cosine_distance(first: Tensor, second: Tensor) -> Tensor:
    """One minus the cosine between matching rows."""
    return 1 - ops.mean(ops.sum(unit_length(first) * unit_length(second), axis=-1))


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """Over the last axis, for whole-number labels."""
    picked = ops.sum(ops.one_hot(ops.cast(labels, "int32"), logits.shape[-1]) * ops.log_softmax(logits), axis=-1)
    return -ops.mean(weights * picked)


def contrast(positives: Tensor, negatives: Tensor, ignore: Tensor | None = None) -> Tensor:
    """The cross-entropy of picking each of a row's positives, one at a time, out from all of its negatives.

    Both are `[rows, some]` logits. `ignore` is true for the negatives that a row must not count.
    """
    negatives = negatives if ignore is None else ops.where(ignore, -1e9, negatives)
    return ops.mean(ops.softplus(ops.logsumexp(negatives, axis=1, keepdims=True) - positives))


def info_nce(
    queries: Tensor, positives: Tensor, negatives: Tensor, temperature: float, ignore: Tensor | None = None
) -> Tensor:
    """`contrast` by dot products, with a row of `positives` for each query and `negatives` that all share."""
    queries = queries / temperature
    return contrast(ops.sum(queries * positives, axis=-1, keepdims=True), queries @ ops.transpose(negatives), ignore)


def own_image(count: int) -> Tensor:
    """Boolean `[count, global batch]`: where each of this replica's `count` images is among everyone's."""
    return replicas.own_rows(ops.eye(count * replicas.count())) > 0


def in_batch_info_nce(queries: Tensor, keys: Tensor, temperature: float) -> Tensor:
    """Each query picks its own image's key from those of the global batch, by cosine."""
    queries, keys = unit_length(queries), unit_length(keys)
    return info_nce(queries, keys, replicas.gather(keys), temperature, own_image(keys.shape[0]))


def hard_info_nce(
    queries: Tensor,
    positives: Tensor,
    negatives: Tensor,
    temperature: float,
    ignore: Tensor,
    hardness: float,
    class_prior: float,
) -> Tensor:
    """`info_nce` that weights near negatives up, and allows for those of the query's class (Robinson et al., 2021)."""
    # Everything is over e^(1/temperature), the largest term there can be, so that nothing overflows.
    positive = (ops.sum(queries * positives, axis=-1) - 1) / temperature
    logits = (queries @ ops.transpose(negatives) - 1) / temperature
    count = ops.sum(ops.cast(~ignore, "float32"), axis=1)
    mean = ops.sum(ops.softmax(ops.where(ignore, -1e9, hardness * logits)) * ops.exp(logits), axis=1)
    debiased = (mean - class_prior * ops.exp(positive)) / (1 - class_prior)
    total = count * ops.maximum(debiased, max(math.exp(-2 / temperature), 1e-30))
    return ops.mean(ops.softplus(ops.log(total) - positive))


def mixed_negatives(queries: Tensor, past: Tensor, count: int, draws: Tensor) -> Tensor:
    """`[queries, len(draws), width]` unit rows with no gradient, from each query's `count` nearest in `past`.

    The first `count` mix two of those, and the rest mix one with less of the query (Kalantidis et al., 2020). A row
    of `draws` picks two and a share.
    """
    hardest = ops.top_k(queries @ ops.transpose(past), count)[1]
    first, second = (
        ops.take(past, ops.take(hardest, ops.cast(draws[:, n] * count, "int32"), axis=1), axis=0) for n in (0, 1)
    )
    is_pair = (ops.arange(draws.shape[0]) < count)[:, None]
    share = ops.where(is_pair, draws[:, 2:], draws[:, 2:] / 2)
    return ops.stop_gradient(unit_length(share * ops.where(is_pair, first, queries[:, None]) + (1 - share) * second))


def noise_contrastive(positives: Tensor, negatives: Tensor, log_noise: Tensor) -> Tensor:
    """Tell the `[rows, 1]` positive logits from noise, and the negatives from data (Gutmann and Hyvärinen, 2010).

    `log_noise` is the logit at which the two are equally likely. A row's negatives are summed.
    """
    return ops.mean(ops.softplus(log_noise - positives[:, 0]) + ops.sum(ops.softplus(negatives - log_noise), axis=1))
