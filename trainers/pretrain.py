"""One self-supervised run, from samples to exported files."""

import contextlib
import dataclasses
from typing import Any

import keras
import tensorflow as tf

from export.command import CommandError, progress_bar, say
from export.keras_file import save_encoder
from export.run import export_run
from keras_ssl import backbones, methods
from keras_ssl.data.cache import Images
from keras_ssl.data.sources import read_samples
from keras_ssl.data.splits import by_split
from keras_ssl.evaluation.embedding import Embedder
from keras_ssl.methods.base import Method
from keras_ssl.training.tuning import resolve_precision
from trainers.callbacks import Checkpointer, Monitor, ProgressBar, stopping_on_signals
from trainers.inputs import load_parts, report_skipped, skipped_in
from trainers.result import describe, summarise
from trainers.run_folder import RunFolder
from trainers.scoring import Scorer, create_scorers
from trainers.settings import Settings, choose, default_image_size, recipe_for, resolve
from trainers.strategy import create_strategy, has_gpu


def pretrain(folder: RunFolder, stored: dict[str, Any], requested: dict[str, Any]) -> None:
    chosen = choose(stored, requested)
    recipe_for(chosen)  # a mistyped option should not have to wait for the data
    chosen["strategy"], strategy = create_strategy(chosen["strategy"], chosen["replicas"])
    chosen |= {"replicas": strategy.num_replicas_in_sync, "precision": resolve_precision(chosen["precision"])}

    samples = by_split(read_samples(chosen["data"]), read_samples(chosen["test_data"]) if chosen["test_data"] else ())
    if "image_size" not in chosen:
        chosen["image_size"] = default_image_size(samples["train"])
    parts = load_parts(samples, chosen["image_size"], chosen["data"])
    report_skipped(skipped_in(parts), str(folder.path / "skipped.json"))
    train = parts["train"]
    settings = resolve(chosen | {"data_fingerprint": train.fingerprint}, len(train.samples))
    folder.require_same(stored, dataclasses.asdict(settings), resolved=True)

    with strategy.scope():
        method = methods.get(settings.method)
        model = method(_new_encoder(settings), settings.recipe, settings.augment, settings.seed, **settings.options)
    model.compile(precision=settings.precision)
    model.prepare(train.pixels.shape)
    say(settings.describe())

    with folder.locked():
        _restore(model, folder)
        try:
            result = _train_and_score(model, settings, parts, folder)
        except FloatingPointError as error:
            kept = "".join(f" The last good checkpoint is kept: {path}." for path in folder.checkpoints()[-1:])
            raise CommandError(f"{error}{kept} Start a new run with a lower --set learning_rate.") from None
        except tf.errors.ResourceExhaustedError:
            raise CommandError("Out of memory. Start a new run with a smaller --batch_size or --image_size.") from None
        _publish(model.encoder, settings.image_size, result, folder)


def _train_and_score(model: Method, settings: Settings, parts: dict[str, Images], folder: RunFolder) -> dict[str, Any]:
    trained, untrained = (Embedder(encoder, settings.precision) for encoder in (model.encoder, _new_encoder(settings)))
    monitoring, final = create_scorers(parts)
    monitoring = _affordable(monitoring, model.encoder, settings.image_size)
    monitor = Monitor(folder, monitoring, trained, monitoring.score(untrained))

    def record_settings(logs: Any) -> None:
        folder.write_config(dataclasses.asdict(settings))
        folder.write_json("skipped.json", skipped_in(parts))

    # The settings are written once `fit` has accepted them, so a refused length changes nothing.
    on_start = keras.callbacks.LambdaCallback(on_train_begin=record_settings)
    with contextlib.closing(ProgressBar(settings.image_size)) as bar, stopping_on_signals(model):
        model.fit(
            parts["train"].pixels,
            epochs=settings.epochs,
            minutes=settings.minutes,
            resume=True,
            callbacks=[on_start, bar, Checkpointer(folder), monitor],
            verbose=0,
        )
    if not model.clock.finished:
        say(f"Saved at step {model.clock.steps}. Run the same command to resume.")
        raise KeyboardInterrupt

    final = final.limited(sample=2000, bank=50_000, queries=50_000)
    with progress_bar("Scoring", 2 * final.size) as scoring:
        scores = [final.score(embedder, scoring.update) for embedder in (trained, untrained)]
    result = summarise(model.clock, settings.batch_size, final.vote, *scores)
    say(describe(result, final.vote))
    return result | {"skipped_images": len(skipped_in(parts))}


def _publish(encoder: keras.Model, image_size: int, result: dict[str, Any], folder: RunFolder) -> None:
    """Write `result.json` and the exports that it describes. It names the SavedModel once all of them are whole."""
    earlier = folder.read_json("result.json") or {}
    if result["collapsed"] and earlier and not earlier["collapsed"]:
        # A server that watches the folder would load a new version by itself.
        say(f"The exports and result.json in {folder.path} remain those of step {earlier['steps']}, which was healthy.")
        return
    served = earlier.get("saved_model") if earlier.get("steps") == result["steps"] else None
    if not served or not all((folder.path / name).exists() for name in (served, "encoder.keras", "encoder.tflite")):
        save_encoder(encoder, image_size, folder.path)
        folder.write_json("result.json", result)
        served = export_run(folder.path, folder.path)["saved_model"].relative_to(folder.path).as_posix()
    folder.write_json("result.json", result | {"saved_model": served})
    say(f"In {folder.path}: encoder.keras, {served} for TF Serving, encoder.tflite and result.json.")


def _new_encoder(settings: Settings) -> keras.Model:
    keras.utils.set_random_seed(settings.seed)
    return backbones.create(settings.backbone, settings.image_size)


def _restore(model: Method, folder: RunFolder) -> None:
    checkpoints = folder.checkpoints()
    for number, path in reversed(list(enumerate(checkpoints))):
        try:
            model.load_weights(path)
        except (OSError, ValueError, KeyError):
            say(f"{path} is damaged, and is passed over.")
            continue
        # Set aside, or they would count among the newest and push good ones out.
        for damaged in checkpoints[number + 1 :]:
            damaged.replace(damaged.with_suffix(".damaged"))
        say(f"Resuming {folder.path} from step {model.clock.steps}.")
        return
    if checkpoints or folder.read_json("result.json"):
        raise CommandError(f"{folder.path} has no checkpoint that opens. Restore one, or use another --out.")


def _affordable(scorer: Scorer, encoder: keras.Model, image_size: int) -> Scorer:
    """A sample that takes about a second, and is the same each time, so that the scores of a run can be compared."""
    cost = encoder.count_params() / 2e6 * max(image_size / 96, 1) ** 2
    share = 1.0 if has_gpu() else min(max(1 / cost, 0.1), 1.0)
    return scorer.limited(sample=300 * share, bank=1500 * share, queries=700 * share)
