"""The weighted nearest-neighbour classifier of Wu et al. (2018)."""

import numpy as np

NEIGHBOURS = 200
TEMPERATURE = 0.1
_SIMILARITIES_PER_BLOCK = 2**23


def unit_rows(embeddings: np.ndarray) -> np.ndarray:
    return embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)


def knn_accuracy(bank: np.ndarray, bank_labels: np.ndarray, queries: np.ndarray, query_labels: np.ndarray) -> float:
    """The share of queries whose label wins a vote of their nearest rows in `bank`, by cosine.

    200 neighbours vote, or half an average class where that is fewer: more would let the largest class always win.
    """
    classes, bank_classes = np.unique(bank_labels, return_inverse=True)
    neighbours = int(np.clip(len(bank) // (2 * len(classes)), 1, NEIGHBOURS))
    bank, queries = unit_rows(bank), unit_rows(queries)
    block = max(_SIMILARITIES_PER_BLOCK // len(bank), 1)
    winners = []
    for start in range(0, len(queries), block):
        similarity = queries[start : start + block] @ bank.T
        nearest = np.argpartition(similarity, -neighbours, axis=1)[:, -neighbours:]
        rows = np.arange(len(nearest))[:, None]
        votes = np.zeros((len(nearest), len(classes)))
        np.add.at(votes, (rows, bank_classes[nearest]), np.exp(similarity[rows, nearest] / TEMPERATURE))
        winners.append(votes.argmax(axis=1))
    return float(np.mean(classes[np.concatenate(winners)] == query_labels))
