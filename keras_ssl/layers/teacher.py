"""A momentum teacher."""

import math

import keras
from keras import ops

from keras_ssl.typing import Tensor


class Teacher(keras.layers.Layer):
    """A moving average of some networks' parameters.

    It holds weights and no layers, so it works for any model, whether or not Keras can clone it. The momentum goes
    from `momentum` to `final_momentum` along half a cosine.
    """

    def __init__(self, *students: keras.Model, momentum: float, final_momentum: float) -> None:
        super().__init__(name="teacher")
        self.momentum, self.final_momentum = momentum, final_momentum
        pairs = [
            (weight, self.add_weight(shape=weight.shape, initializer="zeros", trainable=False))
            for student in students
            for weight in student.trainable_weights
        ]
        for weight, average in pairs:
            average.assign(weight)
        # A closure, so that Keras does not count the students' weights as this layer's.
        self.pairs = lambda: pairs
        self.built = True

    def standing_in(self) -> keras.StatelessScope:
        """In this scope the students compute with the averages, and what they write to their own state is dropped."""
        return keras.StatelessScope([(weight, ops.stop_gradient(average.value)) for weight, average in self.pairs()])

    def momentum_at(self, progress: Tensor) -> Tensor:
        return self.final_momentum - (self.final_momentum - self.momentum) * (1 + ops.cos(math.pi * progress)) / 2

    def follow(self, progress: Tensor) -> Tensor:
        """Move the averages towards the students, and return the momentum that was used."""
        momentum = self.momentum_at(progress)
        rate = 1 - momentum
        for weight, average in self.pairs():
            average.assign(average.value + rate * (weight.value - average.value))
        return momentum
