"""Every other feature's time, through the command line and the Python API, on small and large inputs."""

import subprocess
import time

import numpy as np

from benchmarks.images import made_images
from benchmarks.processes import Result, header, measured, module, row
from benchmarks.race import share_between_steps
from benchmarks.sitting import Sitting, memory_of
from keras_ssl import backbones, methods

_COMMANDS = (
    *(f"trainers.{name}" for name in ("run", "finetune", "embed", "predict", "evaluate", "compare")),
    "export.run",
)
_SIDE, _STEPS = 48, 20


def commands(at: Sitting) -> None:
    def report(what: str, given: str, result: Result, until: str | None = None) -> None:
        seconds = result[until] - result["started_at"] if until else result["wall_seconds"]
        row(what, given, f"{seconds:.1f}", memory_of(result))

    header("Command", "Input", "Seconds", "Peak GB")
    for flag in ("--help", "--mistyped"):
        row(f"`{flag}`", "the slowest command", f"{max(_seconds_of(name, flag) for name in _COMMANDS):.1f}", "")
    made = {
        "200 images of 300×200": made_images(at.out / "few", 200, (300, 200)),
        "200 photos of 4000×3000": made_images(at.out / "photos", 200, (4000, 3000), distinct=10),
        f"200,000 images of {_SIDE} px": made_images(at.out / "many", 200_000, (_SIDE, _SIDE)),
    }
    for given, folder in ({"CIFAR-10": at.data / "cifar10"} | made).items():
        for turn in ("first", "later"):
            settings = {"method": "byol", "data": folder, "cache": at.out / "cache"}
            result = at.training(f"{folder.name}-{turn}", extent="first_step", **settings)
            report(f"`run` to its first step, {turn} time", given, result, "first_step_at")

    kather, run, classifier = at.data / "kather", at.out / "encoder", at.out / "classifier"
    trained = at.training(run.name, method="byol", data=kather, image_size=_SIDE, minutes=5, cache=at.out / "cache")
    report(f"`run --minutes=5`, with {share_between_steps(trained)} for monitoring and checkpoints", "Kather", trained)
    for given, folder in made.items():
        name = f"embed-{folder.name}"
        report("`embed`", given, at.command(name, "trainers.embed", run=run, data=folder, out=at.out / f"{name}.npz"))
    report("`evaluate`", "Kather", at.command("evaluate", "trainers.evaluate", run=run, cache=at.out / "cache"))
    tuning = {"task": "classify", "data": kather, "weights": run, "minutes": 0.5, "out": classifier}
    report("`finetune --minutes=0.5`", "Kather", at.command(classifier.name, "trainers.finetune", **tuning))
    slide = at.data / "formats" / "slide.svs"
    for given, source in (("a slide of 2220×2967", slide), *list(made.items())[:2]):
        out = at.out / f"predict-{source.stem}.csv"
        report("`predict`", given, at.command(out.stem, "trainers.predict", run=classifier, data=source, out=out))
    for kind in ("none", "int8"):
        exported = at.command(f"export-{kind}", "export.run", run=classifier, quantize=kind, format="tflite")
        report(f"`export.run --quantize={kind}`", "that classifier", exported)
    compared = measured(at.out / "compare", [*module("trainers.compare"), run, classifier], out=at.out / "compare.html")
    report("`compare`, which writes a page", "those two runs", compared)


def _seconds_of(command: str, flag: str) -> float:
    started = time.monotonic()
    subprocess.run([*module(command), flag], capture_output=True)
    return time.monotonic() - started


def fitted(count: int, as_data_set: bool) -> Result:
    import keras
    import tensorflow as tf

    from keras_ssl.evaluation.embedding import Embedder

    images, ends = np.random.default_rng(0).integers(0, 256, (count, _SIDE, _SIDE, 3), np.uint8), []
    data = tf.data.Dataset.range(count).map(lambda _: tf.constant(images[0])) if as_data_set else images
    started = time.monotonic()
    model = methods.get("byol")(backbones.create("resnet_mini", _SIDE), last_scale=0.5)
    model.compile()

    def note_end(batch: int, logs: object) -> None:
        ends.append(time.monotonic())
        model.stop_training = len(ends) > _STEPS

    model.fit(data, epochs=1000, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=note_end)])
    embedding_from = time.monotonic()
    embedded = len(Embedder(model.encoder, model.precision)(images[:20_000]))
    return {
        "first_step_seconds": ends[0] - started,
        "images_per_second": _STEPS * model.recipe.batch_size / (ends[-1] - ends[0]),
        "embedded_per_second": embedded / (time.monotonic() - embedding_from),
    }


def python_api(at: Sitting) -> None:
    header("`fit` on", "To the first step's end, s", "Training, images/s", "`Embedder`, images/s", "Peak GB")
    for count in (200, 200_000):
        for kind in ("an array", "a data set"):
            result = at.called(f"{count}-{kind.split()[-1]}", fitted, count, kind == "a data set")
            rates = (f"{result[name]:,.0f}" for name in ("images_per_second", "embedded_per_second"))
            row(f"{kind} of {count:,}", f"{result['first_step_seconds']:.1f}", *rates, memory_of(result))
