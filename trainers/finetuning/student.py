"""Classification that learns a trained classifier's answers, in place of the labels (Hinton et al., 2015)."""

from typing import Any

import keras
import numpy as np
from scipy.special import softmax

from export.command import progress_bar
from export.keras_file import is_multi_label, load_network, load_tiling
from keras_ssl import remote
from keras_ssl.data.cache import Images
from keras_ssl.errors import InputError
from keras_ssl.evaluation.classification import accuracies, classification_scores
from keras_ssl.evaluation.embedding import Embedder
from keras_ssl.tasks.base import Targets
from keras_ssl.tasks.classifier import Classifier
from trainers.divided import Divided
from trainers.finetuning.job import Job
from trainers.finetuning.labels import OneLabel
from trainers.fitting import checksum_of
from trainers.inputs import Parts
from trainers.settings import Settings


def like_the_teacher(chosen: dict[str, Any]) -> dict[str, Any]:
    """A student sees the pixels that its teacher sees."""
    if chosen["method"] != "classify" or chosen["label_fraction"]:
        raise InputError("--teacher is for --task=classify, without --label_fraction. Leave one out.")
    network, _ = load_network(run := remote.local_run(chosen["teacher"]))
    if network.name != "classifier" or is_multi_label(network):
        raise InputError(f"{chosen['teacher']} is no classifier of one label for each image. Give another --teacher.")
    tiling = load_tiling(run)
    needed = {"image_size": network.input_shape[1], "tile": tiling.side}
    if unlike := [name for name, value in needed.items() if chosen.get(name) not in (None, value)]:
        raise InputError(f"A student has its teacher's --{unlike[0]}. Leave that out.")
    small = {"backbone": "mobilenet_v3_small"} if chosen["weights"] in ("imagenet", "none") else {}
    return small | chosen | needed | {"mpp": tiling.mpp}


class Student(OneLabel):
    """Every training image is learned from, with a label or without. The labels serve only to watch and to score."""

    training_temperature = 2.0  # on the teacher's logits, so that its second thoughts count too

    def __init__(self, parts: dict[str, Images], chosen: dict[str, Any]) -> None:
        Job.__init__(self, parts, chosen)
        teacher, classes = load_network(remote.local_run(chosen["teacher"]))
        # Sorted, as scoring needs them. The teacher's labels.txt may have been edited.
        self.classes, self._order = np.unique(classes, return_index=True)
        self.data = data = Divided(parts)
        labels = np.array([sample.label for sample in data.samples])
        self.unscored_classes = sorted(set(labels.tolist()) - {"", *classes})
        is_known = np.isin(labels, self.classes)
        data.divide(np.where(is_known, labels, ""), is_known | (data.part == "train"), None)
        data.is_train &= ~np.isin(data.groups, data.groups[data.is_validation])
        self.truth, self._contents = np.searchsorted(self.classes, labels), [checksum_of(teacher.weights)]
        answers = keras.Model(teacher.inputs[0], teacher.output["probabilities"])
        self._teacher = Embedder(answers, chosen["precision"], frozen=True)

    @staticmethod
    def usable(samples: Parts) -> Parts:
        return samples

    def targets(self, model: Classifier) -> Targets:
        rows = self.data.rows(self.data.is_train).rows
        shares = np.zeros((len(self.data.parts["train"].samples), len(self.classes)), "float32")
        shares[rows] = softmax(self._teachers_logits(self.data.is_train) / self.training_temperature, axis=1)
        return Targets(rows, len(self.classes), lambda some: {"shares": shares[some]})

    def scores(self, settings: Settings, asked: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
        truth, (names, counts) = self.data.labels[asked], np.unique(self.data.labels[asked], return_counts=True)
        teachers = self.classes[self.data.pooled(self._teachers_logits(asked), asked).argmax(axis=1)]
        return classification_scores(self.classes, truth, probabilities, self.data.groups[asked]) | {
            "baselines": {"constant_answer": accuracies(truth, np.full(len(truth), names[counts.argmax()]))},
            "teacher": accuracies(truth, teachers),
        }

    def _teachers_logits(self, mask: np.ndarray) -> np.ndarray:
        """For each tile of the masked images, up to a constant."""
        chosen = self.data.rows(mask)
        with progress_bar("Teacher", len(chosen.rows)) as bar:
            probabilities = chosen.through(self._teacher, bar.update, remember=True)
        return np.log(np.maximum(probabilities[:, self._order], np.finfo("float32").tiny))
