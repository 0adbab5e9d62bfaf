"""Puts stock Keras layers on the fast path for as long as a function is being traced."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterator

import keras
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

from keras_ssl.hardware import has_accelerator
from keras_ssl.layers.convolution import convolve, is_plain_convolution
from keras_ssl.layers.normalization import normalize_batch
from keras_ssl.typing import Tensor

# With AVX2, oneDNN convolves a batch of one image in its reference code, which is hundreds of times slower.
LEAST_BATCH = 2


def warn_if_onednn_came_too_late() -> None:
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1" and not IsMklEnabled() and not has_accelerator():
        warnings.warn("Import keras_ssl before Keras or TensorFlow: training is then much faster.", stacklevel=3)


@contextlib.contextmanager
def tuned(
    model: keras.Model,
    precision: str,
    norm_groups: int = 1,
    normalize: Callable[..., Tensor] = normalize_batch,
    convolve: Callable[..., Tensor] = convolve,
) -> Iterator[None]:
    """Inside, `model` computes in `precision`, with `normalize` for its norms and, on a CPU, `convolve`.

    The layers are changed in place and put back, not cloned. So any model works, subclassed ones too, it is the
    caller's own weights that are trained, and whatever is saved holds stock float32 layers.
    """
    is_on_cpu = not has_accelerator()
    with contextlib.ExitStack() as restore:

        def stand_in(layer: keras.layers.Layer, method: str, function: Callable[..., Tensor]) -> None:
            restore.callback(vars(layer).pop, method)
            vars(layer)[method] = function

        for layer in model._flatten_layers():
            if precision != "float32" and layer.dtype_policy.name == "float32":
                restore.callback(setattr, layer, "dtype_policy", layer.dtype_policy)
                layer.dtype_policy = f"mixed_{precision}"
            if type(layer) is keras.layers.BatchNormalization and _is_channels_last(layer):
                stand_in(layer, "call", functools.partial(normalize, layer, norm_groups))
            if is_on_cpu and is_plain_convolution(layer):
                stand_in(layer, "convolution_op", functools.partial(convolve, layer))
        yield


def _is_channels_last(layer: keras.layers.BatchNormalization) -> bool:
    return layer.built and layer.axis in (-1, layer.input_spec.ndim - 1)
