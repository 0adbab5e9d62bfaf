"""An encoder or a task's network as a SavedModel for TF Serving."""

import timeit
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from export.check import Checker, Outputs, joined
from export.examples import generated
from export.keras_file import is_dense
from export.preprocessing import fit_square
from export.record import Export, write_record
from export.serving_files import write_model_config, write_version_files
from export.signatures import dense_signatures, whole_image_signatures
from keras_ssl.evaluation.embedding import batches_of
from keras_ssl.files import atomically
from keras_ssl.layers.tuning import LEAST_BATCH
from keras_ssl.typing import Tensor


def export_saved_model(checker: Checker, base: Path, description: dict[str, Any], tile: int | None) -> Export:
    """Write the next numbered version under `base`. A server may be reading the earlier ones."""
    model, classes = checker.model, description["classes"]
    from_bytes, from_pixels = (
        dense_signatures(model, classes) if is_dense(model) else whole_image_signatures(model, classes, tile)
    )
    more = [tf.TensorSpec((None, None, 4), tf.float32, "proposals")] if len(model.inputs) > 1 else []
    # The endpoints bring their variables. Tracking the model as well would save each one twice.
    archive = keras.export.ExportArchive()
    archive.add_endpoint("serving_default", from_bytes, [tf.TensorSpec((None,), tf.string, "image_bytes"), *more])
    archive.add_endpoint("pixels", from_pixels, [tf.TensorSpec((None, None, None, 3), tf.uint8, "images"), *more])

    versions = [int(path.name) for path in base.glob("*") if path.name.isdecimal()]
    folder, name = base / str(max(versions, default=0) + 1), model.name if classes else "encoder"
    with atomically(folder) as draft:
        archive.write_out(str(draft), verbose=False)
        # Not the user's images, which would travel with the model.
        image = generated(description["image_size"], 1).pixels
        requests = {signature: _request(model, signature, image) for signature in ("serving_default", "pixels")}
        write_version_files(draft, name, requests)
        check = _checked(draft, checker, tile)
        write_record(draft / "assets.extra" / "metadata.json", description, check)
    write_model_config(base, name)
    return Export(folder, check)


def _request(model: keras.Model, signature: str, images: np.ndarray) -> dict[str, Tensor]:
    regions = {"proposals": tf.zeros((len(images), 1, 4))} if len(model.inputs) > 1 else {}
    if signature == "pixels":
        return {"images": tf.constant(images)} | regions
    return {"image_bytes": tf.io.encode_png(images, compression=1)} | regions


def _checked(folder: Path, checker: Checker, tile: int | None) -> dict[str, Any]:
    loaded, pixels = tf.saved_model.load(str(folder)), checker.examples.pixels

    def answers(signature: str, images: np.ndarray) -> Outputs:
        batches = []
        for rows in batches_of(images, np.arange(len(images))):
            request = _request(checker.model, signature, images[np.resize(rows, max(len(rows), LEAST_BATCH))])
            batches.append({name: one[: len(rows)] for name, one in loaded.signatures[signature](**request).items()})
        return joined(batches)

    size, expected = pixels.shape[1], None
    checker.require("The SavedModel's pixels signature", answers("pixels", pixels))
    if tile and tile != size:  # so that each example is one tile
        pixels = np.asarray(fit_square(pixels, tile), np.uint8)
        expected = checker.outputs_for(np.asarray(fit_square(pixels, size)))
    scores = checker.require("The SavedModel's serving_default signature", answers("serving_default", pixels), expected)
    seconds = min(timeit.repeat(lambda: answers("serving_default", pixels[[0] * LEAST_BATCH]), number=1, repeat=3))
    on_disk = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return scores | {"bytes": on_disk, "milliseconds": 1000 * seconds / LEAST_BATCH}
