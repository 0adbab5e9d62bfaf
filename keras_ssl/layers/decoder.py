"""Small convolutional networks that methods put beside an encoder."""

import keras
from keras import layers

from keras_ssl.backbones.resnet import conv_norm_relu
from keras_ssl.layers.normalization import batch_norm

_FIRST_SIDE = 4


def map_decoder(features: int, width: int, doublings: int, outputs: int, name: str) -> keras.Model:
    """From maps to larger ones. Each doubling halves the channels."""
    x = inputs = keras.Input((None, None, features))
    for number in range(doublings):
        x = layers.UpSampling2D()(conv_norm_relu(x, max(width >> number, 16), 3, 1, f"{name}_{number + 1}"))
    x = conv_norm_relu(x, max(width >> doublings, 16), 3, 1, f"{name}_last")
    return keras.Model(inputs, layers.Conv2D(outputs, 1, name=f"{name}_output")(x), name=name)


def image_decoder(features: int, width: int, most: int, name: str) -> keras.Model:
    """From a vector to an RGB image in -1 to 1, whose side is the largest power of two up to `most`, or 4."""
    inputs = keras.Input((features,))
    x = layers.Dense(_FIRST_SIDE**2 * width, use_bias=False, name=f"{name}_start")(inputs)
    x = layers.ReLU()(batch_norm(f"{name}_start_norm")(layers.Reshape((_FIRST_SIDE, _FIRST_SIDE, width))(x)))
    x = map_decoder(width, width, max(most // _FIRST_SIDE, 1).bit_length() - 1, 3, f"{name}_maps")(x)
    return keras.Model(inputs, layers.Activation("tanh")(x), name=name)


def image_discriminator(side: int, width: int, name: str) -> keras.Model:
    """From an image whose side is a power of two to one logit."""
    x = inputs = keras.Input((side, side, 3))
    for number in range(max(side // _FIRST_SIDE, 2).bit_length() - 1):
        x = layers.Conv2D(width << number, 4, 2, "same", use_bias=not number, name=f"{name}_{number + 1}")(x)
        x = layers.LeakyReLU(0.2)(batch_norm(f"{name}_{number + 1}_norm")(x) if number else x)
    return keras.Model(inputs, layers.Dense(1, name=f"{name}_output")(layers.Flatten()(x)), name=name)


def causal_context(features: int, width: int, depth: int, name: str) -> keras.Model:
    """Residual blocks on a grid of vectors, in which each place sees its own row and those above."""
    x = inputs = keras.Input((None, None, features))
    for block in (f"{name}_{number + 1}" for number in range(depth)):
        y = layers.Conv2D(width, 1, activation="relu", name=f"{block}_in")(x)
        y = layers.Conv2D(width, (1, 3), padding="same", activation="relu", name=f"{block}_across")(y)
        y = layers.Conv2D(width, (2, 1), activation="relu", name=f"{block}_down")(
            layers.ZeroPadding2D(((1, 0), (0, 0)))(y)
        )
        x = layers.ReLU()(layers.Add()([x, layers.Conv2D(features, 1, name=f"{block}_out")(y)]))
    return keras.Model(inputs, x, name=name)
