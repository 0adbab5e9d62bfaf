"""What a server runs: one function from encoded images, and one from pixels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from export.check import named_outputs
from export.keras_file import is_multi_label
from export.postprocessing import label_of, mask_of_size
from export.preprocessing import decode_square, decode_stretched, decode_tiles, fit_square, stretch
from keras_ssl.layers.tuning import LEAST_BATCH
from keras_ssl.typing import Tensor


class Signatures(NamedTuple):
    from_bytes: Callable[..., dict[str, Tensor]]
    from_pixels: Callable[..., dict[str, Tensor]]


def whole_image_signatures(model: keras.Model, classes: Sequence[str], tile: int | None) -> Signatures:
    """For an encoder or a classifier.

    With `tile`, an encoded image is cut up and its tiles are pooled. `from_pixels` then takes single tiles.
    """
    size = model.input_shape[1]

    def embed(images: Tensor) -> Tensor:
        return named_outputs(model, images)["embedding"]

    def answer(embeddings: Tensor) -> dict[str, Tensor]:
        if not classes:
            return {"embedding": embeddings}
        probabilities = model.get_layer("probabilities")(embeddings)
        labels = label_of(probabilities, classes, is_multi_label(model))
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

    return Signatures(from_bytes, from_pixels)


def dense_signatures(model: keras.Model, classes: Sequence[str]) -> Signatures:
    """For a segmenter or a detector, which answer in each image's own pixels."""
    side = model.inputs[0].shape[1]

    def answer(images: Tensor, sizes: Tensor, proposals: Tensor | None) -> dict[str, Tensor]:
        """`sizes` has each image's height and width."""
        scales = tf.cast(tf.tile(sizes[:, None, ::-1], (1, 1, 2)), tf.float32) / side
        if proposals is not None:
            count = model.inputs[1].shape[1]
            regions = tf.pad(proposals / scales, [(0, 0), (0, count), (0, 0)])[:, :count]
            images = [images, tf.ensure_shape(regions, (None, count, 4))]
        found = named_outputs(model, images)
        if "boxes" in found:
            labels = tf.where(found["scores"] > 0, tf.gather(tf.constant(classes), found.pop("classes")), "")
            found |= {"boxes": found["boxes"] * scales, "labels": labels}
        return found

    def from_bytes(image_bytes: Tensor, proposals: Tensor | None = None) -> dict[str, Tensor]:
        kinds = (tf.TensorSpec((side, side, 3)), tf.TensorSpec((2,), tf.int32))
        images, sizes = tf.map_fn(lambda one: decode_stretched(one, side), image_bytes, fn_output_signature=kinds)
        if "probabilities" in (found := answer(images, sizes, proposals)):
            # TF Serving sends an output whose name ends so as base64.
            found["mask_bytes"] = tf.map_fn(
                lambda pair: tf.io.encode_png(mask_of_size(*pair)[..., None]),
                (found.pop("probabilities"), sizes),
                fn_output_signature=tf.string,
            )
        return found

    def from_pixels(images: Tensor, proposals: Tensor | None = None) -> dict[str, Tensor]:
        size = tf.shape(images)[1:3]
        if "probabilities" in (found := answer(stretch(images, side), size[None], proposals)):
            probabilities = found.pop("probabilities")
            found["mask"] = tf.map_fn(lambda one: mask_of_size(one, size), probabilities, fn_output_signature=tf.uint8)
        return found

    return Signatures(from_bytes, from_pixels)
