"""`trainers.run` with a stopwatch: `python -m benchmarks.timed_run MARKS.json whole|first_step FLAG...`."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from export.command import import_tensorflow, run_command
from trainers import run


def main(file: Path, extent: str) -> None:
    import_tensorflow()
    from keras_ssl.training.learner import Learner
    from trainers import pretrain, train

    marks = {"step_seconds": 0.0}

    def timed(step: Callable[..., Any], *arguments: Any) -> Any:
        marks.setdefault("first_step_at", started := time.time())
        logs = step(*arguments)
        marks["trained_at"] = time.time()
        marks["step_seconds"] += marks["trained_at"] - started
        if extent == "first_step":
            sys.exit(0)
        return logs

    def make_train_function(model: Learner, stock: Callable[..., Any] = Learner.make_train_function) -> None:
        step = stock(model)
        model.train_function = lambda *arguments: timed(step, *arguments)

    def pretrain_timed(*arguments: Any, stock: Callable[..., Any] = train.pretrain) -> Any:
        marks["monitoring_from"] = time.time()
        return stock(*arguments)

    def fit_timed(*arguments: Any, stock: Callable[..., Any] = pretrain.fit_in_folder) -> None:
        stock(*arguments)
        marks["monitoring_to"] = time.time()

    with (
        mock.patch.object(Learner, "make_train_function", make_train_function),
        mock.patch.object(train, "pretrain", pretrain_timed),
        mock.patch.object(pretrain, "fit_in_folder", fit_timed),
    ):
        try:
            run_command(run.main, run.FLAGS, run.__doc__)
        finally:
            result = Path(run.FLAGS.out, "result.json")
            file.write_text(json.dumps(marks | (json.loads(result.read_bytes()) if result.exists() else {})))


if __name__ == "__main__":
    main(Path(sys.argv.pop(1)), sys.argv.pop(1))
