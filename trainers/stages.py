"""Plots the training images' embeddings at successive stages of training, as the histopathology study does."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ssl.evaluation.embedding import Embedder
from keras_ssl.files import atomically
from trainers.scoring import Rows

_PERCENTS = (0, 5, 25, 100)
_MARKERS = "osD^v"
_LARGEST_LEGEND = 25


class StagePlot(keras.callbacks.Callback):
    """Writes `stages.png`. Each stage's embeddings are kept with the checkpoints, so that a resumed run has them."""

    def __init__(self, run: Path, sample: Rows, embedder: Embedder) -> None:
        super().__init__()
        self.run, self.sample, self.embedder = run, sample, embedder

    def on_train_begin(self, logs: Any = None) -> None:
        self._progress = self.model.clock.progress
        if self.model.clock.steps == 0:
            self._keep(0)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        before, self._progress = self._progress, self.model.clock.progress
        if passed := [percent for percent in _PERCENTS if before < percent / 100 <= self._progress]:
            self._keep(passed[-1])

    def on_train_end(self, logs: Any = None) -> None:
        if self.model.clock.finished:
            stages = [dict(np.load(path)) for path in (self.run / "checkpoints").glob("stage-*.npz")]
            if stages:
                draw_stages(sorted(stages, key=lambda stage: int(stage["step"])), self.run / "stages.png")

    def _keep(self, percent: int) -> None:
        embeddings = self.embedder(self.sample.images.pixels, self.sample.rows)
        if np.isfinite(embeddings).all():
            with atomically(self.run / "checkpoints" / f"stage-{percent}.npz") as draft:
                np.savez(draft, step=self.model.clock.steps, embeddings=embeddings, labels=self.sample.labels)


def draw_stages(stages: list[dict[str, np.ndarray]], path: Path) -> None:
    # Imported here, since a run without labels should not wait for them.
    from matplotlib.figure import Figure
    from sklearn.manifold import TSNE

    figure = Figure((3.2 * len(stages) + 2, 3.6), layout="constrained")
    for axes, stage in zip(figure.subplots(1, len(stages), squeeze=False)[0], stages, strict=True):
        names, perplexity = np.unique(stage["labels"]), min(30, len(stage["labels"]) / 3)
        points = TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0).fit_transform(
            stage["embeddings"]
        )
        dots = [
            axes.scatter(
                *points[stage["labels"] == name].T, s=10, color=f"C{number}", marker=_MARKERS[number // 10 % 5]
            )
            for number, name in enumerate(names)
        ]
        axes.set(title=f"Step {int(stage['step']):,}", xticks=[], yticks=[])
    figure.suptitle("Training images' embeddings (t-SNE)")
    if len(names) <= _LARGEST_LEGEND:
        for text in figure.legend(dots, names, loc="outside right center", ncols=1 + len(names) // 13).get_texts():
            text.set_parse_math(False)
    with atomically(path) as draft:
        figure.savefig(draft, dpi=120)
