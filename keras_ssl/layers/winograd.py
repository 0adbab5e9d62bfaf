"""3×3 convolutions with up to a quarter of the multiplications (Winograd's method; Lavin and Gray, 2016).

A map is cut into square tiles. In another basis, a tile's convolution is one product of channels for each point of that
basis. oneDNN has no such kernel for x86, and its direct one already runs at the processor's peak.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_ssl.typing import Tensor

# Polynomials are multiplied by their values at these points and at infinity. More points would round too much.
_POINTS = (0, 1, -1, 2, -0.5)
_LARGEST_TILE = len(_POINTS) - 1


@tf.custom_gradient
def convolve(maps: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor]]]:
    """As `tf.nn.conv2d` in float32, with a stride of one and "SAME" padding."""
    grid = Grid(maps)

    def backward(upstream: Tensor) -> tuple[Tensor, Tensor]:
        # Both gradients are convolutions of `upstream`, and share its change of basis.
        surrounded = grid.with_borders(upstream)
        # Or TensorFlow would compute these during the forward pass, and hold every layer's at once.
        with tf.control_dependencies([upstream]):
            late_maps, late_kernel = tf.identity(maps), tf.identity(kernel)
        reverse = grid.of_kernel(tf.transpose(tf.reverse(late_kernel, (0, 1)), (0, 1, 3, 2)))
        products = tf.matmul(grid.without_borders(late_maps), surrounded, transpose_a=True)
        return grid.to_maps(surrounded @ reverse), tf.reverse(grid.to_kernel(products), (0, 1))

    return grid.to_maps(grid.with_borders(maps) @ grid.of_kernel(kernel)), backward


class Grid:
    """The tiles of maps of one shape. In the other basis, maps are `[points, tiles, channels]`."""

    def __init__(self, maps: Tensor) -> None:
        self.shape = maps.shape[:3]
        self.count, self.height, self.width = (size or tf.shape(maps)[axis] for axis, size in enumerate(self.shape))
        self.side = _parts(self.width, _parts(self.width, _LARGEST_TILE))  # the least that needs no more tiles
        self.down, self.across = _parts(self.height, self.side), _parts(self.width, self.side)
        self.points = (self.side + 2) ** 2

    def with_borders(self, maps: Tensor) -> Tensor:
        return _mixed(self._matrix(_OF_INPUTS, self.points), self._tiles(maps, border=1))

    def without_borders(self, maps: Tensor) -> Tensor:
        return _mixed(self._matrix(_OF_OUTPUTS, self.side**2), self._tiles(maps, border=0))

    def of_kernel(self, kernel: Tensor) -> Tensor:
        return _mixed(self._matrix(_OF_KERNELS, 9), tf.reshape(kernel, (9, *kernel.shape[2:])))

    def to_kernel(self, products: Tensor) -> Tensor:
        return tf.reshape(_mixed(tf.transpose(self._matrix(_OF_KERNELS, 9)), products), (3, 3, *products.shape[1:]))

    def to_maps(self, products: Tensor) -> Tensor:
        side, channels, per_image = self.side, products.shape[2], self.down * self.across
        tiles = _mixed(tf.transpose(self._matrix(_OF_OUTPUTS, side**2)), products)
        rows, columns = tf.range(self.height)[:, None], tf.range(self.width)
        places = (rows % side * side + columns % side) * self.count * per_image
        places += rows // side * self.across + columns // side
        maps = tf.gather(tf.reshape(tiles, (-1, channels)), places + per_image * tf.range(self.count)[:, None, None])
        return tf.ensure_shape(maps, (*self.shape, channels))

    def _matrix(self, of_each_side: np.ndarray, columns: int | Tensor) -> Tensor:
        return tf.constant(of_each_side)[self.side - 1, : self.points, :columns]

    def _tiles(self, maps: Tensor, border: int) -> Tensor:
        """`[pixels of a tile, tiles, channels]`."""
        span, area, channels = self.side + 2 * border, self.height * self.width, maps.shape[3]
        pixels, tiles = tf.range(span**2)[:, None, None], tf.range(self.down * self.across)
        rows = pixels // span + tiles // self.across * self.side - border
        columns = pixels % span + tiles % self.across * self.side - border
        is_inside = (tf.minimum(rows, columns) >= 0) & (rows < self.height) & (columns < self.width)
        places = rows * self.width + columns + area * tf.range(self.count)[:, None]
        table = tf.concat([tf.reshape(maps, (-1, channels)), tf.zeros((1, channels))], axis=0)
        return tf.gather(table, tf.reshape(tf.where(is_inside, places, self.count * area), (span**2, -1)))


def _parts(length: int | Tensor, longest: int | Tensor) -> int | Tensor:
    return (length + longest - 1) // longest


def _mixed(matrix: Tensor, stack: Tensor) -> Tensor:
    """The matrix times the first axis."""
    product = tf.matmul(matrix, tf.reshape(stack, (tf.shape(stack)[0], -1)))
    return tf.reshape(product, (tf.shape(matrix)[0], stack.shape[1] or -1, stack.shape[2]))


def _evaluation(side: int, terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points that a tile of this side needs."""
    return np.vstack([np.vander(_POINTS[: side + 1], terms, increasing=True), np.eye(terms)[-1]])


def _for_each_side(along_one_axis: Callable[[int], np.ndarray]) -> np.ndarray:
    """Padded to one shape, so that a side that is a tensor can pick its own."""
    matrices = [np.kron(along_one_axis(side), along_one_axis(side)) for side in range(1, _LARGEST_TILE + 1)]
    padded = np.zeros((len(matrices), *matrices[-1].shape), "float32")
    for place, matrix in zip(padded, matrices, strict=True):
        place[: matrix.shape[0], : matrix.shape[1]] = matrix
    return padded


_OF_INPUTS = _for_each_side(lambda side: np.linalg.inv(_evaluation(side, side + 2)).T)
_OF_OUTPUTS = _for_each_side(lambda side: _evaluation(side, side))
_OF_KERNELS = _for_each_side(lambda side: _evaluation(side, 3))
