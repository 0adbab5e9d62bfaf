"""Compares an exported model with the Keras encoder that it came from."""

from collections.abc import Callable

import keras
import numpy as np

from export.command import CommandError

# Relative to the embedding's length. It keeps the cosine above 0.9999, and also catches a wrong scale.
TOLERANCE = 0.01


def require_agreement(what: str, embed: Callable[[np.ndarray], np.ndarray], encoder: keras.Model) -> None:
    """Raise unless `embed`, given uint8 images, returns what the encoder does."""
    size = encoder.input_shape[1]
    coarse = np.random.default_rng(0).uniform(0, 255, (4, 8, 8, 3))
    images = np.asarray(keras.ops.image.resize(coarse, (size, size))).astype(np.uint8)
    expected = np.asarray(encoder(images.astype("float32"), training=False))
    error = np.linalg.norm(embed(images) - expected, axis=1) / np.maximum(np.linalg.norm(expected, axis=1), 1e-6)
    if not error.max() <= TOLERANCE:
        raise CommandError(f"{what} differs from the Keras encoder by {error.max():.1%}, so it was not written.")
