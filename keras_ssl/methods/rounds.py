"""What the methods that keep something for each image share: a label, a bank's row or a teacher's embedding."""

import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from keras_ssl.errors import InputError
from keras_ssl.evaluation.embedding import Embedder
from keras_ssl.methods.base import Method
from keras_ssl.training.batches import Feed, shuffled_rows
from keras_ssl.training.recipe import Recipe
from keras_ssl.typing import Shape
from keras_ssl.views.geometry import resize

_IMAGES_AT_ONCE = 1024
# A round of all the images can have more features, or scores for each cluster, than the memory holds.
_IMAGES_PER_BLOCK = 2**15


@dataclass(frozen=True, kw_only=True)
class RoundRecipe(Recipe):
    """Training goes in rounds, each over some of the images. Their state is made when the round starts.

    The papers take all of the images. In a run of a few epochs, that state would be stale before it was used.
    """

    view_count: ClassVar[int] = 1

    round_images: int = 2048  # 0 takes all
    pass_count: int = 2  # over a round's images

    def fitted_to(self, images: int, replicas: int) -> Self:
        recipe = super().fitted_to(images, replicas)
        return replace(recipe, round_images=min(max(self.round_images or images, recipe.batch_size), images))


class RoundMethod(Method):
    """A batch's `id` is each image's place in its round, and so its row in the state."""

    recipe: RoundRecipe

    def start_round(self, rows: np.ndarray, view_size: int) -> None:
        """Make the state for these rows of `self.images`."""
        raise NotImplementedError

    def rounds_among(self, count: int) -> Callable[[int], np.ndarray]:
        """From a round's number to its rows among this many images."""
        return shuffled_rows(count, self.recipe.round_images, self.seed)

    def blocks_of(self, rows: np.ndarray) -> list[np.ndarray]:
        """The places in a round, dealt at random into blocks that fit in memory. Each is a fair sample of the round."""
        places = np.random.default_rng([self.seed, self.clock.steps]).permutation(len(rows))
        return [np.sort(block) for block in np.array_split(places, -(-len(rows) // _IMAGES_PER_BLOCK))]

    def build(self, input_shape: Shape) -> None:
        if not self.recipe.round_images:
            raise InputError("This method keeps state for each image. Call prepare(images.shape) to build it.")
        # Which round, of which images, the state was made for.
        self.round_mark = self.add_weight((), "zeros", trainable=False, name="round_mark")
        super().build(input_shape)

    def feed(self, x: Any, y: Any, batch_size: int | None) -> Feed:
        images = self.unlabelled(x, y, batch_size)
        size, batch = self.recipe.round_images, self.recipe.batch_size
        if not batch <= size <= len(images):
            raise InputError(f"The method was built for rounds of {size:,} images. Make a new one for this data.")
        self.has_one_round = size == len(images)
        self._round_steps = size // batch * self.recipe.pass_count
        rounds = (lambda _: np.arange(size)) if self.has_one_round else self.rounds_among(len(images))
        self._rows_of = functools.lru_cache(2)(rounds)
        places_at, rows_of, steps = shuffled_rows(size, batch, self.seed), self._rows_of, self._round_steps

        def batch_at(step: int, part: slice) -> dict[str, np.ndarray]:
            places = places_at(step)[part]
            return {"image": images[rows_of(step // steps)[places]], "id": places}

        self._marked_round = -1
        return Feed(batch_at, batch, len(images) // batch, min(images.shape[1:3]))

    def before_step(self, step: int, view_size: int) -> None:
        if (number := step // self._round_steps) == self._marked_round:
            return
        rows = self._rows_of(number)
        mark = 1 + zlib.crc32(self.images[rows[:8]].tobytes(), number) % 2**23
        if mark != self.round_mark.numpy():
            self.start_round(rows, view_size)
            self.round_mark.assign(mark)
            # Hosts round differently, which can lead k-means to other clusters.
            self.workers.take_chiefs(self.non_trainable_weights)
        self._marked_round = number

    def embedder_of(
        self, *networks: keras.Model, precision: str | None = None, frozen: bool = False
    ) -> Callable[[np.ndarray, int], np.ndarray]:
        """From rows of `self.images`, whole and at a given side, to the networks' output in inference mode."""

        @functools.cache
        def embedder() -> Embedder:
            x = images = keras.Input((None, None, 3))
            for network in networks:
                x = network(x)
            return Embedder(keras.Model(images, x), precision or self.precision, frozen)

        def embed_here(side: int, rows: np.ndarray) -> np.ndarray:
            chunks = np.array_split(rows, -(-len(rows) * max(side // 64, 1) ** 2 // _IMAGES_AT_ONCE))
            sized = (resize(ops.cast(self.images[chunk], "float32"), side) for chunk in chunks)
            return np.concatenate([embedder()(np.asarray(pixels)) for pixels in sized])

        def embed(rows: np.ndarray, side: int) -> np.ndarray:
            embeddings = self.workers.share_out(functools.partial(embed_here, side), rows)
            if not np.isfinite(embeddings).all():
                raise FloatingPointError("The embeddings are no longer finite.")
            return embeddings

        return embed
