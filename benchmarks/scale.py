"""Measure how a run grows with its data: in time per step, in start-up, and in memory.

Example:
  python -m benchmarks.scale --out=runs/scale

It makes its own images, needs 12 GB of disk, and takes about 50 minutes. Leave the machine idle. Linux only.
"""

import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from benchmarks.images import made_images
from benchmarks.processes import apart
from export.command import CommandError, import_tensorflow, run_command, say
from keras_ssl.errors import unknown

_LARGE_COUNT, _LARGE_SIDE = 290_000, 96  # 8.0 GB of pixels
_COUNTS = (50_000, 500_000)
_TURNS, _TURN = 8, 30  # for each source, of this many steps

FLAGS = flags.FlagValues()
flags.DEFINE_string("out", "runs/scale", "The folder for the images, runs and results.", flag_values=FLAGS)
flags.DEFINE_list(
    "parts", "files,steps,streaming,memory", "Some of files, steps, streaming and memory.", flag_values=FLAGS
)
flags.DEFINE_float("minutes", 30, "The length of the run whose memory is watched. Default: 30.", flag_values=FLAGS)


def images(count: int, side: int) -> Path:
    return made_images(Path(FLAGS.out, f"images-{count}").resolve(), count, (side, side))


def watched_run(data: Path, minutes: float) -> dict[str, Any]:
    """One run of the command, with views of one size so that every step is the same work."""
    shutil.rmtree(out := Path(FLAGS.out, "run"), ignore_errors=True)
    settings = ["--method=byol", f"--data={data}", f"--out={out}", f"--minutes={minutes}", "--set=first_scale=0.75"]
    started, resident = time.monotonic(), []
    with Path(FLAGS.out, "run.log").open("w") as log:
        process = subprocess.Popen([sys.executable, "-m", "trainers.run", *settings], stdout=log, stderr=log)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if (out / "config.json").exists():  # which is written as training begins
                pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
                resident.append((time.monotonic() - started, pages * os.sysconf("SC_PAGE_SIZE") / 1e9))
            time.sleep(0.2)
    if ended[1]:
        raise CommandError(f"A run failed. See {FLAGS.out}/run.log.")
    # The first record is of step 0, and the time up to the second holds the tracing.
    _, first, *_, last = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    start_up = resident[0][0]
    sixths = [[gb for at, gb in resident if (at - start_up) // (10 * minutes) == sixth] for sixth in range(6)]
    return {
        "start_up_seconds": start_up,
        "step_ms": 1000 * (last["seconds"] - first["seconds"]) / (last["step"] - first["step"]),
        "peak_gb": ended[2].ru_maxrss * 1024 / 1e9,
        "median_gb_by_sixth": [round(statistics.median(sixth), 3) for sixth in sixths],
    }


def files() -> dict[str, Any]:
    """The first run of each count decodes, and the second finds the cache."""
    shutil.rmtree(os.environ["KERAS_SSL_CACHE"], ignore_errors=True)
    rounds = [(cache, count) for cache in ("first", "second") for count in _COUNTS]
    return {f"{count} images, {cache} run": watched_run(images(count, 32), 0.75) for cache, count in rounds}


def steps() -> dict[str, Any]:
    return _steps_in_turn(32, lambda stored: {f"{count} images": stored(count) for count in _COUNTS})


def streaming() -> dict[str, Any]:
    return _steps_in_turn(
        _LARGE_SIDE, lambda stored: {"disk": (pixels := stored(_LARGE_COUNT)), "memory": pixels[:10_000]}
    )


def _steps_in_turn(side: int, sources_from: Callable[[Callable[[int], Any]], dict[str, Any]]) -> dict[str, Any]:
    """Milliseconds a step, in short turns, so that a machine whose speed drifts is as fast for each source.

    The system's page cache is emptied of the shards before each turn.
    """
    import_tensorflow()
    import keras

    import keras_ssl
    from keras_ssl.data.cache import cache_folder, load_images
    from keras_ssl.data.sources import read_samples

    def stored(count: int) -> Any:
        data = images(count, side)
        return load_images(read_samples(str(data)), side, f"{data} train").pixels

    sources = sources_from(stored)
    encoder = keras_ssl.methods.BYOL.encoder_for(keras_ssl.backbones.create("resnet_mini", side))
    method = keras_ssl.methods.BYOL(encoder, last_scale=0.5)  # the cheapest steps, which ask most of the disk
    method.compile()
    feeds, ends = [method.feed(source, None, None) for source in sources.values()], list[float]()
    method.feed = lambda *_: feeds[0]._replace(
        batch_at=lambda step, part: feeds[step // _TURN % len(feeds)].batch_at(step, part),
        steps_per_epoch=_TURNS * len(feeds) * _TURN,
    )

    def note(batch: int, logs: Any) -> None:
        for shard in cache_folder().glob("*/*.uint8") if batch % _TURN == 0 else ():
            with io.FileIO(shard) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        ends.append(time.monotonic())

    os.sync()
    method.fit(
        next(iter(sources.values())), callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=note)], verbose=0
    )
    # Batches are read a few steps ahead, so a turn's first and last steps belong to neither source.
    seconds = np.diff(np.reshape(ends, (_TURNS, len(feeds), _TURN))[..., 4:-4])
    return dict(zip(sources, 1000 * seconds.mean(axis=(0, 2)), strict=True))


def memory() -> dict[str, Any]:
    return watched_run(images(_LARGE_COUNT, _LARGE_SIDE), FLAGS.minutes)


def main() -> None:
    parts = {part.__name__: part for part in (files, steps, streaming, memory)}
    if stray := set(FLAGS.parts) - set(parts):
        raise unknown("part", min(stray), parts)
    Path(FLAGS.out).mkdir(parents=True, exist_ok=True)
    os.environ["KERAS_SSL_CACHE"] = str(Path(FLAGS.out, "cache"))
    for name in FLAGS.parts:
        say(text := json.dumps(apart(parts[name]), indent=2))
        Path(FLAGS.out, f"{name}.json").write_text(text)


if __name__ == "__main__":
    run_command(main, FLAGS, __doc__)
