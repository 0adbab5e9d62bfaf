"""Muon (Jordan et al., 2024) for convolutional networks. Keras' own Muon leaves convolution kernels to Adam."""

import functools
import math
from typing import Any

import keras
from keras import ops

from keras_ssl.optim.adam import Adam
from keras_ssl.typing import Tensor

# Each round maps a singular value s to 3.4445 s - 4.775 s³ + 2.0315 s⁵, which draws it towards one.
_POLYNOMIAL = (3.4445, -4.775, 2.0315)
_ROUNDS = 3
# A kernel's step has this root mean square, which is about Adam's. Biases and norms take larger ones.
_KERNEL_STEP, _VECTOR_STEP = 0.2, 3.0


@keras.saving.register_keras_serializable("keras_ssl")
class Muon(Adam):
    """Kernels take an orthogonalised Nesterov step, with decoupled weight decay. Other variables take Adam's.

    Orthogonalising moves a kernel as far in its rare directions as in its dominant ones, which learns more per step.
    """

    def __init__(
        self, learning_rate: float = 0.01, decay_rate: float = 0.0, momentum: float = 0.7, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, decay_rate, momentum, **{"square_momentum": 0.99} | kwargs)

    def keeps_square_of(self, variable: keras.Variable) -> bool:
        return len(variable.shape) < 2

    def step(self, index: int, gradient: Tensor, weight: Tensor) -> Tensor:
        if len(weight.shape) < 2:
            return _VECTOR_STEP * super().step(index, gradient, weight)
        matrix = ops.reshape(gradient + self.momentum * self.accumulate(index, gradient), (-1, weight.shape[-1]))
        scale = _KERNEL_STEP * math.sqrt(max(matrix.shape))
        return scale * ops.reshape(orthogonalize(matrix), weight.shape) + self.decay_rate * weight


def orthogonalize(matrix: Tensor) -> Tensor:
    """The matrix with its singular vectors kept and its singular values near one, by Newton-Schulz iteration."""
    is_tall = matrix.shape[0] >= matrix.shape[1]
    linear, cubic, quintic = _POLYNOMIAL
    identity = ops.eye(min(matrix.shape))
    matrix *= _inverse_norm(matrix)
    # The rounds work on the small Gram matrix, so the long side is multiplied twice and not twice a round.
    gram = ops.transpose(matrix) @ matrix if is_tall else matrix @ ops.transpose(matrix)
    # Its norm bounds the largest singular value more tightly than the matrix's, which saves rounds.
    stretch = _inverse_norm(gram)
    gram *= stretch
    factors: list[Tensor] = []
    for _ in range(_ROUNDS):
        gram = factors[-1] @ gram @ factors[-1] if factors else gram
        factors.append(linear * identity + cubic * gram + quintic * (gram @ gram))
    factor = functools.reduce(ops.matmul, factors) * ops.sqrt(stretch)
    return matrix @ factor if is_tall else factor @ matrix


def _inverse_norm(matrix: Tensor) -> Tensor:
    return ops.rsqrt(ops.sum(ops.square(matrix)) + 1e-24)
