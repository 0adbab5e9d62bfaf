"""An encoder or a classifier as a SavedModel for TF Serving."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from export.check import named_outputs, require_agreement
from export.preprocessing import decode_square, decode_tiles, fit_square
from keras_ssl.files import atomically
from keras_ssl.training.tuning import LEAST_BATCH
from keras_ssl.typing import Tensor


def export_saved_model(model: keras.Model, base: Path, classes: Sequence[str] = (), tile: int | None = None) -> Path:
    """Write the next numbered version under `base`, and return its folder. A server may be reading the earlier ones.

    With `tile`, an encoded image is cut up and its tiles are pooled. `pixels` then takes single tiles.
    """
    size = model.input_shape[1]

    def embed(images: Tensor) -> Tensor:
        return named_outputs(model, images)["embedding"]

    def answer(embeddings: Tensor) -> dict[str, Tensor]:
        if not classes:
            return {"embedding": embeddings}
        probabilities = model.get_layer("probabilities")(embeddings)
        labels = tf.gather(tf.constant(classes), tf.argmax(probabilities, axis=1))
        return {"embedding": embeddings, "probabilities": probabilities, "label": labels}

    def pool_tiles(encoded: Tensor, side: int) -> Tensor:
        # A few at a time, so that a large image takes no more memory than a small one.
        def embed_some(rows: Tensor) -> Tensor:
            return embed(fit_square(tf.gather(tiles, rows), size))

        tiles = decode_tiles(encoded, side)
        count = tf.shape(tiles)[0]
        batches = tf.reshape(tf.range(count + -count % LEAST_BATCH) % count, (-1, LEAST_BATCH))
        embeddings = tf.map_fn(embed_some, batches, fn_output_signature=tf.float32)
        return tf.reduce_mean(tf.reshape(embeddings, (-1, embeddings.shape[-1]))[:count], axis=0)

    def from_bytes(image_bytes: Tensor) -> dict[str, Tensor]:
        if tile:
            return answer(
                tf.map_fn(lambda encoded: pool_tiles(encoded, tile), image_bytes, fn_output_signature=tf.float32)
            )
        square = tf.TensorSpec((size, size, 3))
        images = tf.map_fn(lambda encoded: decode_square(encoded, size), image_bytes, fn_output_signature=square)
        return answer(embed(images))

    def from_pixels(images: Tensor) -> dict[str, Tensor]:
        return answer(embed(fit_square(images, size)))

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", from_bytes, [tf.TensorSpec((None,), tf.string, "image_bytes")])
    archive.add_endpoint("pixels", from_pixels, [tf.TensorSpec((None, None, None, 3), tf.uint8, "images")])

    versions = [int(path.name) for path in base.glob("*") if path.name.isdecimal()]
    folder = base / str(max(versions, default=0) + 1)
    with atomically(folder) as draft:
        archive.write_out(str(draft), verbose=False)
        loaded = tf.saved_model.load(str(draft))

        def send_bytes(images: np.ndarray) -> dict[str, Tensor]:
            return loaded.signatures["serving_default"](tf.io.encode_png(images))

        def send_pixels(images: np.ndarray) -> dict[str, Tensor]:
            return loaded.signatures["pixels"](tf.constant(images))

        require_agreement("The SavedModel's serving_default signature", send_bytes, model, tile)
        require_agreement("The SavedModel's pixels signature", send_pixels, model)
    return folder
