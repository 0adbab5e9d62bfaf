"""A detector's scores, from pycocotools."""

import contextlib
import importlib.util
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_ssl.data.sample import Box
from keras_ssl.errors import InputError

# pycocotools passes over a box whose area is beyond its largest range, which is what VOC does with a difficult one.
_BEYOND_EVERY_RANGE = 1e11


def require_scorer() -> None:
    if not importlib.util.find_spec("pycocotools"):
        raise InputError('A detector is scored by pycocotools. Install it: pip install "keras-ssl[detection]"')


def detection_scores(classes: Sequence[str], truth: Sequence[Sequence[Box]], found: Sequence[Any]) -> dict[str, Any]:
    """COCO's average precision at an overlap of 0.5, and over 0.5 to 0.95. Boxes of other classes are not read.

    `found` has three arrays for each image: its detections' corners, scores and labels.
    """
    require_scorer()
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def as_coco(boxes: list[tuple[int, Box, float]]) -> COCO:
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(len(truth))],
            "categories": [{"id": number} for number in range(len(classes))],
            "annotations": [
                _annotation(box) | {"id": place, "image_id": image, "category_id": numbers[box.label], "score": score}
                for place, (image, box, score) in enumerate(boxes, start=1)
                if box.label in numbers
            ],
        }
        coco.createIndex()
        return coco

    numbers = {name: number for number, name in enumerate(classes)}
    wanted = [(image, box, 1.0) for image, boxes in enumerate(truth) for box in boxes]
    given = [
        (image, Box(label, corners), score)
        for image, some in enumerate(found)
        for corners, score, label in zip(*(column.tolist() for column in some), strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        judge = COCOeval(as_coco(wanted), as_coco(given), "bbox")
        judge.params.areaRng, judge.params.maxDets = judge.params.areaRng[:1], judge.params.maxDets[-1:]
        judge.evaluate()
        judge.accumulate()
    precisions = judge.eval["precision"][..., 0, 0].mean(axis=1)  # by overlap and class; -1 for a class with no box
    per_class = {
        name: {"ap50": float(of_class[0]), "ap": float(of_class.mean())}
        for name, of_class in zip(classes, precisions.T, strict=True)
        if of_class[0] >= 0
    }
    means = {name: [scores[name] for scores in per_class.values()] for name in ("ap50", "ap")}
    return {name: float(np.mean(values)) if values else None for name, values in means.items()} | {
        "per_class": per_class
    }


def _annotation(box: Box) -> dict[str, Any]:
    left, top, right, bottom = box.corners
    area = _BEYOND_EVERY_RANGE if box.is_difficult else (right - left) * (bottom - top)
    return {"bbox": [left, top, right - left, bottom - top], "area": area, "iscrowd": int(box.is_crowd)}
