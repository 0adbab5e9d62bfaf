"""Measure the classifiers on public tissue images, with default settings.

Example:
  python -m benchmarks.tissue --data=data/ --out=runs/tissue

docs/benchmarks.md says what DATA holds. The same command again goes on where it stopped. Linux only.
"""

import csv
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from absl import flags
from PIL import Image

from benchmarks.processes import Result, apart, header, measured, module, row
from export.command import import_tensorflow, run_command
from keras_ssl.errors import InputError, unknown

LOSSES = ("siamese", "triplet")
SETS = {
    "Kather": {"data": "kather"},
    "Kather by slide": {"data": "kather/manifest.csv"},
    "EBHI two classes": {"data": "ebhi/binary_train.csv", "test_data": "ebhi/binary_test.csv"},
    "EBHI six classes": {"data": "ebhi/six_train.csv", "test_data": "ebhi/six_test.csv"},
}
# Enough tiles to fill a run's budget, which is when it needs the most memory.
_LARGE_IMAGES = 72

FLAGS = flags.FlagValues()
_text = partial(flags.DEFINE_string, flag_values=FLAGS)
_text("data", None, "The folder of data sets. Required.")
_text("out", "runs/tissue", "The folder for the runs. Default: runs/tissue.")
flags.DEFINE_list("parts", None, "Some of accuracy, study, edge and memory. Default: all.", flag_values=FLAGS)
flags.DEFINE_integer("seeds", 3, "How many runs make a mean. Default: 3.", 1, flag_values=FLAGS)


def train(data: str, method: str, seed: int = 0, backbone: str = "resnet50") -> Result:
    """Runs share their frozen features, which changes no answer."""
    name = f"{data}-{backbone}-{method}-{seed}".replace(" ", "-").lower()
    settings: Result = {flag: Path(FLAGS.data, path) for flag, path in SETS[data].items()}
    settings |= {"method": method, "backbone": backbone, "seed": seed, "out": Path(FLAGS.out, name)}
    settings |= {"folds": 5} if "by slide" in data else {}
    result = measured(settings["out"], module("trainers.run"), Path(FLAGS.out, "caches", backbone), **settings)
    return result | {"folder": settings["out"]}


def predict(run: Path, data: Path) -> tuple[Result, list[dict[str, str]]]:
    table = run / "predictions.csv"
    cost = measured(Path(f"{run}-predict"), module("trainers.predict"), run=run, data=data, out=table)
    with table.open(newline="") as file:
        return cost, list(csv.DictReader(file))


def accuracy() -> None:
    header("Data", "Method", "Accuracy", "Each seed", "Balanced", "Frozen ResNet50", "Colour histogram")
    for data, method in [("Kather", "siamese"), *((data, "triplet") for data in SETS)]:
        runs = [train(data, method, seed) for seed in range(FLAGS.seeds)]
        means = (f"{np.mean([run[name] for run in runs]):.1%}" for name in ("accuracy", "balanced_accuracy"))
        baselines = (runs[0]["baselines"][name]["accuracy"] for name in ("frozen_backbone", "colour_histogram"))
        each = ", ".join(f"{100 * run['accuracy']:.1f}" for run in runs)
        row(data, method, next(means), each, next(means), *(f"{baseline:.1%}" for baseline in baselines))


def study() -> None:
    header("Data", "Method", "VGG16, the study's test", "VGG16, ours", "ResNet50, the study's test", "ResNet50, ours")
    for data in ("EBHI two classes", "Kather"):
        for method, test in zip(LOSSES, ("pair_accuracy", "triplet_accuracy"), strict=True):
            runs = [train(data, method, backbone=backbone) for backbone in ("vgg16", "resnet50")]
            row(data, method, *(f"{score:.1%}" for run in runs for score in (run["study"][test], run["accuracy"])))


def tflite_labels(run: Path, files: list[Path]) -> list[str]:
    import_tensorflow()
    from export.interpreter import run_tflite

    pixels = np.array([Image.open(file).convert("RGB") for file in files])
    classes = (run / "labels.txt").read_text().splitlines()
    return [classes[number] for number in run_tflite(run / "classifier.tflite", pixels).argmax(axis=1)]


def edge() -> None:
    header("Method", "Kather test images", "On which classifier.tflite agrees with predict")
    images = Path(FLAGS.data, "kather", "test")
    for method in LOSSES:
        run = train("Kather", method)["folder"]
        answers = predict(run, images)[1]
        labels = apart(tflite_labels, run, [images / answer["path"] for answer in answers])
        row(method, len(labels), sum(answer["label"] == label for answer, label in zip(answers, labels, strict=True)))


def memory() -> None:
    """On mosaics of Kather's tiles at the study's image size, and a slide."""
    folder, random = Path(FLAGS.out, "large-images"), np.random.default_rng(0)
    for number in range(_LARGE_IMAGES):
        name = ("tumor", "stroma")[number % 2]
        tiles = random.choice(sorted(map(str, Path(FLAGS.data, "kather", "train", name).iterdir())), (13, 18))
        (folder / name).mkdir(parents=True, exist_ok=True)
        if not (path := folder / name / f"{number}.jpg").exists():
            mosaic = np.vstack([np.hstack([np.asarray(Image.open(tile)) for tile in line]) for line in tiles])
            Image.fromarray(mosaic[:1920, :2560]).save(path, quality=90)
    few = Path(FLAGS.out, "few.csv")
    few.write_text("path\nlarge-images/tumor/0.jpg\nlarge-images/stroma/1.jpg\nlarge-images/stroma/slide.svs\n")
    (folder / "stroma" / "slide.svs").write_bytes(Path(FLAGS.data, "formats", "slide.svs").read_bytes())
    run = Path(FLAGS.out, "large")
    trained = measured(run, module("trainers.run"), method="triplet", data=folder, tile=224, out=run)
    header("Command", "Peak memory, GB")
    for name, cost in (("train", trained), ("predict", predict(run, few)[0])):
        row(name, f"{cost['peak_gb']:.1f}")


PARTS: dict[str, Callable[[], None]] = {part.__name__: part for part in (accuracy, study, edge, memory)}


def main() -> None:
    if not FLAGS.data or not Path(FLAGS.data, "kather").is_dir():
        raise InputError("Give --data, a folder that holds kather/, ebhi/ and formats/.")
    if stray := set(FLAGS.parts or ()) - set(PARTS):
        raise unknown("part", min(stray), PARTS)
    Path(FLAGS.out).mkdir(parents=True, exist_ok=True)
    for name in FLAGS.parts or PARTS:
        PARTS[name]()


if __name__ == "__main__":
    run_command(main, FLAGS, __doc__)
