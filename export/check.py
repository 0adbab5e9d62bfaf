"""Compares an exported model with the Keras model that it came from."""

from collections.abc import Callable, Mapping

import keras
import numpy as np

from export.command import CommandError
from export.preprocessing import fit_square
from keras_ssl.typing import Tensor

# Relative to the output's length. It keeps the cosine above 0.9999, and also catches a wrong scale.
TOLERANCE = 0.01


def named_outputs(model: keras.Model, images: Tensor) -> dict[str, Tensor]:
    """An encoder's one output is its `embedding`. A classifier names its own."""
    outputs = model(images, training=False)
    return dict(outputs) if isinstance(outputs, Mapping) else {"embedding": outputs}


def require_agreement(
    what: str, run: Callable[[np.ndarray], Mapping[str, Tensor]], model: keras.Model, side: int | None = None
) -> None:
    """Raise unless `run`, given uint8 images of this `side`, returns what the model does under the names they share."""
    size = model.input_shape[1]
    coarse = np.random.default_rng(0).uniform(0, 255, (4, 8, 8, 3))
    images = np.asarray(keras.ops.image.resize(coarse, (side or size,) * 2)).astype(np.uint8)
    expected, found = named_outputs(model, fit_square(images, size)), run(images)
    errors = [
        np.linalg.norm(found[name] - expected[name], axis=1) / np.maximum(np.linalg.norm(expected[name], axis=1), 1e-6)
        for name in expected.keys() & found.keys()
    ]
    if not np.max(errors) <= TOLERANCE:
        raise CommandError(f"{what} differs from the Keras model by {np.max(errors):.1%}, so it was not written.")
