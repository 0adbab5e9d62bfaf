"""Projection and prediction heads."""

from collections.abc import Sequence

import keras

from keras_ssl.layers.normalization import batch_norm


def mlp(
    features: int, widths: Sequence[int], name: str, hidden_norm: bool = True, output_norm: bool = False
) -> keras.Model:
    """Dense layers of the given widths, with ReLU between them."""
    x = inputs = keras.Input((features,))
    for number, width in enumerate(widths, start=1):
        is_hidden = number < len(widths)
        has_norm = hidden_norm if is_hidden else output_norm
        initializer = keras.initializers.VarianceScaling(1 / 3, distribution="uniform")
        x = keras.layers.Dense(width, use_bias=not has_norm, kernel_initializer=initializer, name=f"{name}_{number}")(x)
        if has_norm:
            x = batch_norm(f"{name}_{number}_norm")(x)
        if is_hidden:
            x = keras.layers.ReLU(name=f"{name}_{number}_relu")(x)
    return keras.Model(inputs, x, name=name)
