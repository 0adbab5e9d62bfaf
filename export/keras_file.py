"""The encoder as a `.keras` file: the source of every other export."""

from pathlib import Path

import keras

from keras_ssl.errors import InputError
from keras_ssl.files import atomically

FILE_NAME = "encoder.keras"


def save_encoder(encoder: keras.Model, image_size: int, folder: Path) -> None:
    """Save with a fixed input size. The file then says what size it needs, and refuses another."""
    images = keras.Input((image_size, image_size, 3), name="images")
    sized = keras.models.clone_model(encoder, input_tensors=images, clone_function=lambda layer: layer)
    with atomically(folder / FILE_NAME) as draft:
        sized.save(draft)


def load_encoder(folder: Path) -> keras.Model:
    path = folder / FILE_NAME
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give --run the folder of a finished training run.")
    try:
        return keras.saving.load_model(path)
    except (ValueError, OSError) as error:
        raise InputError(f"{path} is damaged: {str(error).splitlines()[0]}") from None
