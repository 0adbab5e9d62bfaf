"""Linear evaluation: logistic regression on frozen, standardised embeddings."""

import warnings
from typing import NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import ThreadpoolController

# scikit-learn's C. From the strongest penalty on, so that each fit starts near its answer.
STRENGTHS = (0.001, 0.01, 0.1, 1.0, 10.0)
USUAL_STRENGTH = 0.1  # without validation data
_ENOUGH_TO_CHOOSE = 10_000


class Examples(NamedTuple):
    embeddings: np.ndarray
    labels: np.ndarray

    def at(self, rows: np.ndarray) -> Self:
        return type(self)(self.embeddings[rows], self.labels[rows])


class ProbeScores(NamedTuple):
    top1: float
    top5: float | None  # where there are more than five classes
    c: float


def choose_strength(train: Examples, validation: Examples) -> float:
    """The C with the best accuracy on `validation`. The search ends once a weaker penalty does worse."""
    if not len(validation.labels):
        return USUAL_STRENGTH
    train = train.at(share_of_labels(train.labels, min(_ENOUGH_TO_CHOOSE / len(train.labels), 1)))
    scaler = StandardScaler().fit(train.embeddings)
    known, asked = scaler.transform(train.embeddings), scaler.transform(validation.embeddings)
    model, accuracies = _regression(STRENGTHS[0]), list[float]()
    for strength in STRENGTHS:
        accuracies.append(_fitted(model.set_params(C=strength), known, train.labels).score(asked, validation.labels))
        if accuracies[-1] < max(accuracies):
            break
    return STRENGTHS[int(np.argmax(accuracies))]


def fitted_probe(train: Examples, strength: float = USUAL_STRENGTH) -> Pipeline:
    return _fitted(make_pipeline(StandardScaler(), _regression(strength)), *train)


def probe_scores(train: Examples, queries: Examples, strength: float) -> ProbeScores:
    model = fitted_probe(train, strength)
    order = np.argsort(-model.predict_proba(queries.embeddings), axis=1, kind="stable")
    is_right = model.classes_[order[:, :5]] == queries.labels[:, None]
    top5 = float(is_right.any(axis=1).mean()) if len(model.classes_) > 5 else None
    return ProbeScores(float(is_right[:, 0].mean()), top5, strength)


def share_of_labels(labels: np.ndarray, share: float, seed: int = 0) -> np.ndarray:
    """The rows of this share of each class, and at least one. A smaller share's rows are among a larger one's."""
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    classes = np.split(order, np.unique(labels[order], return_index=True)[1][1:])
    return np.sort(np.concatenate([rows[: max(round(share * len(rows)), 1)] for rows in classes]))


def _regression(strength: float) -> LogisticRegression:
    return LogisticRegression(C=strength, max_iter=300, warm_start=True)


def _fitted(model: BaseEstimator, features: np.ndarray, labels: np.ndarray) -> BaseEstimator:
    # NumPy and SciPy each bring a BLAS. Their idle threads spin, and take the cores from each other at every iteration.
    pools = ThreadpoolController()
    others = pools.select(filepath=[one["filepath"] for one in pools.info() if "numpy" not in one["filepath"]])
    with others.limit(limits=1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(features, labels)
