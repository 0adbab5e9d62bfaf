"""Losses on how a whole batch of embeddings is spread. Pass the global batch."""

import numpy as np
from keras import ops

from keras_ssl.losses.similarity import unit_length
from keras_ssl.typing import Tensor


def redundancy(first: Tensor, second: Tensor, off_diagonal_weight: float) -> Tensor:
    """How far the two views' cross-correlation is from the identity, as a sum (Zbontar et al., 2021)."""
    first, second = ((z - ops.mean(z, axis=0)) * ops.rsqrt(ops.var(z, axis=0) + 1e-5) for z in (first, second))
    diagonal = ops.mean(first * second, axis=0)
    return ops.sum(ops.square(1 - diagonal)) + off_diagonal_weight * _off_diagonal(first, second, first.shape[0])


def variance_shortfall(rows: Tensor) -> Tensor:
    """How far each dimension's deviation is below one (Bardes et al., 2022)."""
    count = rows.shape[0]
    return ops.mean(ops.relu(1 - ops.sqrt(ops.var(rows, axis=0) * count / (count - 1) + 1e-4)))


def covariance(rows: Tensor) -> Tensor:
    """The squared covariances between dimensions, per dimension (Bardes et al., 2022)."""
    centred = rows - ops.mean(rows, axis=0)
    return _off_diagonal(centred, centred, rows.shape[0] - 1) / rows.shape[1]


def _off_diagonal(first: Tensor, second: Tensor, divisor: int) -> Tensor:
    """The sum of squares of `firstᵀ second / divisor`, off its diagonal. Batch by batch is the smaller product."""
    everything = ops.sum((first @ ops.transpose(first)) * (second @ ops.transpose(second)))
    return (everything - ops.sum(ops.square(ops.sum(first * second, axis=0)))) / divisor**2


def koleo(rows: Tensor) -> Tensor:
    """Minus the log of each unit row's distance to its nearest neighbour (Sablayrolles et al., 2019)."""
    rows = unit_length(rows)
    nearest = ops.argmax(rows @ ops.transpose(rows) - 3 * ops.eye(rows.shape[0]), axis=1)
    squares = ops.sum(ops.square(rows - ops.take(rows, nearest, axis=0)), axis=1)
    return -ops.mean(ops.log(squares + 1e-12)) / 2


def sigreg(rows: Tensor, directions: Tensor) -> Tensor:
    """The Epps-Pulley distance from a standard normal, along each unit direction (Balestriero and LeCun, 2025)."""
    # The integrand is even, so the trapezoids cover one side and count twice.
    frequencies = np.linspace(0, 3, 17, dtype="float32")
    normal = np.exp(-np.square(frequencies) / 2)
    widths = np.array([1, *[2] * 15, 1], "float32") * frequencies[1]
    angles = (rows @ ops.transpose(directions))[..., None] * frequencies
    errors = ops.square(ops.mean(ops.cos(angles), axis=0) - normal) + ops.square(ops.mean(ops.sin(angles), axis=0))
    return rows.shape[0] * ops.mean(ops.sum(errors * (normal * widths), axis=1))
