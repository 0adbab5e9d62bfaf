"""The encoder as a SavedModel for TF Serving."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from export.check import require_agreement
from export.preprocessing import decode_square, fit_square
from keras_ssl.files import atomically
from keras_ssl.typing import Tensor


def export_saved_model(encoder: keras.Model, base: Path) -> Path:
    """Write the next numbered version under `base`, and return its folder. A server may be reading the earlier ones."""
    size = encoder.input_shape[1]

    def from_bytes(image_bytes: Tensor) -> dict[str, Tensor]:
        square = tf.TensorSpec((size, size, 3))
        images = tf.map_fn(lambda encoded: decode_square(encoded, size), image_bytes, fn_output_signature=square)
        return {"embedding": encoder(images, training=False)}

    def from_pixels(images: Tensor) -> dict[str, Tensor]:
        return {"embedding": encoder(fit_square(images, size), training=False)}

    archive = keras.export.ExportArchive()
    archive.track(encoder)
    archive.add_endpoint("serving_default", from_bytes, [tf.TensorSpec((None,), tf.string, "image_bytes")])
    archive.add_endpoint("pixels", from_pixels, [tf.TensorSpec((None, None, None, 3), tf.uint8, "images")])

    versions = [int(path.name) for path in base.glob("*") if path.name.isdecimal()]
    folder = base / str(max(versions, default=0) + 1)
    with atomically(folder) as draft:
        archive.write_out(str(draft), verbose=False)
        loaded = tf.saved_model.load(str(draft))

        def embed_bytes(images: np.ndarray) -> np.ndarray:
            return loaded.signatures["serving_default"](tf.io.encode_png(images))["embedding"].numpy()

        def embed_pixels(images: np.ndarray) -> np.ndarray:
            return loaded.signatures["pixels"](tf.constant(images))["embedding"].numpy()

        require_agreement("The SavedModel's serving_default signature", embed_bytes, encoder)
        require_agreement("The SavedModel's pixels signature", embed_pixels, encoder)
    return folder
