"""What a run does between steps: show progress, monitor, save checkpoints, and stop when told to."""

import contextlib
import math
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from export.command import progress_bar, say
from keras_ssl.evaluation.collapse import diagnose, diagnose_targets
from keras_ssl.evaluation.embedding import Embedder
from keras_ssl.training.learner import Learner
from trainers import checkpoints
from trainers.run_folder import RunFolder
from trainers.scoring import Scorer, Scores
from trainers.verdict import SCORE_NAMES

COLLAPSE_ADVICE = (
    "Try a lower --set learning_rate, a larger --batch_size or another --method, and check that the images differ."
)
_TRAIL = 8  # means of the loss between two records, which on a slow machine are far apart


class Periodic(keras.callbacks.Callback):
    """Calls `act` every so often and when training ends. A slow `act` is called less often."""

    shortest_interval: float
    longest_interval = math.inf
    share_of_time: float

    def act(self) -> None:
        raise NotImplementedError

    def on_train_begin(self, logs: Any = None) -> None:
        self._due, self._acted_at = time.monotonic() + self.shortest_interval, self.model.clock.steps

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        started = time.monotonic()
        if started >= self._due:
            self.act()
            took, self._acted_at = time.monotonic() - started, self.model.clock.steps
            self._due = started + max(self.shortest_interval, min(took / self.share_of_time, self.longest_interval))

    def on_train_end(self, logs: Any = None) -> None:
        if self.model.clock.steps != self._acted_at:
            self.act()


class Checkpointer(Periodic):
    longest_interval = 600.0

    def __init__(self, folder: RunFolder, seconds: float | None) -> None:
        super().__init__()
        self.folder = folder
        self.shortest_interval, self.share_of_time = (seconds, math.inf) if seconds else (30.0, 0.005)

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin()
        if not checkpoints.checkpoints_in(self.folder):
            self.act()

    def act(self) -> None:
        checkpoints.save(self.model, self.folder)


class Monitor(Periodic):
    """Scores the encoder on validation data, and writes that to the terminal, `metrics.jsonl` and TensorBoard."""

    shortest_interval, share_of_time = 10.0, 0.015

    def __init__(
        self,
        folder: RunFolder,
        scorer: Scorer,
        embedder: Embedder,
        untrained: Scores,
        task_scores: Callable[[], dict[str, float]] | None = None,
    ) -> None:
        super().__init__()
        self.task_scores = task_scores
        self.folder, self.scorer, self.embedder, self.untrained = folder, scorer, embedder, untrained
        self._losses: list[float] = []
        self._schedules: dict[str, float] = {}
        self._has_warned = False

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin()
        self.folder.rewind_log(self.model.clock.steps)
        self._tensorboard = tf.summary.create_file_writer(str(self.folder.path / "tensorboard"))
        if self.model.clock.steps == 0:
            self._record(self.untrained, {})

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._losses.append(logs["step_loss"])
        self._schedules = {name: value for name, value in logs.items() if not name.endswith("loss")}
        super().on_train_batch_end(batch)

    def act(self) -> None:
        scores = self.scorer.score(self.embedder)
        trail = [float(some.mean()) for some in np.array_split(self._losses, min(len(self._losses), _TRAIL))]
        self._record(scores, {"loss": float(np.mean(self._losses))} | self._schedules, loss_trail=trail)
        self._losses = []
        self.shortest_interval = float(np.clip(self.model.clock.seconds / 20, 10, 300))  # a long run's log stays short
        symptom = diagnose(scores.diversity, self.untrained.diversity, by_rank=not self.model.uses_labels)
        symptom = symptom or diagnose_targets(self._schedules)
        if symptom and not self._has_warned and not self.task_scores:
            say(f"The encoder is collapsing: {symptom}. If it does not recover, stop it. {COLLAPSE_ADVICE}")
            self._has_warned = True

    def _record(self, scores: Scores, values: dict[str, float], **only_in_the_log: object) -> None:
        clock = self.model.clock
        validation = self.task_scores() if self.task_scores else {"knn_top1": scores.knn_top1}
        validation = {name: score for name, score in validation.items() if score is not None}
        values = values | scores.diversity._asdict() | validation
        place = {"step": clock.steps, "seconds": round(clock.seconds, 2), "progress": clock.progress}
        self.folder.log(place | values | only_in_the_log)
        with self._tensorboard.as_default(clock.steps):
            for name, value in values.items():
                tf.summary.scalar(name, value)
        self._tensorboard.flush()
        loss = f"loss {values['loss']:6.3f}" if "loss" in values else "untrained  "
        accuracy = "".join(f"  validation {SCORE_NAMES[name]} {score:5.1%}" for name, score in validation.items())
        variety = "spread {:.2f}  effective rank {:.0f}".format(*scores.diversity)
        say(f"{clock.progress:4.0%}  step {clock.steps:<6} {loss}{accuracy}  {variety}")


class ProgressBar(keras.callbacks.Callback):
    _STEPS_TO_ESTIMATE = 10

    def __init__(self, image_size: int) -> None:
        super().__init__()
        self.image_size = image_size

    def on_train_begin(self, logs: Any = None) -> None:
        self._bar = progress_bar("Training", 1.0, bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}")
        self._steps, self._work = 0, 0.0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        clock = self.model.clock
        self._steps += 1
        if self._steps == 1:  # which was mostly tracing, and says nothing of the pace
            self._start = clock.seconds
            self._schedule = [_cost(self.model.view_size(self.image_size, done)) for done in np.linspace(0, 1, 101)]
            return
        self._work += _cost(logs["view_size"])
        left = clock.remaining
        if not clock.position.timed:
            left *= np.mean(self._schedule[int(clock.progress * 100) :]) * (clock.seconds - self._start) / self._work
        if self._steps == self._STEPS_TO_ESTIMATE:
            say(f"Expect about {_in_words(left)} of training.")
        self._bar.set_postfix_str(f"{tqdm.format_interval(left)} left, loss {logs['step_loss']:.3f}", refresh=False)
        self._bar.update(clock.progress - self._bar.n)

    def close(self) -> None:
        if hasattr(self, "_bar"):
            self._bar.close()


def _in_words(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


def _cost(view_size: int) -> float:
    """A step's relative time. It grows more slowly than the area, since the heads and the optimiser cost the same."""
    return view_size**1.5


@contextlib.contextmanager
def stopping_on_signals(model: Learner) -> Iterator[None]:
    """Ctrl-C or SIGTERM ends training after the current step, so that it is saved. A second one acts at once."""
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def stop(*_: object) -> None:
        model.stop_requested = True
        restore()

    for number in previous:
        signal.signal(number, stop)
    try:
        yield
    finally:
        restore()
