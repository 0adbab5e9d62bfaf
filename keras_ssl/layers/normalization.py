"""Batch normalisation for training: fused, synchronised across replicas, or split into groups."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from keras_ssl import replicas
from keras_ssl.typing import Tensor


def batch_norm(name: str, affine: bool = True) -> keras.layers.BatchNormalization:
    """The stock layer with the papers' constants. At Keras' momentum, a short run ends with stale statistics."""
    return keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5, center=affine, scale=affine, name=name)


def normalize_batch(
    layer: keras.layers.BatchNormalization, groups: int, inputs: Tensor, training: bool | None = None, mask: None = None
) -> Tensor:
    """Stands in for a stock layer's `call`, on that layer's own variables.

    The global batch is cut into `groups` runs of rows, each normalised by its own statistics. One group spans all
    replicas. More groups are shared out among them, at least one each. The moving variance is Bessel-corrected.
    """
    scale, offset = scale_and_offset(layer, inputs.shape[-1])
    if not (training and layer.trainable):
        moving = {"mean": layer.moving_mean.value, "variance": layer.moving_variance.value}
        return _fused(inputs, scale, offset, layer.epsilon, is_training=False, **moving)[0]
    local_groups = max(groups // replicas.count(), 1)
    if groups == 1 and replicas.count() > 1:
        outputs, mean, variance = _synchronised(inputs, scale, offset, layer.epsilon)
    elif local_groups == 1:
        outputs, mean, variance = _fused(inputs, scale, offset, layer.epsilon)
    else:
        parts = [_fused(part, scale, offset, layer.epsilon) for part in tf.split(inputs, local_groups)]
        pieces, means, variances = zip(*parts, strict=True)
        outputs, mean, variance = tf.concat(pieces, 0), tf.add_n(means) / len(parts), tf.add_n(variances) / len(parts)
    for average, statistic in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        statistic = replicas.mean(statistic) if groups > 1 else statistic
        average.assign(average.value * layer.momentum + statistic * (1 - layer.momentum))
    return outputs


def by_own_statistics(layer: keras.layers.BatchNormalization, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The normalised batch, its mean and its variance. The layer is not changed."""
    return _fused(inputs, *scale_and_offset(layer, inputs.shape[-1]), layer.epsilon)


def scale_and_offset(layer: keras.layers.BatchNormalization, channels: int) -> tuple[Tensor, Tensor]:
    scale = layer.gamma.value if layer.scale else ops.ones(channels)
    return scale, layer.beta.value if layer.center else ops.zeros(channels)


def _fused(inputs: Tensor, scale: Tensor, offset: Tensor, epsilon: float, **mode: Any) -> tuple[Tensor, Tensor, Tensor]:
    if inputs.shape.rank == 4:
        return tf.compat.v1.nn.fused_batch_norm(inputs, scale, offset, epsilon=epsilon, **mode)
    outputs, mean, variance = _fused(tf.reshape(inputs, (-1, 1, 1, inputs.shape[-1])), scale, offset, epsilon, **mode)
    return ops.reshape(outputs, ops.shape(inputs)), mean, variance


def _synchronised(inputs: Tensor, scale: Tensor, offset: Tensor, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    values = ops.cast(inputs, "float32")
    axes = tuple(range(values.shape.rank - 1))
    mean = replicas.mean(ops.mean(values, axes))
    centred = values - mean
    variance = replicas.mean(ops.mean(ops.square(centred), axes))
    outputs = centred * (scale * ops.rsqrt(variance + epsilon)) + offset
    samples = ops.cast(ops.size(values), "float32") / values.shape[-1] * replicas.count()
    return ops.cast(outputs, inputs.dtype), mean, variance * samples / (samples - 1)
