"""Runs a saved encoder over image files and slides, holding only a few images or tiles in memory."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np

from export.command import progress_bar
from keras_ssl.data.cache import digest_of
from keras_ssl.data.decode import require_mostly_readable
from keras_ssl.data.sample import Sample
from keras_ssl.data.tiles import Tiling, decode_tiled
from keras_ssl.evaluation.embedding import Embedder
from trainers.neighbours import Embedded


def embed_files(
    encoder: keras.Model,
    samples: Sequence[Sample],
    tiling: Tiling,
    title: str,
    precision: str,
    on_tiles: Callable[[Sample, np.ndarray], object] = lambda sample, embeddings: None,
) -> tuple[Embedded, dict[str, str]]:
    """Each readable image's embedding, which is the mean of its tiles', and the others' names with the reason."""
    embedder, skipped = Embedder(encoder, precision, frozen=True), dict[str, str]()

    def rows() -> Iterator[tuple[Sample, str, np.ndarray]]:
        with progress_bar(title, len(samples)) as bar:
            for decoded in decode_tiled(samples, encoder.input_shape[1], tiling):
                skipped.update(decoded.skipped)
                if decoded.samples:
                    yield from zip(
                        decoded.samples, map(digest_of, decoded.images), embedder(decoded.images), strict=True
                    )
                bar.update(decoded.files_read)

    kept, digests, embeddings = [], [], []
    for _, tiles in itertools.groupby(rows(), lambda row: row[0].name):
        (sample, *_), (digest, *_), tile_embeddings = zip(*tiles, strict=True)
        on_tiles(sample, np.array(tile_embeddings))
        kept.append(sample)
        digests.append(digest)
        embeddings.append(np.mean(tile_embeddings, axis=0))
    require_mostly_readable(skipped, len(samples))
    return Embedded.of(kept, digests, np.array(embeddings)), skipped
