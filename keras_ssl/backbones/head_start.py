"""First weights that spare a short run the steps in which it would learn to see edges and to pass them on."""

import itertools

import keras
import numpy as np
from scipy.fft import dct

# Under a norm, a longer kernel is turned less by a step. So the stem is slow to change.
_STEM_LENGTH, _RANDOM_SHARE = 3.0, 0.3
_RARITY = (1, 4, 6)  # in photographs, of a pattern in lightness and in each of two opponent colours


def with_head_start(network: keras.Model) -> keras.Model:
    """Sets the stem to cosine patterns, and later 3×3 kernels to the identity with some noise. No image is read."""
    for layer in network.layers:
        if not isinstance(layer, keras.layers.Conv2D):
            continue
        kernel = _RANDOM_SHARE * layer.kernel.numpy()
        side, _, channels, filters = kernel.shape
        if layer.name == "stem":
            for place, pattern in zip(range(0, filters - 1, 2), _patterns(side, channels), strict=False):
                # With both signs, the ReLU loses nothing.
                kernel[..., place], kernel[..., place + 1] = _STEM_LENGTH * pattern, -_STEM_LENGTH * pattern
        elif side == 3:
            kernel[1, 1] += np.eye(channels, filters)
        layer.kernel.assign(kernel)
    return network


def _patterns(side: int, channels: int) -> list[np.ndarray]:
    """The commonest first. They are close to the principal components of images' patches, so a norm then whitens."""
    waves, colours = (dct(np.eye(length), norm="ortho", axis=0) for length in (side, channels))
    numbers = itertools.product(range(side), range(side), range(min(channels, len(_RARITY))))
    ordered = sorted(numbers, key=lambda one: (1 + one[0] ** 2 + one[1] ** 2) * _RARITY[one[2]])
    return [np.einsum("y,x,c->yxc", waves[down], waves[across], colours[colour]) for down, across, colour in ordered]
