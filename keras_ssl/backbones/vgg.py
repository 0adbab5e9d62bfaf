"""VGG networks (Simonyan and Zisserman, 2015) without their dense layers, from stock layers."""

from collections.abc import Sequence

import keras
from keras import layers


def vgg16(image_size: int, width: int = 64, channels: int = 3) -> keras.Model:
    """15 million weights and 512 features."""
    return _vgg("vgg16", (2, 2, 3, 3, 3), width, channels)


def vgg19(image_size: int, width: int = 64, channels: int = 3) -> keras.Model:
    """20 million weights and 512 features."""
    return _vgg("vgg19", (2, 2, 4, 4, 4), width, channels)


def _vgg(name: str, depths: Sequence[int], width: int, channels: int) -> keras.Model:
    images = keras.Input((None, None, channels), name="images")
    x = layers.Rescaling(1 / 64, offset=-2.0, name="scale")(images)
    for stage, depth in enumerate(depths, start=1):
        filters = width * min(2 ** (stage - 1), 8)
        for number in range(1, depth + 1):
            options = {"padding": "same", "activation": "relu", "kernel_initializer": "he_normal"}
            x = layers.Conv2D(filters, 3, name=f"stage{stage}_conv{number}", **options)(x)
        # The original drops the last row of an odd map, which would leave nothing of an image under 32 px.
        x = layers.MaxPooling2D(padding="same", name=f"stage{stage}")(x)
    return keras.Model(images, layers.GlobalAveragePooling2D(name="embedding")(x), name=name)
