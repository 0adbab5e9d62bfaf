"""Train every self-supervised method for the same time with its default settings, and rank the encoders.

Examples:
  python -m benchmarks.leaderboard --data=cifar10/ --out=runs/leaderboard
  python -m benchmarks.leaderboard --data=kather/ --out=runs/leaderboard-kather --methods=simclr,byol,distill

DATA holds train/ and test/ with a folder per class. OUT gets leaderboard.md and leaderboard.png. The same command
again goes on where it stopped. Leave the machine idle. Linux only.
"""

import json
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from benchmarks.processes import apart, embed_parts, embeddings_of, run_logged
from export.command import run_command, say
from keras_ssl.errors import InputError, unknown
from keras_ssl.methods import REGISTRY

FLAGS = flags.FlagValues()
_text = partial(flags.DEFINE_string, flag_values=FLAGS)
_text("data", None, "The images. Required.")
_text("out", "runs/leaderboard", "The folder for the runs and the results. Default: runs/leaderboard.")
flags.DEFINE_list("methods", None, "Default: all that learn without labels.", flag_values=FLAGS)
flags.DEFINE_float("minutes", 3, "Each method's training time. Default: 3.", flag_values=FLAGS)


def probe_accuracy(run: Path) -> float:
    from keras_ssl.evaluation.baselines import linear_probe

    bank, labels, queries, truth = embeddings_of(run)
    return float(np.mean(linear_probe(bank, labels, queries) == truth))


def enter(method: str) -> dict[str, Any]:
    run, record = Path(FLAGS.out, method), Path(FLAGS.out, f"{method}.json")
    log, cache = record.with_suffix(".log"), Path(FLAGS.out, "cache")
    settings = {"method": method, "minutes": FLAGS.minutes, "data": str(Path(FLAGS.data).resolve())}
    if not record.exists():
        # A run that was cut short starts again: resuming would cost it a second tracing.
        if run.exists():
            shutil.rmtree(run)
        arguments = [f"--{name}={value}" for name, value in (settings | {"out": run}).items()]
        cost = run_logged([sys.executable, "-m", "trainers.run", *arguments], log, cache)
        embed_parts(run, FLAGS.data, log)
        curve = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        result = json.loads((run / "result.json").read_text()) | {"linear": apart(probe_accuracy, run), "curve": curve}
        record.write_text(json.dumps(result | cost | settings))
    row = json.loads(record.read_text())
    if any(row[name] != value for name, value in settings.items()):
        raise InputError(f"{FLAGS.out} holds runs on other data or of another length. Give a new --out.")
    return row


def table(rows: list[dict[str, Any]]) -> str:
    lines = ["| Method | kNN | Untrained | Linear probe | Images/s | Peak memory, GB |", "|---" * 6 + "|"]
    for row in sorted(rows, key=lambda row: -row["knn_top1"]):
        scores = " | ".join(f"{row[name]:.1%}" for name in ("knn_top1", "knn_top1_untrained", "linear"))
        name = f"`{row['method']}`" + " (collapsed)" * row["collapsed"]
        lines.append(f"| {name} | {scores} | {row['images_per_second']:,.0f} | {row['peak_gb']:.1f} |")
    return "\n".join(lines) + "\n"


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    families = list(dict.fromkeys(REGISTRY[row["method"]].family for row in rows))
    figure = Figure((3.4 * len(families), 4.5), layout="constrained")
    for axes, family in zip(figure.subplots(1, len(families), sharey=True, squeeze=False)[0], families, strict=True):
        for number, row in enumerate(row for row in rows if REGISTRY[row["method"]].family == family):
            points = np.array([(record["seconds"], 100 * record["knn_top1"]) for record in row["curve"]])
            axes.plot(*points.T, "-" if number < 10 else "--", label=row["method"])
        axes.set(title=family.replace("_", "-"), xlabel="Seconds of training")
        axes.legend(fontsize="x-small", ncols=2)
    figure.supylabel("Validation kNN accuracy, %")
    figure.savefig(path, dpi=110)


def main() -> None:
    if not FLAGS.data or not all(Path(FLAGS.data, part).is_dir() for part in ("train", "test")):
        raise InputError("Give --data, a folder that holds train/ and test/.")
    known = [name for name, entry in REGISTRY.items() if entry.family != "metric"]
    if stray := set(FLAGS.methods or ()) - set(known):
        raise unknown("method", min(stray), known)
    Path(FLAGS.out).mkdir(parents=True, exist_ok=True)
    rows = []
    for method in FLAGS.methods or known:
        rows.append(enter(method))
        say(f"{method}: {rows[-1]['knn_top1']:.1%}")
        Path(FLAGS.out, "leaderboard.md").write_text(table(rows))
    plot(rows, Path(FLAGS.out, "leaderboard.png"))
    say(table(rows))


if __name__ == "__main__":
    run_command(main, FLAGS, __doc__)
