"""The demo set: the UCI handwritten digits (Alpaydin and Kaynak, 1998) that scikit-learn ships, redrawn.

Position, size, slant and brightness vary so much that raw pixels, and so an untrained encoder, do badly.
"""

import io

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from keras_ssl.data.sample import Sample

_SIDE = 32
_DRAWINGS = {"train": 4, "test": 3}


def draw_digits() -> list[Sample]:
    """The same images every time. All drawings of a source digit share its group, and so its split."""
    digits, random = load_digits(), np.random.default_rng(0)
    samples = []
    for number, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        split = "test" if random.random() < 0.2 else "train"
        for drawing in range(_DRAWINGS[split]):
            encoded = io.BytesIO()
            _draw(pixels / 16, random).save(encoded, "BMP")
            name = f"{split}/{label}/{number}-{drawing}"
            samples.append(Sample(name, encoded.getbuffer(), str(label), str(number), split))
    return samples


def _draw(ink: np.ndarray, random: np.random.Generator) -> Image.Image:
    size, slant = random.uniform(18, 28), random.uniform(-0.3, 0.3)
    x, y = _SIDE / 2 + random.uniform(-0.5, 0.5, 2) * (_SIDE - size)
    step = len(ink) / size
    to_source = (step, step * slant, 4 - step * (x + slant * y), 0, step, 4 - step * y)
    source = Image.fromarray(ink.astype("float32"))
    cover = source.transform((_SIDE, _SIDE), Image.Transform.AFFINE, to_source, Image.Resampling.BILINEAR)
    paper, pen = random.uniform(0, 80), random.uniform(150, 255)
    return Image.fromarray(np.rint(paper + (pen - paper) * np.asarray(cover)).astype(np.uint8))
