"""One run, from samples to exported files."""

import dataclasses
from typing import Any

import keras
import tensorflow as tf

from export.command import CommandError, say
from export.keras_file import save_classifier, save_encoder
from export.run import export_run
from keras_ssl import methods
from keras_ssl.data.sources import read_samples
from keras_ssl.data.splits import by_split
from keras_ssl.methods.base import Method
from keras_ssl.training.tuning import resolve_precision
from trainers.classify import Classifier, train_classifier
from trainers.fitting import new_method
from trainers.inputs import load_parts, report_skipped, skipped_in
from trainers.labelled import Labelled, with_labels
from trainers.pretrain import pretrain
from trainers.run_folder import RunFolder
from trainers.settings import choose, default_image_size, recipe_for, resolve, tiling_for, with_backbone
from trainers.strategy import create_strategy


def train(folder: RunFolder, stored: dict[str, Any], requested: dict[str, Any]) -> None:
    chosen = choose(stored, requested)
    uses_labels = methods.get(chosen["method"]).uses_labels
    recipe_for(chosen)  # a mistyped option should not have to wait for the data
    chosen["strategy"], strategy = create_strategy(chosen["strategy"], chosen["replicas"])
    chosen |= {"replicas": strategy.num_replicas_in_sync, "precision": resolve_precision(chosen["precision"])}

    samples = by_split(read_samples(chosen["data"]), read_samples(chosen["test_data"]) if chosen["test_data"] else ())
    samples = with_labels(samples, chosen["method"]) if uses_labels else samples
    chosen = with_backbone(chosen)
    if "image_size" not in chosen:
        chosen["image_size"] = default_image_size(samples["train"], chosen)
    parts = load_parts(samples, chosen["image_size"], chosen["data"], tiling_for(chosen, len(samples["train"])))
    report_skipped(skipped_in(parts), str(folder.path / "skipped.json"))
    labelled = Labelled(parts, chosen["folds"]) if uses_labels else None
    if labelled:
        chosen["options"]["classes"] = len(labelled.classes)
    count = int(labelled.tiles[labelled.is_train].sum()) if labelled else len(parts["train"].samples)
    settings = resolve(chosen | {"data_fingerprint": (labelled or parts["train"]).fingerprint}, count)
    folder.require_same(stored, dataclasses.asdict(settings), resolved=True)

    model = new_method(settings, strategy)
    model.prepare((count, *parts["train"].pixels.shape[1:]))
    say(settings.describe())

    with folder.locked():
        _restore(model, folder)
        classifier = None
        try:
            if labelled:
                result, classifier = train_classifier(model, settings, labelled, folder)
            else:
                result = pretrain(model, settings, parts, folder)
        except FloatingPointError as error:
            kept = "".join(f" The last good checkpoint is kept: {path}." for path in folder.checkpoints()[-1:])
            raise CommandError(f"{error}{kept} Start a new run with a lower --set learning_rate.") from None
        except tf.errors.ResourceExhaustedError:
            raise CommandError("Out of memory. Start a new run with a smaller --batch_size or --image_size.") from None
        result["skipped_images"] = len(skipped_in(parts))
        _publish(model.encoder, classifier, settings.image_size, result, folder)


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


def _publish(
    encoder: keras.Model, classifier: Classifier | None, image_size: int, result: dict[str, Any], folder: RunFolder
) -> None:
    """Write `result.json` and the exports that it describes. It names the SavedModel once all of them are whole."""
    earlier = folder.read_json("result.json") or {}
    if result["collapsed"] and earlier and not earlier["collapsed"]:
        # A server that watches the folder would load a new version by itself.
        say(f"The exports and result.json in {folder.path} remain those of step {earlier['steps']}, which was healthy.")
        return
    files = ["encoder.keras", "encoder.tflite"]
    if classifier:
        files += ["classifier.keras", "classifier.tflite", "labels.txt"]
        classifier.training_images.save(folder.path)
    served = earlier.get("saved_model") if earlier.get("steps") == result["steps"] else None
    if not served or not all((folder.path / name).exists() for name in (served, *files)):
        save_encoder(encoder, image_size, folder.path)
        if classifier:
            save_classifier(classifier.prototypes.on(encoder), result["classes"], image_size, folder.path)
        folder.write_json("result.json", result)
        served = export_run(folder.path, folder.path)[0].relative_to(folder.path).as_posix()
    folder.write_json("result.json", result | {"saved_model": served})
    say(f"In {folder.path}: {', '.join(files)}, {served} for TF Serving, and result.json.")
