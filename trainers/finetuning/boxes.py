"""Detection: each image's boxes."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from export.command import say
from keras_ssl import remote
from keras_ssl.data.cache import Images
from keras_ssl.data.decode import on_all_cores, upright_size
from keras_ssl.data.proposals import read_proposals
from keras_ssl.data.sample import Annotation, Box
from keras_ssl.evaluation.detection import detection_scores, require_scorer
from keras_ssl.evaluation.embedding import Embedder, batches_of
from keras_ssl.tasks.base import Targets
from keras_ssl.tasks.detection_layers import MOST_DETECTIONS
from keras_ssl.tasks.detector import Detector, Objects
from trainers.detections import Found, detect, to_square
from trainers.divided import Divided
from trainers.finetuning.job import Findings, Job
from trainers.fitting import new_method
from trainers.inputs import Parts, having, some_of
from trainers.labelled import class_names
from trainers.report import answers
from trainers.report.page import Gallery, legend_of
from trainers.settings import Settings

_SURE = 0.5
_MOST_PROPOSALS = 2000


class Boxes(Job):
    def __init__(self, parts: dict[str, Images], chosen: dict[str, Any]) -> None:
        super().__init__(parts, chosen)
        self.data, self._side = Divided(parts), chosen["image_size"]
        samples, sources = self.data.samples, [sample.source for sample in self.data.samples]
        self.sizes = np.array(list(on_all_cores(upright_size, sources, remote.is_remote(sources[0]))))
        self._empty: list[str] = []
        self.truth = [self._checked(row) for row in range(len(samples))]
        self.require_enough()
        held = [{box.label for box in boxes} for boxes in self.truth]
        self.classes, self.unscored_classes = class_names(held, self.data.part == "train")
        self.proposals = read_proposals(chosen["proposals"], samples) if chosen["proposals"] else []
        regions = [some.tolist() for some in self.proposals] or [None] * len(samples)
        self.divide(held, [*zip(self.truth, regions, strict=True)], chosen["label_fraction"])

        bare = sum(not boxes for boxes in self.truth) - len(self.skipped)
        names = f"{len(self.classes)} classes ({some_of(self.classes.tolist())})"
        say(f"{sum(map(len, self.truth)):,} boxes of {names}; {bare:,} images have none, and count as background.")
        if self._empty:
            say(f"Left out {len(self._empty):,} boxes with no area in their image, in: {some_of(self._empty)}.")
        if crowded := [
            one.name for one, boxes in zip(samples, self.truth, strict=True) if len(boxes) > MOST_DETECTIONS
        ]:
            say(f"Only {MOST_DETECTIONS} objects are found in an image, so cut up these with more: {some_of(crowded)}.")
        most = max(map(len, self.proposals), default=0)
        self._proposal_count = int(chosen["options"].get("proposal_count", min(most, _MOST_PROPOSALS)))
        if most > self._proposal_count:
            say(f"Only each image's first {self._proposal_count:,} proposals are used. Raise --set proposal_count.")
        if lacking := [sample.name for sample, some in zip(samples, self.proposals, strict=False) if not len(some)]:
            say(f"Nothing can be found in {len(lacking):,} images without proposals: {some_of(lacking)}.")

    @staticmethod
    def usable(samples: Parts) -> Parts:
        require_scorer()
        advice = "No training image has an annotation. Give --data a Pascal VOC folder or a COCO .json file."
        return having(samples, "an annotation", lambda sample: sample.annotation, advice)

    def _checked(self, row: int) -> list[Box]:
        """An image's boxes, cut to the image."""
        sample, (width, height) = self.data.samples[row], self.sizes[row].tolist()
        drawn, size = sample.annotation or Annotation((), (0, 0))
        if all(size) and size != (width, height):
            self.skip(row, f"its boxes were drawn on {size[0]}×{size[1]} pixels, and it is {width}×{height}")
            return []
        limits = (width, height) * 2
        boxes = [box._replace(corners=tuple(np.clip(box.corners, 0, limits).tolist())) for box in drawn]
        kept = [box for box in boxes if all(box.corners[axis] < box.corners[axis + 2] < math.inf for axis in (0, 1))]
        self._empty += [sample.name] * (len(boxes) - len(kept))
        return kept

    @property
    def options(self) -> dict[str, Any]:
        given = {"proposal_count": self._proposal_count} if self.proposals else {}
        return super().options | given | {"given_proposals": bool(self.proposals)}

    def targets(self, model: Detector) -> Targets:
        def objects(row: int) -> Objects:
            boxes = self.truth[row] if self.data.is_train[row] else []
            labels = [-1 if box.is_crowd else np.searchsorted(self.classes, box.label) for box in boxes]
            corners = (np.reshape([box.corners for box in boxes], (-1, 4)), *self.proposals[row : row + 1])
            squared, *regions = (to_square(some, self.sizes[row], self._side) for some in corners)
            return Objects(squared, labels, *regions)

        rows = np.flatnonzero(self.data.part == "train")
        return model.targets(map(objects, rows.tolist()), rows.shape)._replace(rows=np.flatnonzero(self.data.is_train))

    def _found(self, network: Embedder, asked: np.ndarray) -> list[Found]:
        pixels, found = self.data.rows(asked).images.pixels, []
        for rows in batches_of(pixels, np.flatnonzero(asked)):
            regions = [self.proposals[row] for row in rows if self.proposals]
            found += detect(network, pixels[self.data.first_rows[rows]], self.sizes[rows], self.classes, regions)
        return found

    def _scores(self, found: list[Found], asked: np.ndarray) -> dict[str, Any]:
        return detection_scores(self.classes.tolist(), [self.truth[row] for row in np.flatnonzero(asked)], found)

    def quick_scores(self, network: Embedder, asked: np.ndarray) -> dict[str, float]:
        return {"ap50": self._scores(self._found(network, asked), asked)["ap50"]}

    def conclude(self, model: Detector, settings: Settings, embeddings: np.ndarray) -> Findings:
        network, asked = model.network(), self.data.asked[1]
        sections = [answers.neighbours_in(self.data, embeddings)]
        if not asked.any():
            return Findings({}, sections, network)
        found = self._found(Embedder(network), asked)
        start = new_method(settings, tf.distribute.get_strategy())
        start.build(self.data.parts["train"].pixels.shape)
        untrained = Embedder(start.network(), settings.precision)
        scores = self._scores(found, asked)
        scores["baselines"] = {
            "untrained_detector": {"ap50": self._scores(self._found(untrained, asked), asked)["ap50"]}
        }

        sure = {
            row: Found(*(column[one.scores >= _SURE] for column in one))
            for row, one in zip(np.flatnonzero(asked).tolist(), found, strict=True)
        }
        errors = [abs(len(one.scores) - len(self.truth[row])) for row, one in sure.items()]
        pictures = []
        for row, rank in self.examples(asked, errors):
            known = [box for box in self.truth[row] if box.label in self.classes]
            truth = np.reshape([box.corners for box in known], (-1, 4)), [box.label for box in known], f"Truth, {rank}"
            for boxes, labels, caption in (truth, (sure[row].boxes, sure[row].labels, "Answer")):
                numbers = [self.classes.tolist().index(label) for label in labels]
                pictures.append(
                    [answers.under_boxes(self.data.samples[row], self.sizes[row, 0], boxes, numbers, caption)]
                )
        note = f"Held-out images from the worst to the best, by how far the count of boxes over {_SURE:.0%} is off."
        sections.append(Gallery("Boxes", note, pictures, True, legend_of(self.classes.tolist())))
        return Findings(scores, sections, network)
