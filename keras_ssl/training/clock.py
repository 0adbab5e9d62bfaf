"""How far a run has come, by steps or by time."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import keras

from keras_ssl.errors import InputError


@dataclass
class Position:
    """All that is saved of a run's progress. The current length applies from the `origin_*` values onwards."""

    steps: float = 0
    seconds: float = 0.0
    timed: float = 0  # 1 if `end` and `origin` are seconds, 0 if they are steps
    end: float = 0
    origin: float = 0
    origin_progress: float = 0.0
    legs: float = 0  # how many times the schedules have started from zero


class Clock(keras.layers.Layer):
    """The one progress value that every schedule reads. It is a layer so that it is saved with the weights."""

    def __init__(self) -> None:
        super().__init__(name="clock")
        self.position = Position()
        self.built = True

    @property
    def steps(self) -> int:
        return int(self.position.steps)

    @property
    def seconds(self) -> float:
        return self.position.seconds

    @property
    def progress(self) -> float:
        """From 0 to 1 over the run."""
        at = self.position
        return 1.0 if self.finished else 1 - (1 - at.origin_progress) * self.remaining / (at.end - at.origin)

    @property
    def remaining(self) -> float:
        """In seconds for a timed run, and otherwise in steps."""
        at = self.position
        return max(at.end - (at.seconds if at.timed else at.steps), 0)

    @property
    def finished(self) -> bool:
        return self.remaining == 0

    @property
    def extended(self) -> bool:
        return self.position.legs > 1

    def run_until(self, end: float, timed: bool, restart: bool) -> None:
        """End at this total of seconds (if `timed`) or steps.

        An unfinished run keeps its place in the schedules unless `restart` is set. A finished one starts them again.
        """
        at = self.position
        done = at.seconds if timed else at.steps
        if not restart and (timed, end) == (at.timed, at.end):
            return
        if end <= done:
            raise InputError(
                f"The run has already trained for {self.steps:,} steps and {at.seconds / 60:.1f} minutes. "
                "To go on, give a longer length: it counts from the run's start."
            )
        restart = restart or self.finished
        at.origin_progress = 0.0 if restart else self.progress
        at.legs += restart
        at.timed, at.end, at.origin = timed, end, done

    def tick(self, seconds: float) -> None:
        self.position.steps += 1
        self.position.seconds += seconds

    def save_own_variables(self, store: Any) -> None:
        for name, value in dataclasses.asdict(self.position).items():
            store[name] = float(value)

    def load_own_variables(self, store: Any) -> None:
        self.position = Position(**{name: float(store[name][()]) for name in store.keys()})  # noqa: SIM118
