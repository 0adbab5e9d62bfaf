"""Decodes a list of samples once, into a uint8 file that later runs map into memory."""

import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_ssl.data.decode import require_mostly_readable
from keras_ssl.data.sample import Sample
from keras_ssl.data.tiles import Tiling, decode_tiled
from keras_ssl.files import atomically

# Raise this when `decode` gives other pixels, so that old caches are not used.
_DECODER_VERSION = 2


class Images(NamedTuple):
    pixels: np.ndarray  # uint8 [count, size, size, 3]
    samples: list[Sample]  # one for each row, so an image's tiles repeat it
    skipped: dict[str, str]  # name: reason
    fingerprint: str  # of the pixels alone, so it survives moving or copying the files
    folder: Path | None = None  # in the cache; what else is put there goes when the pixels do


def digest_of(image: np.ndarray) -> str:
    """The same for copies of an image, whatever their names."""
    return hashlib.sha256(image.data).hexdigest()[:32]


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keras-ssl")
    return Path(os.environ.get("KERAS_SSL_CACHE") or default)


def load_images(
    samples: Sequence[Sample],
    size: int,
    title: str,
    on_progress: Callable[[float], object] = lambda count: None,
    tiling: Tiling | None = None,
) -> Images:
    """The samples' pixels. When files change, the new cache replaces the old one of the same `title` and size."""
    tiling = tiling or Tiling()
    prefix = hashlib.sha256(repr((title, size, tiling.side, tiling.mpp)).encode()).hexdigest()[:16]
    folder = cache_folder() / f"{prefix}-{_stamp(samples)}-{tiling.most}"
    if not folder.exists():
        # The pixels are the user's images, which other accounts may have no right to see.
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with atomically(folder) as draft:
                _build(draft, samples, size, tiling, on_progress)
        except OSError:
            if not folder.exists():  # else another run built the same cache first
                raise
        for stale in set(cache_folder().glob(f"{prefix}-*")) - {folder}:
            shutil.rmtree(stale, ignore_errors=True)
    summary = json.loads((folder / "summary.json").read_text())
    kept = [sample for sample in samples for _ in range(summary["rows"].get(sample.name, 0))]
    pixels = np.memmap(folder / "pixels.uint8", np.uint8, "r", shape=(len(kept), size, size, 3))
    return Images(pixels, kept, summary["skipped"], summary["fingerprint"], folder)


def _build(
    folder: Path, samples: Sequence[Sample], size: int, tiling: Tiling, on_progress: Callable[[float], object]
) -> None:
    folder.mkdir()
    digest = hashlib.sha256()
    skipped: dict[str, str] = {}
    rows: Counter[str] = Counter()
    with (folder / "pixels.uint8").open("wb") as file:
        for decoded in decode_tiled(samples, size, tiling):
            file.write(decoded.images.data)
            digest.update(decoded.images.data)
            skipped |= decoded.skipped
            rows.update(sample.name for sample in decoded.samples)
            on_progress(decoded.files_read)
    require_mostly_readable(skipped, len(samples))
    summary = {"rows": rows, "skipped": skipped, "fingerprint": digest.hexdigest()[:16]}
    (folder / "summary.json").write_text(json.dumps(summary))


def _stamp(samples: Sequence[Sample]) -> str:
    digest = hashlib.sha256(bytes([_DECODER_VERSION]))
    for sample in samples:
        digest.update(repr(sample.name).encode())
        if not isinstance(sample.source, str):
            digest.update(sample.source)
        elif os.path.exists(sample.source):
            status = os.stat(sample.source)
            digest.update(repr((status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()[:16]
