"""The two sides of a generative adversarial game (Goodfellow et al., 2014), for one backward pass."""

import keras
from keras import ops

from keras_ssl.typing import Tensor


def adversarial_losses(discriminator: keras.Model, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
    """The generator's loss, whose gradient reaches only `fake`, and the discriminator's, which reaches only it."""

    def logits(inputs: Tensor) -> Tensor:
        return ops.cast(discriminator(inputs, training=True), "float32")

    with keras.StatelessScope([(weight, ops.stop_gradient(weight.value)) for weight in discriminator.weights]):
        fooling = ops.mean(ops.softplus(-logits(fake)))
    return fooling, ops.mean(ops.softplus(-logits(real))) + ops.mean(ops.softplus(logits(ops.stop_gradient(fake))))
