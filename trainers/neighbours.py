"""Finds each image's most similar training images, which show why it got its answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from keras_ssl.data.sample import Sample
from keras_ssl.evaluation.knn import unit_rows
from keras_ssl.files import atomically

TRAINING_FILE = "training_images.npz"
_SIMILARITIES_PER_BLOCK = 2**23


class Embedded(NamedTuple):
    """Images with their embeddings, row for row."""

    paths: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    digests: np.ndarray  # of the pixels
    embeddings: np.ndarray

    @classmethod
    def of(cls, samples: Sequence[Sample], digests: Sequence[str] | np.ndarray, embeddings: np.ndarray) -> Self:
        paths, labels, groups = np.array([(sample.name, sample.label, sample.group) for sample in samples]).T
        return cls(paths, labels, groups, np.asarray(digests), embeddings)

    def save(self, run: Path) -> None:
        with atomically(run / TRAINING_FILE) as draft:
            np.savez(draft, **self._asdict())


def nearest(queries: Embedded, bank: Embedded, count: int) -> dict[str, np.ndarray]:
    """Arrays of `[queries, count]`, the most similar first, or narrower if the bank is.

    The image itself and the rest of its group would say nothing, and are passed over. Where that leaves too few, the
    last paths are empty and their similarities are -1.
    """
    units, count = unit_rows(bank.embeddings), min(count, len(bank.paths))
    block = max(_SIMILARITIES_PER_BLOCK // len(units), 1)
    found, similarities = [], []
    for start in range(0, len(queries.paths), block):
        some = Embedded(*(column[start : start + block] for column in queries))
        is_own = (some.digests[:, None] == bank.digests) | ((some.groups[:, None] == bank.groups) & (bank.groups != ""))
        similarity = np.where(is_own, -np.inf, unit_rows(some.embeddings) @ units.T)
        rows = np.argpartition(-similarity, count - 1, axis=1)[:, :count]
        rows = np.take_along_axis(rows, np.argsort(-np.take_along_axis(similarity, rows, 1), kind="stable"), 1)
        found.append(rows)
        similarities.append(np.take_along_axis(similarity, rows, 1))
    rows, similarity = np.concatenate(found), np.concatenate(similarities)
    return {
        "neighbour_paths": np.where(np.isfinite(similarity), bank.paths[rows], ""),
        "neighbour_labels": np.where(np.isfinite(similarity), bank.labels[rows], ""),
        "neighbour_similarities": np.clip(similarity, -1, 1).astype("float32"),
    }
