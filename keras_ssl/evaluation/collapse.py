"""Signs of collapse that need no labels."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keras_ssl.evaluation.knn import unit_rows


class Diversity(NamedTuple):
    # The root mean square distance of the unit embeddings from their mean: 0 if all are alike, at most 1.
    spread: float
    # How many directions they vary in: e to the entropy of their singular values (Roy and Vetterli, 2007).
    effective_rank: float


def diversity(embeddings: np.ndarray) -> Diversity:
    centred = unit_rows(embeddings.astype("float64"))
    centred -= centred.mean(axis=0)
    variances = np.linalg.eigvalsh(centred.T @ centred / len(centred))
    singular = np.sqrt(variances[variances > 1e-14])
    if not singular.size:
        return Diversity(0.0, 0.0)
    shares = singular / singular.sum()
    return Diversity(float(np.linalg.norm(singular)), float(np.exp(-np.sum(shares * np.log(shares)))))


def diagnose(trained: Diversity, untrained: Diversity, by_rank: bool = True) -> str | None:
    """The kind of collapse in plain words, or None.

    The untrained encoder is the yardstick, because few or similar images give low figures with nothing wrong.
    Turn `by_rank` off for an encoder that learns from labels: it needs only a direction for each class.
    """
    if trained.spread < max(0.1 * untrained.spread, 1e-3):
        return "every image gets nearly the same embedding"
    if by_rank and trained.effective_rank < min(0.25 * untrained.effective_rank, 8):
        return f"the embeddings vary in only about {trained.effective_rank:.0f} directions"
    return None


def diagnose_targets(logs: Mapping[str, float]) -> str | None:
    """For methods that assign codes. Their head can go constant while the encoder beneath still varies."""
    if logs.get("target_information", 1.0) < 0.01:
        return "every image is assigned the same codes, so the loss is stuck, at the log of their number or below"
    return None
