"""Colour jitter as one 3×3 matrix per image.

In YIQ space brightness, contrast, saturation and hue commute, so their order needs no random draw.
"""

import math

import numpy as np
from keras import ops

from keras_ssl.typing import Tensor
from keras_ssl.views.presets import ViewSpec

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_LUMA = np.tile(_TO_YIQ[0], (3, 1)).astype("float32")
_CHROMA = np.eye(3, dtype="float32") - _LUMA
_QUARTER_TURN = (np.linalg.inv(_TO_YIQ) @ np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0]]) @ _TO_YIQ).astype("float32")


def random_colour(planes: Tensor, draws: Tensor, spec: ViewSpec) -> Tensor:
    """Jitter, grey and solarise `[batch, 3, pixels]` in 0-255, from `[batch, 7]` uniform draws."""
    jitter, grey, solarize, *amounts = ops.unstack(draws[:, :, None, None], axis=1)
    jittered = ops.cast(jitter < spec.jitter_probability, "float32")
    strengths = (spec.brightness, spec.contrast, spec.saturation, spec.hue)
    brightness, contrast, saturation, hue = (
        jittered * (2 * amount - 1) * strength for amount, strength in zip(amounts, strengths, strict=True)
    )
    chroma = (1 + saturation) * ops.cast(grey >= spec.grey_probability, "float32")
    angle = 2 * math.pi * hue
    matrix = chroma * (ops.cos(angle) * _CHROMA + ops.sin(angle) * _QUARTER_TURN) + _LUMA
    mean_luma = ops.sum(ops.mean(planes, axis=2, keepdims=True) * _LUMA[0, :, None], axis=1, keepdims=True)
    gain = 1 + brightness
    planes = ops.clip((gain * (1 + contrast) * matrix) @ planes - gain * contrast * mean_luma, 0.0, 255.0)
    if spec.solarize_probability:
        planes = ops.where(solarize < spec.solarize_probability, ops.minimum(planes, 255.0 - planes), planes)
    return planes
