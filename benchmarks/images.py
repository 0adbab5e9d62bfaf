"""Made-up images, for measurements that do not depend on what the images show."""

import os
import shutil
from pathlib import Path

import numpy as np
from PIL import Image


def made_images(folder: Path, count: int, size: tuple[int, int], distinct: int = 1000) -> Path:
    """A folder of JPEG files. Past the `distinct` ones they are hard links, which are decoded like any others."""
    if (folder / "{}/{}.jpg".format(*divmod(count - 1, distinct))).exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    random = np.random.default_rng(0)
    for number in range(count):
        part, place = divmod(number, distinct)
        (path := folder / f"{part}/{place}.jpg").parent.mkdir(parents=True, exist_ok=True)
        if part:
            os.link(folder / f"0/{place}.jpg", path)
        else:  # with about as many bytes a pixel as a camera's file
            Image.fromarray(random.integers(0, 256, (size[1] // 4, size[0] // 4, 3), np.uint8)).resize(size).save(path)
    return folder
