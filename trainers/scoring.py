"""Which images an encoder is scored on, while it trains and when it is done."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import keras
import numpy as np

import keras_ssl
from keras_ssl.backbones.readout import unstandardised
from keras_ssl.data.cache import Images
from keras_ssl.data.sample import Sample
from keras_ssl.data.splits import hold_out
from keras_ssl.evaluation.collapse import Diversity, diversity
from keras_ssl.evaluation.embedding import Embedder
from keras_ssl.evaluation.knn import knn_answers
from keras_ssl.files import atomically
from keras_ssl.hardware import device_kind

_EMBEDDINGS_KEPT = 6  # files for each part: three sets of rows, trained and untrained
Progress = Callable[[int], object]


class Rows(NamedTuple):
    """Some of the images in one part of the data."""

    part: str
    images: Images
    rows: np.ndarray

    @property
    def samples(self) -> list[Sample]:
        return [self.images.samples[row] for row in self.rows]

    @property
    def labels(self) -> np.ndarray:
        return np.array([sample.label for sample in self.samples], str)

    @property
    def digests(self) -> np.ndarray:
        return self.images.digests[self.rows]

    @property
    def pixels(self) -> np.ndarray:
        return self.images.pixels[self.rows]

    def through(self, embedder: Embedder, on_progress: Progress | None = None, remember: bool = False) -> np.ndarray:
        """Their embeddings. To `remember` is to keep those beside the decoded images, for any later command."""
        if not remember or self.images.folder is None:
            embeddings = embedder(self.images.pixels, self.rows, on_progress)
            if not np.isfinite(embeddings).all():
                raise FloatingPointError("The embeddings are no longer finite.")
            return embeddings
        key = keras_ssl.__version__.encode() + embedder.fingerprint(self.images.pixels) + self.rows.tobytes()
        path = self.images.folder / f"embeddings-{hashlib.sha256(key).hexdigest()[:16]}.npy"
        with contextlib.suppress(FileNotFoundError):
            os.utime(path)
            embeddings = np.load(path)
            if on_progress:
                on_progress(len(embeddings))
            return embeddings
        embeddings = self.through(embedder, on_progress)
        with contextlib.suppress(OSError):  # a full disk, or another process that is tidying up, must not cost a run
            for stale in sorted(path.parent.glob("embeddings-*"), key=os.path.getmtime)[: 1 - _EMBEDDINGS_KEPT]:
                stale.unlink()
            with atomically(path) as draft:
                np.save(draft, embeddings)
        return embeddings

    def where(self, mask: np.ndarray) -> Self:
        return self._replace(rows=self.rows[mask])

    def at_most(self, count: float) -> Self:
        return self._replace(rows=np.sort(np.random.default_rng(0).permutation(self.rows)[: int(count)]))


class Vote(NamedTuple):
    """A kNN test: the `bank` votes on the labels of the `queries`."""

    bank: Rows
    queries: Rows
    unseen_classes: tuple[str, ...] = ()  # left out of the queries, since the bank could never vote for them


class Scores(NamedTuple):
    diversity: Diversity
    knn_top1: float | None
    embeddings: tuple[np.ndarray, ...] = ()  # of the bank and of the queries, which without a vote are both the sample
    answers: tuple[np.ndarray, np.ndarray] | None = None  # the queries' winning labels, and their shares of the vote


@dataclass(frozen=True)
class Scorer:
    sample: Rows  # for the spread and the effective rank
    vote: Vote | None

    @property
    def size(self) -> int:
        return len(self.sample.rows) + (len(self.vote.bank.rows) + len(self.vote.queries.rows) if self.vote else 0)

    def limited(self, sample: float, bank: float, queries: float) -> Self:
        vote = self.vote and self.vote._replace(
            bank=self.vote.bank.at_most(bank), queries=self.vote.queries.at_most(queries)
        )
        return dataclasses.replace(self, sample=self.sample.at_most(sample), vote=vote)

    def affordable(self, network: keras.Model) -> Self:
        """A sample that takes about a second, and is the same each time, so that a run's scores can be compared."""
        shape = self.sample.images.pixels.shape
        # On vectors even a large network is quick. On maps, each weight is used many times.
        cost = network.count_params() / 2e6 * max(shape[1] / 96, 1) ** 2 if len(shape) == 4 else 1
        share = 1.0 if device_kind() == "GPU" else min(max(1 / cost, 0.1), 1.0)
        return self.limited(sample=300 * share, bank=1200 * share, queries=500 * share)

    def final(self) -> Self:
        return self.limited(sample=2000, bank=50_000, queries=50_000)

    def score(self, embedder: Embedder, on_progress: Progress = lambda count: None, remember: bool = False) -> Scores:
        sample, *voters = (
            chosen.through(embedder, on_progress, remember) for chosen in (self.sample, *(self.vote or ())[:2])
        )
        variety = diversity(unstandardised(embedder.encoder, sample))
        if not self.vote:
            return Scores(variety, None, (sample, sample))
        answers = knn_answers(voters[0], self.vote.bank.labels, voters[1])
        return Scores(variety, float(np.mean(answers[0] == self.vote.queries.labels)), tuple(voters), answers)


def create_scorers(parts: dict[str, Images]) -> tuple[Scorer, Scorer]:
    """One for monitoring, which never reads the test part, and one for the final score, which does if it can."""
    rows = {name: Rows(name, images, np.arange(len(images.samples))) for name, images in parts.items()}
    labelled = {name: part.where(part.labels != "") for name, part in rows.items()}
    train, val, test = (labelled.get(name) for name in ("train", "val", "test"))
    validation = _between(train, val) or _within(train) or _within(val)
    final = _between(train, test) or _between(val, test) or _within(test) or validation
    return Scorer(rows["train"], validation), Scorer(rows["train"], final)


def _between(bank: Rows | None, queries: Rows | None) -> Vote | None:
    if bank is None or queries is None or len(set(bank.labels)) < 2:
        return None
    is_known = np.isin(queries.labels, bank.labels)
    unseen = tuple(np.unique(queries.labels[~is_known]).tolist())
    return Vote(bank, queries.where(is_known), unseen) if is_known.any() else None


def _within(part: Rows | None) -> Vote | None:
    if part is None:
        return None
    held = hold_out(part.samples)
    return _between(part.where(~held), part.where(held))
