"""What the parts of the speed benchmark share: where things are, and how each side is run."""

import json
import resource
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.processes import PEERS, Result, apart, measured, module
from export.command import import_tensorflow


class Sitting(NamedTuple):
    data: Path
    out: Path  # this part's own folder
    peer_python: Path
    precision: str  # the fastest that this processor has

    def command(self, name: str, command: str, /, **settings: Any) -> Result:
        return measured(self.out / name, module(command), **settings)

    def training(self, name: str, /, *flags: str, extent: str = "whole", **settings: Any) -> Result:
        """`trainers.run`, with the times of `timed_run`. Its cache is empty, unless one is given."""
        place, marks = self.out / name, self.out / f"{name}.marks"
        return measured(
            place, [*module("benchmarks.timed_run"), marks, extent, *flags], reads=marks, out=place, **settings
        )

    def peer(self, name: str, script: str, /, *flags: str, **settings: Any) -> Result:
        place, command = self.out / name, [self.peer_python, PEERS / f"{script}_run.py", *flags]
        return measured(place, command, precision=self.precision, out=place, **settings)

    def called(self, name: str, function: Callable[..., Result], *arguments: Any) -> Result:
        """A function of the Python API, in a process of its own. As with a command, its record is kept."""
        if not (record := self.out / f"{name}.json").exists():
            self.out.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps(apart(_with_memory, function, *arguments)))
        return json.loads(record.read_bytes())


def _with_memory(function: Callable[..., Result], *arguments: Any) -> Result:
    import_tensorflow()
    return function(*arguments) | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}


def memory_of(*sides: Result) -> str:
    return " / ".join(f"{side['peak_gb']:.1f}" for side in sides)
