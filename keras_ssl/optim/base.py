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
    """

    def __init__(
        self,
        learning_rate: float = 0.1,
        decay_rate: float = 0.0,
        momentum: float = 0.9,
        boosts: Mapping[str, float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.decay_rate, self.momentum, self.boosts = decay_rate, momentum, dict(boosts or {})

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self.velocities = self.add_optimizer_variables(variables, "velocity")
        self._factors = [
            next((factor for name, factor in self.boosts.items() if name in variable.path), 1.0)
            for variable in variables
        ]

    def step(self, index: int, gradient: Tensor, weight: Tensor) -> Tensor:
        raise NotImplementedError

    def accumulate(self, index: int, push: Tensor) -> Tensor:
        """Add `push` to a variable's decayed velocity, and return the result."""
        velocity = self.momentum * self.velocities[index].value + push
        self.assign(self.velocities[index], velocity)
        return velocity

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        step = self.step(index, ops.convert_to_tensor(gradient, sparse=False), variable.value())
        self.assign_sub(variable, (learning_rate * self._factors[index]) * step)

    def get_config(self) -> dict[str, Any]:
        own = {"decay_rate": self.decay_rate, "momentum": self.momentum, "boosts": dict(self.boosts)}
        return super().get_config() | own
