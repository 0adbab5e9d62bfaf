"""What the recipes' optimisers share."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_ssl.typing import Tensor


class MomentumOptimizer(keras.optimizers.Optimizer):
    """Moves each variable by the learning rate times its `step`, and keeps one velocity for each.

    Args:
        decay_rate: the weight decay, which each subclass applies its own way. Keras' `weight_decay` is decoupled.
        boosts: a factor on the learning rate of the variables whose path holds a given name.
        steady_rates: likewise, a rate in place of the learning rate.
        clip_norm: the longest gradient of any one variable. Keras' `clipnorm` would clip each replica's share.
    """

    def __init__(
        self,
        learning_rate: float = 0.1,
        decay_rate: float = 0.0,
        momentum: float = 0.9,
        boosts: Mapping[str, float] | None = None,
        steady_rates: Mapping[str, float] | None = None,
        clip_norm: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.decay_rate, self.momentum, self.boosts = decay_rate, momentum, dict(boosts or {})
        self.steady_rates, self.clip_norm = dict(steady_rates or {}), clip_norm

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self.velocities = self.add_optimizer_variables(variables, "velocity")
        self._paths = [variable.path for variable in variables]

    def step(self, index: int, gradient: Tensor, weight: Tensor) -> Tensor:
        raise NotImplementedError

    def accumulate(self, index: int, push: Tensor) -> Tensor:
        """Add `push` to a variable's decayed velocity, and return the result."""
        velocity = self.momentum * self.velocities[index].value + push
        self.assign(self.velocities[index], velocity)
        return velocity

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        gradient = ops.convert_to_tensor(gradient, sparse=False)
        if self.clip_norm:
            gradient *= self.clip_norm / ops.maximum(ops.sqrt(ops.sum(ops.square(gradient))), self.clip_norm)
        path = self._paths[index]
        rate = learning_rate * next((factor for name, factor in self.boosts.items() if name in path), 1.0)
        rate = next((steady for name, steady in self.steady_rates.items() if name in path), rate)
        self.assign_sub(variable, rate * self.step(index, gradient, variable.value()))

    def get_config(self) -> dict[str, Any]:
        own = {"decay_rate": self.decay_rate, "momentum": self.momentum, "boosts": dict(self.boosts)}
        return super().get_config() | own | {"steady_rates": dict(self.steady_rates), "clip_norm": self.clip_norm}
