"""Stain jitter for H&E tissue (Tellez et al., 2019).

The stain vectors are fixed (Ruifrok and Johnston, 2001). Estimating them from each tile fails on blank ones.
"""

import numpy as np
from keras import ops

from keras_ssl.typing import Tensor

_HAEMATOXYLIN, _EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])
_STAINS = np.stack([_HAEMATOXYLIN, _EOSIN, np.cross(_HAEMATOXYLIN, _EOSIN)], axis=1)
_MIX = (_STAINS / np.linalg.norm(_STAINS, axis=0)).astype("float32")
_UNMIX = np.linalg.inv(_MIX)
# A shift tints the empty glass too, which varies less between slides than the tissue does.
_SHIFT_PER_SCALE = 0.1


def random_stain(planes: Tensor, draws: Tensor, strength: float) -> Tensor:
    """Scale and shift each stain's amount in `[batch, 3, pixels]`, in 0-255, from `[batch, 6]` uniform draws."""
    scale, shift = ops.split((2 * draws[:, :, None] - 1) * strength, 2, axis=1)
    mixing = ops.matmul(_MIX, (1 + scale) * _UNMIX)
    log_light = mixing @ ops.log((planes + 1) / 256) - ops.matmul(_MIX, _SHIFT_PER_SCALE * shift)
    return ops.clip(256 * ops.exp(log_light) - 1, 0.0, 255.0)
