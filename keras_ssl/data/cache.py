"""Decodes a list of samples once, into a uint8 file that later runs map into memory."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_ssl.data.decode import decode_all, require_mostly_readable
from keras_ssl.data.sample import Sample
from keras_ssl.files import atomically

# Raise this when `decode` gives other pixels, so that old caches are not used.
_DECODER_VERSION = 1


class Images(NamedTuple):
    pixels: np.ndarray  # uint8 [count, size, size, 3]
    samples: list[Sample]  # one for each row
    skipped: dict[str, str]  # name: reason
    fingerprint: str  # of the pixels alone, so it survives moving or copying the files


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keras-ssl")
    return Path(os.environ.get("KERAS_SSL_CACHE") or default)


def load_images(
    samples: Sequence[Sample], size: int, title: str, on_progress: Callable[[int], object] = lambda count: None
) -> Images:
    """The samples' pixels. When files change, the new cache replaces the old one of the same `title` and size."""
    prefix = hashlib.sha256(repr((title, size)).encode()).hexdigest()[:16]
    folder = cache_folder() / f"{prefix}-{_stamp(samples)}"
    if not folder.exists():
        # The pixels are the user's images, which other accounts may have no right to see.
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with atomically(folder) as draft:
                _build(draft, samples, size, on_progress)
        except OSError:
            if not folder.exists():  # else another run built the same cache first
                raise
        for stale in set(cache_folder().glob(f"{prefix}-*")) - {folder}:
            shutil.rmtree(stale, ignore_errors=True)
    summary = json.loads((folder / "summary.json").read_text())
    kept = [sample for sample in samples if sample.name not in summary["skipped"]]
    pixels = np.memmap(folder / "pixels.uint8", np.uint8, "r", shape=(len(kept), size, size, 3))
    return Images(pixels, kept, summary["skipped"], summary["fingerprint"])


def _build(folder: Path, samples: Sequence[Sample], size: int, on_progress: Callable[[int], object]) -> None:
    folder.mkdir()
    digest = hashlib.sha256()
    skipped: dict[str, str] = {}
    with (folder / "pixels.uint8").open("wb") as file:
        for decoded in decode_all(samples, size):
            file.write(decoded.images.data)
            digest.update(decoded.images.data)
            skipped |= decoded.skipped
            on_progress(len(decoded.samples) + len(decoded.skipped))
    require_mostly_readable(skipped, len(samples))
    (folder / "summary.json").write_text(json.dumps({"skipped": skipped, "fingerprint": digest.hexdigest()[:16]}))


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
