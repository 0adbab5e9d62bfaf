"""The papers' optimisers. Both add the weight decay to the gradient, before the momentum."""

import keras
from keras import ops

from keras_ssl.optim.base import MomentumOptimizer
from keras_ssl.typing import Tensor

TRUST = 0.001


@keras.saving.register_keras_serializable("keras_ssl")
class CoupledSGD(MomentumOptimizer):
    """SGD with momentum, and weight decay on every variable."""

    def step(self, index: int, gradient: Tensor, weight: Tensor) -> Tensor:
        return self.accumulate(index, gradient + self.decay_rate * weight)


@keras.saving.register_keras_serializable("keras_ssl")
class LARS(MomentumOptimizer):
    """Scales each kernel's step to the kernel's norm (You et al., 2017). Biases and norms get plain momentum."""

    def step(self, index: int, gradient: Tensor, weight: Tensor) -> Tensor:
        if len(weight.shape) > 1:
            gradient += self.decay_rate * weight
            weight_norm, gradient_norm = (ops.sqrt(ops.sum(ops.square(tensor))) for tensor in (weight, gradient))
            gradient *= ops.where((weight_norm > 0) & (gradient_norm > 0), TRUST * weight_norm / gradient_norm, 1.0)
        return self.accumulate(index, gradient)
