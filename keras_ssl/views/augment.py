"""One random view of each image in a batch, as a pure function of the random draws."""

from typing import NamedTuple

import tensorflow as tf
from keras import ops

from keras_ssl.typing import Tensor
from keras_ssl.views.colour import random_colour
from keras_ssl.views.geometry import blur_matrix, random_boxes, resample, resampling_matrix
from keras_ssl.views.presets import ViewSpec
from keras_ssl.views.stain import random_stain

DRAWS_PER_VIEW = 21


class View(NamedTuple):
    pixels: Tensor  # float32 [batch, size, size, 3] in 0-255
    boxes: Tensor  # [batch, 4]: where in its image each view was cut; see `random_boxes`
    turns: Tensor  # [batch]: anticlockwise quarter turns, made after the cut


def uniform_draws(shape: tuple[int | Tensor, ...], seed: int, step: int | Tensor) -> Tensor:
    """Uniform on [0, 1), and a function of the arguments alone. XLA draws the same integers but other floats."""
    bits = tf.random.stateless_uniform(shape, [seed, step], None, None, tf.uint32, alg="philox")
    return tf.cast(tf.bitwise.right_shift(bits, 8), tf.float32) / 2**24


def as_normal(draws: Tensor) -> Tensor:
    """Uniform draws as standard normal ones."""
    return 2**0.5 * ops.erfinv(ops.maximum(2 * draws - 1, -1 + 2**-23))


def augment(images: Tensor, spec: ViewSpec, size: int | Tensor, draws: Tensor) -> View:
    """Make square views of side `size`, from `[batch, DRAWS_PER_VIEW]` draws that are uniform on [0, 1)."""
    batch, height, width, _ = images.shape
    boxes = random_boxes(draws[:, :5], spec.area, spec.flip_probability, height, width)
    top, left, bottom, right = ops.unstack(boxes, axis=1)
    rows, columns = resampling_matrix(top, bottom, height, size), resampling_matrix(left, right, width, size)
    if spec.blur_probability:
        # The papers draw sigma from 0.1 to 2 pixels at 224 px. Other sizes keep that proportion.
        sigma = (0.1 + 1.9 * draws[:, 5]) * ops.cast(size, "float32") / 224
        blur = blur_matrix(ops.where(draws[:, 6] < spec.blur_probability, sigma, 0.0), size)
        rows, columns = blur @ rows, blur @ columns
    planes = resample(ops.cast(images, "float32"), rows, columns)
    if spec.stain:
        planes = random_stain(planes, draws[:, 14:20], spec.stain)
    planes = random_colour(planes, draws[:, 7:14], spec)
    pixels = ops.reshape(ops.transpose(planes, (0, 2, 1)), (batch, size, size, 3))
    turns = ops.cast(draws[:, 20] * 4 * spec.quarter_turns, "int32")
    return View(turn(pixels, turns) if spec.quarter_turns else pixels, boxes, turns)


def turn(pixels: Tensor, turns: Tensor) -> Tensor:
    """Each square image by its number of anticlockwise quarter turns."""
    turns = turns[:, None, None, None]
    pixels = ops.where(turns >= 2, ops.flip(pixels, (1, 2)), pixels)
    return ops.where(turns % 2 == 1, ops.flip(ops.transpose(pixels, (0, 2, 1, 3)), 1), pixels)
