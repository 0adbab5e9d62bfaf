"""Convolutions for inference on a CPU, with the batch normalisation that follows each folded into its kernel."""

import contextlib
from typing import Any

import keras
import tensorflow as tf

from keras_ssl.layers import winograd
from keras_ssl.layers.convolution import suits_winograd
from keras_ssl.layers.normalization import normalize_batch, scale_and_offset
from keras_ssl.typing import Tensor

# More than in training, where the two gradients share a change of basis.
_WINOGRAD_CHANNELS = 128


class Folding:
    """Stand-ins for one trace. They go by the tensors that pass between layers, and so work in any model.

    With `frozen`, the kernels are prepared once, and later changes to the weights are not seen.
    """

    def __init__(self, frozen: bool) -> None:
        self._preparing = tf.init_scope if frozen else contextlib.nullcontext
        self._sources: dict[Any, tuple[keras.layers.Conv2D, Tensor]] = {}

    def convolve(self, layer: keras.layers.Conv2D, inputs: Tensor, kernel: Tensor) -> Tensor:
        if layer.use_bias:
            return self._scaled_convolution(layer, inputs, 1.0)
        # A norm will almost always follow, and TensorFlow then drops this unused operation.
        outputs = keras.layers.Conv2D.convolution_op(layer, inputs, kernel)
        self._sources[outputs.ref()] = layer, inputs
        return outputs

    def normalize(self, layer: keras.layers.BatchNormalization, groups: int, inputs: Tensor, **mode: Any) -> Tensor:
        if mode.get("training") or inputs.ref() not in self._sources:
            return normalize_batch(layer, groups, inputs, **mode)
        with self._preparing():
            scale, offset = scale_and_offset(layer, inputs.shape[-1])
            scale = scale * tf.math.rsqrt(layer.moving_variance.value + layer.epsilon)
            bias = tf.cast(offset - scale * layer.moving_mean.value, inputs.dtype)
        return tf.nn.bias_add(self._scaled_convolution(*self._sources[inputs.ref()], scale), bias)

    def _scaled_convolution(self, layer: keras.layers.Conv2D, inputs: Tensor, scale: Tensor | float) -> Tensor:
        with self._preparing():
            kernel = tf.cast(tf.cast(layer.kernel, "float32") * scale, inputs.dtype)
        if not suits_winograd(layer, inputs, _WINOGRAD_CHANNELS) or not inputs.shape[1:].is_fully_defined():
            return keras.layers.Conv2D.convolution_op(layer, inputs, kernel)
        grid = winograd.Grid(inputs)
        with self._preparing():
            kernel = grid.of_kernel(kernel)
        return grid.to_maps(grid.with_borders(inputs) @ kernel)
