"""Projection and prediction heads."""

from collections.abc import Sequence

import keras

from keras_ssl.layers.normalization import batch_norm


def mlp(
    features: int,
    widths: Sequence[int],
    name: str,
    hidden_norm: bool = True,
    output_norm: bool = False,
    output_affine: bool = True,
    activation: str = "relu",
) -> keras.Model:
    """Dense layers of the given widths. Without `output_affine`, the last has no bias and its norm learns nothing."""
    x = inputs = keras.Input((features,))
    for number, width in enumerate(widths, start=1):
        is_hidden = number < len(widths)
        has_norm = hidden_norm if is_hidden else output_norm
        is_affine = is_hidden or output_affine
        initializer = keras.initializers.VarianceScaling(1 / 3, distribution="uniform")
        x = keras.layers.Dense(
            width, use_bias=is_affine and not has_norm, kernel_initializer=initializer, name=f"{name}_{number}"
        )(x)
        if has_norm:
            x = batch_norm(f"{name}_{number}_norm", is_affine)(x)
        if is_hidden:
            x = keras.layers.Activation(activation, name=f"{name}_{number}_{activation}")(x)
    return keras.Model(inputs, x, name=name)


def residual_mlp(features: int, width: int, name: str, output_norm: bool = False) -> keras.Model:
    """Two layers, with a linear shortcut beside them."""
    inputs = keras.Input((features,))
    shortcut = keras.layers.Dense(width, use_bias=False, name=f"{name}_shortcut")(inputs)
    x = keras.layers.Add()([shortcut, mlp(features, [width, width], f"{name}_branch", output_affine=False)(inputs)])
    return keras.Model(inputs, batch_norm(f"{name}_norm")(x) if output_norm else x, name=name)
