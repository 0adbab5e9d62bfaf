"""Draws each tile's class over a slide's thumbnail."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from keras_ssl.data.slides import Slide
from keras_ssl.data.tiles import has_tissue
from keras_ssl.files import atomically


def draw_class_map(
    slide: Slide, answers: np.ndarray, classes: Sequence[str], path: Path, metadata: dict[str, str]
) -> None:
    """`answers` holds the class number of each tile that has tissue, row by row."""
    found, counts = np.unique(answers, return_counts=True)
    numbers = np.arange(len(classes))
    # A class has one colour on every slide.
    colours = colormaps["tab10"](numbers) if len(classes) <= 10 else colormaps["turbo"](numbers / len(classes))
    tint = np.zeros((slide.rows, slide.columns, 4))
    tint[has_tissue(slide.overview)] = colours[answers] * [1, 1, 1, 0.65]
    thumbnail = slide.overview.swapaxes(1, 2).reshape(-1, slide.columns * slide.overview.shape[2], 3)

    figure = Figure((12, np.clip(5 * slide.rows / slide.columns, 3, 10)), layout="constrained")
    plain, tinted = figure.subplots(1, 2)
    for axes, layers in ((plain, [thumbnail]), (tinted, [thumbnail, tint])):
        for layer in layers:
            axes.imshow(layer, extent=(0, slide.columns, slide.rows, 0))
        axes.set_axis_off()
    names = [f"{classes[number]}: {count / len(answers):.0%}" for number, count in zip(found, counts, strict=True)]
    patches = [Patch(color=colours[number]) for number in found]
    for text in figure.legend(patches, names, loc="outside right center", title="Share of the tissue").get_texts():
        text.set_parse_math(False)
    with atomically(path) as draft:
        figure.savefig(draft, dpi=150, metadata=metadata)
