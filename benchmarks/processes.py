"""Runs each side of a benchmark in its own process, and measures it."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from export.command import CommandError, import_tensorflow, say

PEERS = Path(__file__).parent / "peers"
Result = dict[str, Any]


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call in another process. A child's peak memory starts from its parent's, so this one must stay small."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def our_precision() -> str:
    import_tensorflow()
    from keras_ssl.hardware import resolve_precision

    return resolve_precision("auto")


def peer_python(environment: str) -> Path:
    """The interpreter of an environment that holds the peers. It is made if need be."""
    python = Path(environment, "bin", "python")
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "-r", PEERS / "requirements.txt"], check=True)
    return python


def run_logged(command: list[Any], log: Path, cache: Path | None = None) -> dict[str, float]:
    """Run to the end. Returns when it started, the wall time, and the peak memory of the largest process.

    Each log has its own cache unless one is given, so that a run of ours pays for decoding and for frozen layers.
    """
    started = time.time()
    environment = os.environ | {"KERAS_SSL_CACHE": str(cache or log.with_name(f"{log.stem}-cache"))}
    with log.open("a") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise CommandError(f"A run failed. See {log}.")
    return {"started_at": started, "wall_seconds": time.time() - started, "peak_gb": usage.ru_maxrss * 1024 / 1e9}


def measured(
    place: Path, command: list[Any], /, cache: Path | None = None, reads: Path | None = None, **settings: Any
) -> Result:
    """A command's cost, with the JSON file that it `reads`, by default any `result.json` in the folder `place`.

    The record is kept beside `place`, so that each command is run once and a benchmark goes on where it stopped.
    """
    record, reads = Path(f"{place}.json"), reads or place / "result.json"
    if not record.exists():
        if not Path(f"{place}.log").exists():
            place.parent.mkdir(parents=True, exist_ok=True)
        else:  # it was stopped, and would go on with a head start
            for left in (place, Path(f"{place}-cache")):
                shutil.rmtree(left, ignore_errors=True)
        flags = (f"--{name}={value}" for name, value in settings.items())
        cost = run_logged([*command, *flags], Path(f"{place}.log"), cache)
        record.write_text(json.dumps((json.loads(reads.read_bytes()) if reads.exists() else {}) | cost))
    return json.loads(record.read_bytes())


def module(name: str) -> list[str]:
    return [sys.executable, "-m", name]


def row(*cells: object) -> None:
    say("| " + " | ".join(map(str, cells)) + " |")


def header(*cells: str) -> None:
    say(f"\n| {' | '.join(cells)} |\n|" + "---|" * len(cells))
