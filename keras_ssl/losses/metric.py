"""Losses on labelled embeddings of unit length. All stay finite when a batch has no positives or no negatives."""

import math

from keras import ops

from keras_ssl.typing import Tensor

MINING = ("semi_hard", "hard", "all")
_FARTHEST = 10.0  # more than any distance between unit vectors, squared or not


def distances(embeddings: Tensor, squared: bool = False) -> Tensor:
    """Euclidean, between all rows. The root's gradient is infinite at zero, so it is taken of a little more."""
    squares = ops.relu(2 - 2 * embeddings @ ops.transpose(embeddings))
    return squares if squared else ops.sqrt(squares + 1e-6)


def pair_masks(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Which pairs of two rows are of one class, and which are of two."""
    same = ops.equal(labels[:, None], labels)
    return same & (ops.eye(labels.shape[0]) == 0), ~same


def mean_where(mask: Tensor, values: Tensor, axis: int | None = None) -> Tensor:
    """Zero where the mask picks nothing."""
    weights = ops.cast(mask, "float32")
    return ops.sum(weights * values, axis) / ops.maximum(ops.sum(weights, axis), 1.0)


def contrastive(distance: Tensor, same: Tensor, margin: float, squared_hinge: bool) -> Tensor:
    """Each pair's loss (Hadsell et al., 2006): pull one class together, and push two apart as far as the margin."""
    shortfall = ops.relu(margin - distance)
    return ops.where(same, ops.square(distance), ops.square(shortfall) if squared_hinge else shortfall) / 2


def mine_triplets(distance: Tensor, labels: Tensor, mining: str) -> tuple[Tensor, Tensor]:
    """The anchor's distance to the positive minus that to the negative, and a mask of the entries that are triplets.

    `hard` gives each anchor its farthest positive and nearest negative (Hermans et al., 2017). `semi_hard` gives each
    positive pair the nearest negative beyond the positive, or else the farthest (Schroff et al., 2015).
    """
    positive, negative = pair_masks(labels)
    if mining == "all":
        return distance[:, :, None] - distance[:, None, :], positive[:, :, None] & negative[:, None, :]
    has_negative, to_negatives = ops.any(negative, axis=1), ops.where(negative, distance, _FARTHEST)
    if mining == "hard":
        gaps = ops.max(ops.where(positive, distance, 0.0), axis=1) - ops.min(to_negatives, axis=1)
        return gaps, has_negative & ops.any(positive, axis=1)
    # With the negatives in order, the one wanted stands after all that are no farther than the positive.
    ordered = -ops.top_k(-to_negatives, labels.shape[0])[0]
    nearer = ops.sum(ops.cast(ordered[:, None, :] <= distance[:, :, None], "int32"), axis=2)
    last = ops.maximum(ops.sum(ops.cast(negative, "int32"), axis=1, keepdims=True) - 1, 0)
    return distance - ops.take_along_axis(ordered, ops.minimum(nearer, last), axis=1), positive & has_negative[:, None]


def supervised_contrastive(embeddings: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """The cross-entropy of picking each of a row's positives from all other rows (Khosla et al., 2020)."""
    positive, negative = pair_masks(labels)
    logits = ops.where(positive | negative, embeddings @ ops.transpose(embeddings) / temperature, -1e9)
    return mean_where(ops.any(positive, axis=1), mean_where(positive, -ops.log_softmax(logits), axis=1))


def angular_margin(embeddings: Tensor, centres: Tensor, labels: Tensor, margin: float, temperature: float) -> Tensor:
    """Cross-entropy over class centres, with `margin` added to the angle to a row's own (Deng et al., 2019)."""
    cosine = embeddings @ ops.transpose(centres)
    sine = ops.sqrt(ops.maximum(1 - ops.square(cosine), 1e-6))
    # Past a half turn the cosine would rise again, and reward a row for being far off.
    widened = ops.where(
        cosine > -math.cos(margin),
        cosine * math.cos(margin) - sine * math.sin(margin),
        cosine - margin * math.sin(margin),
    )
    is_own = ops.equal(labels[:, None], ops.arange(centres.shape[0], dtype=labels.dtype))
    return mean_where(is_own, -ops.log_softmax(ops.where(is_own, widened, cosine) / temperature))
