"""Convolutions for training on a CPU, by whichever way is fastest for their shape."""

from collections.abc import Callable

import keras
import tensorflow as tf

from keras_ssl.layers import winograd
from keras_ssl.typing import Tensor

# By a layer's least number of filters, the widest map on which copying the patches costs less than it saves.
_WIDEST_MAPS = {512: 10, 128: 6}
_WINOGRAD_CHANNELS = 64


def is_plain_convolution(layer: keras.layers.Layer) -> bool:
    """Whether `convolve` suits this layer."""
    if type(layer) is not keras.layers.Conv2D:
        return False
    return layer.groups == 1 and layer.dilation_rate == (1, 1) and layer.data_format == "channels_last"


def suits_winograd(layer: keras.layers.Conv2D, inputs: Tensor, least_channels: int) -> bool:
    """With few channels, changing the basis costs more than it saves. In a 16-bit type it would round too much."""
    is_usual = (layer.kernel_size, layer.strides, layer.padding) == ((3, 3), (1, 1), "same")
    return is_usual and inputs.dtype == tf.float32 and min(inputs.shape[3], layer.filters) >= least_channels


def convolve(layer: keras.layers.Conv2D, inputs: Tensor, kernel: Tensor) -> Tensor:
    """Stands in for a stock layer's `convolution_op`, with the same values and gradients.

    oneDNN's kernel gradient pays a fixed cost for each row of each map. Where a row has a few pixels, one matrix
    product of the patches is several times faster. On a map narrower than the kernel, with AVX2, 100 times.
    """
    if layer.kernel_size == (1, 1):
        return keras.layers.Conv2D.convolution_op(layer, inputs, kernel)
    if suits_winograd(layer, inputs, _WINOGRAD_CHANNELS):
        return winograd.convolve(inputs, tf.convert_to_tensor(kernel))
    window = {"strides": [1, *layer.strides, 1], "padding": layer.padding.upper()}
    widest = next((side for least, side in _WIDEST_MAPS.items() if layer.filters >= least), layer.kernel_size[1] - 1)

    @tf.custom_gradient
    def forward(x: Tensor, weights: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor]]]:
        def backward(upstream: Tensor) -> tuple[Tensor, Tensor]:
            def by_patches() -> Tensor:
                patches = tf.reshape(_patches(x, layer.kernel_size, window), (-1, weights.shape[:3].num_elements()))
                product = tf.matmul(patches, tf.reshape(upstream, (-1, layer.filters)), transpose_a=True)
                return tf.reshape(product, weights.shape)

            def by_convolution() -> Tensor:
                return tf.compat.v1.nn.conv2d_backprop_filter(x, weights.shape, upstream, **window)

            return (
                tf.compat.v1.nn.conv2d_backprop_input(tf.shape(x), weights, upstream, **window),
                tf.cond(tf.shape(upstream)[2] <= widest, by_patches, by_convolution),
            )

        return tf.nn.conv2d(x, weights, **window), backward

    return forward(inputs, tf.convert_to_tensor(kernel))


def _patches(maps: Tensor, kernel_size: tuple[int, int], window: dict) -> Tensor:
    """The pixels under each kernel position. `extract_patches` is slow on real maps, so it only finds their places."""
    batch, height, width, _ = tf.unstack(tf.shape(maps))
    numbers = tf.reshape(tf.range(1, height * width + 1), (1, height, width, 1))
    places = tf.image.extract_patches(tf.cast(numbers, "float32"), [1, *kernel_size, 1], rates=[1, 1, 1, 1], **window)
    # Padding comes back as place 0.
    pixels = tf.pad(tf.reshape(maps, (batch, height * width, maps.shape[3])), [(0, 0), (1, 0), (0, 0)])
    return tf.gather(pixels, tf.cast(tf.reshape(places, [-1]), "int32"), axis=1)
