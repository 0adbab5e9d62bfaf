"""Residual networks (He et al., 2016) from stock layers, so that a saved encoder opens in plain Keras."""

from collections.abc import Callable, Sequence

import keras
from keras import layers

from keras_ssl.backbones.head_start import with_head_start
from keras_ssl.layers.normalization import batch_norm
from keras_ssl.typing import Tensor


def resnet_mini(image_size: int, width: int = 32, channels: int = 3, last_block: float = 1.0) -> keras.Model:
    """Four basic blocks: 1.2 million weights and 256 features. Learns in minutes on a CPU."""
    return with_head_start(_resnet("resnet_mini", _basic, (1, 1, 1, 1), image_size, width, channels, last_block))


def resnet18(image_size: int, width: int = 64, channels: int = 3, last_block: float = 1.0) -> keras.Model:
    """11 million weights and 512 features."""
    return _resnet("resnet18", _basic, (2, 2, 2, 2), image_size, width, channels, last_block)


def resnet50(image_size: int, width: int = 64, channels: int = 3, last_block: float = 1.0) -> keras.Model:
    """24 million weights and 2048 features."""
    return _resnet("resnet50", _bottleneck, (3, 4, 6, 3), image_size, width, channels, last_block)


def _resnet(
    name: str,
    branch: Callable[[Tensor, int, int, str], Tensor],
    depths: Sequence[int],
    image_size: int,
    width: int,
    channels: int,
    last_block: float,
) -> keras.Model:
    images = keras.Input((None, None, channels), name="images")
    x = _stem(layers.Rescaling(1 / 64, offset=-2.0, name="scale")(images), width, image_size)
    for stage, depth in enumerate(depths, start=1):
        for block in range(1, depth + 1):
            prefix = f"stage{stage}_block{block}"
            stride = 2 if stage > 1 and block == 1 else 1
            factor = last_block if (stage, block) == (len(depths), depth) else 1
            residual = branch(x, max(round(factor * width * 2 ** (stage - 1)), 1), stride, prefix)
            if stride > 1 or x.shape[-1] != residual.shape[-1]:
                x = _conv_norm(x, residual.shape[-1], 1, stride, f"{prefix}_shortcut")
            x = layers.Add(name=f"{prefix}_add")([x, residual])
            x = layers.ReLU(name=f"stage{stage}" if block == depth else prefix)(x)
    return keras.Model(images, layers.GlobalAveragePooling2D(name="embedding")(x), name=name)


def _stem(x: Tensor, width: int, image_size: int) -> Tensor:
    """The original stem shrinks an image four times, which would leave nothing of a small one."""
    kernel, stride = (3, 1) if image_size < 48 else (7, 2)
    x = conv_norm_relu(x, width, kernel, stride, "stem")
    if image_size >= 96:
        x = layers.MaxPooling2D(3, 2, name="stem_pool")(layers.ZeroPadding2D(1, name="stem_pool_pad")(x))
    return x


def _basic(x: Tensor, width: int, stride: int, name: str) -> Tensor:
    return _conv_norm(conv_norm_relu(x, width, 3, stride, f"{name}_1"), width, 3, 1, f"{name}_2")


def _bottleneck(x: Tensor, width: int, stride: int, name: str) -> Tensor:
    x = conv_norm_relu(conv_norm_relu(x, width, 1, 1, f"{name}_1"), width, 3, stride, f"{name}_2")
    return _conv_norm(x, 4 * width, 1, 1, f"{name}_3")


def conv_norm_relu(x: Tensor, width: int, kernel: int, stride: int, name: str) -> Tensor:
    return layers.ReLU(name=f"{name}_relu")(_conv_norm(x, width, kernel, stride, name))


def _conv_norm(x: Tensor, width: int, kernel: int, stride: int, name: str) -> Tensor:
    padding = "same"
    if stride > 1 and kernel > 1:
        # With a stride, "same" pads odd and even sizes differently, and the view size changes as training goes on.
        x, padding = layers.ZeroPadding2D(kernel // 2, name=f"{name}_pad")(x), "valid"
    initializer = keras.initializers.VarianceScaling(1 / 3, distribution="uniform")
    conv = layers.Conv2D(width, kernel, stride, padding, use_bias=False, kernel_initializer=initializer, name=name)
    return batch_norm(f"{name}_norm")(conv(x))
