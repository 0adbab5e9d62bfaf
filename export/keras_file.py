"""The encoder and the classifier as `.keras` files: the source of every other export."""

import json
from collections.abc import Sequence
from pathlib import Path

import keras

from keras_ssl.data.tiles import Tiling
from keras_ssl.errors import InputError
from keras_ssl.files import atomically

CLASSIFIER = "classifier.keras"


def save_encoder(encoder: keras.Model, image_size: int, folder: Path) -> None:
    _save(encoder, image_size, folder / "encoder.keras")


def save_classifier(classifier: keras.Model, classes: Sequence[str], image_size: int, folder: Path) -> None:
    write_labels(classes, folder)
    _save(classifier, image_size, folder / CLASSIFIER)


def write_labels(classes: Sequence[str], folder: Path) -> None:
    with atomically(folder / "labels.txt") as draft:
        draft.write_text("".join(f"{name}\n" for name in classes), "utf-8", "backslashreplace", newline="\n")


def load_encoder(folder: Path) -> keras.Model:
    return _load(folder / "encoder.keras")


def load_classifier(folder: Path) -> tuple[keras.Model, list[str]]:
    """The model, which returns `embedding` and `probabilities`, and the classes in the order of the latter."""
    if (folder / "encoder.keras").exists() and not (folder / CLASSIFIER).exists():
        raise InputError(f"{folder} holds an encoder and no classifier. Train one from labels, with --method=triplet.")
    classifier = _load(folder / CLASSIFIER)
    classes = (folder / "labels.txt").read_text("utf-8-sig").splitlines()
    if len(classes) != (count := classifier.output["probabilities"].shape[1]):
        raise InputError(f"{folder / 'labels.txt'} must have a line for each of {count} classes. Restore it.")
    return classifier, classes


def load_tiling(folder: Path) -> Tiling:
    """How the run cut its images, but with every tile kept."""
    path = folder / "config.json"
    config = json.loads(path.read_bytes()) if path.exists() else {}
    return Tiling(config.get("tile"), config.get("mpp", Tiling().mpp))


def _save(model: keras.Model, image_size: int, path: Path) -> None:
    """Save with a fixed input size. The file then says what size it needs, and refuses another."""
    images = keras.Input((image_size, image_size, 3), name="images")
    sized = keras.models.clone_model(model, input_tensors=images, clone_function=lambda layer: layer)
    with atomically(path) as draft:
        sized.save(draft)


def _load(path: Path) -> keras.Model:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give --run the folder of a finished training run.")
    try:
        return keras.saving.load_model(path)
    except (ValueError, OSError) as error:
        raise InputError(f"{path} is damaged: {str(error).splitlines()[0]}") from None
