"""Classification, with one label for each image or with several."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from export.command import say
from keras_ssl.data.cache import Images
from keras_ssl.data.manifest import LABEL_SEPARATOR
from keras_ssl.data.sample import Sample
from keras_ssl.evaluation.classification import best_temperature, multi_label_scores
from keras_ssl.evaluation.embedding import Embedder
from keras_ssl.tasks.base import Targets
from keras_ssl.tasks.classifier import Classifier
from trainers.class_scores import classifier_sections, compared_scores, histograms_of
from trainers.divided import Divided
from trainers.finetuning.job import Findings, Job
from trainers.fitting import starting_encoder
from trainers.inputs import Parts, having, some_of
from trainers.labelled import Labelled, class_names, with_labels
from trainers.report import answers
from trainers.settings import Settings


class _Classes(Job):
    watched = 300
    truth: np.ndarray

    def targets(self, model: Classifier) -> Targets:
        data = self.data
        of_tiles = np.repeat(self.truth[data.part == "train"], data.tiles[data.part == "train"], axis=0)
        return model.targets(of_tiles, (len(of_tiles),))._replace(rows=data.rows(data.is_train).rows)

    def watcher(self, model: Classifier) -> Callable[[], dict[str, float]]:
        asked, encoder = self.some_validation(), Embedder(model.encoder, model.precision)

        def scores() -> dict[str, float]:
            logits = _logits(model, self.data.pooled(self.data.rows(asked).through(encoder), asked))
            if not model.recipe.multi_label:
                return {"accuracy": float(np.mean(logits.argmax(axis=1) == self.truth[asked]))}
            return {"map": multi_label_scores(self.classes, self.truth[asked], logits)["map"]}

        return scores if asked.any() else dict


class OneLabel(_Classes):
    training_temperature = 1.0

    def __init__(self, parts: dict[str, Images], chosen: dict[str, Any]) -> None:
        super().__init__(parts, chosen)
        self.data = data = Labelled(parts, None, chosen["label_fraction"])
        self.classes, self.unscored_classes = data.classes, data.unscored_classes
        self.truth = np.searchsorted(self.classes, self.data.labels)

    @staticmethod
    def usable(samples: Parts) -> Parts:
        return with_labels(samples, "classify")

    def conclude(self, model: Classifier, settings: Settings, embeddings: np.ndarray) -> Findings:
        data, logits, temperature = self.data, _logits(model, embeddings), 1 / self.training_temperature
        if data.is_validation.any():
            is_truth = data.labels[data.is_validation, None] == self.classes
            temperature = best_temperature(logits[data.is_validation], is_truth)
        asked = data.asked[1]
        scores, probabilities = {"calibrated": bool(data.is_validation.any())}, softmax(logits / temperature, 1)[asked]
        scores |= self.scores(settings, asked, probabilities) if asked.any() else {}
        sections = classifier_sections(data, self.classes, embeddings, probabilities)
        return Findings(scores, sections, model.network(temperature))

    def scores(self, settings: Settings, asked: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
        data = self.data
        start = Embedder(starting_encoder(settings, data.parts["train"].pixels), settings.precision, frozen=True)
        baselines = {"colour_histogram": histograms_of(data), "frozen_backbone": data.through(start)}
        return compared_scores(data, self.classes, baselines, [(data.is_train, asked, probabilities)])


class SeveralLabels(_Classes):
    def __init__(self, parts: dict[str, Images], chosen: dict[str, Any]) -> None:
        super().__init__(parts, chosen)
        self.data = Divided(parts)
        held = [_labels_of(sample) for sample in self.data.samples]
        self.classes, self.unscored_classes = class_names(held, self.data.part == "train")
        self.truth = np.array([np.isin(self.classes, names) for names in held])
        self.divide(held, held, chosen["label_fraction"])
        say(f"An image may have several of {len(self.classes)} labels: {some_of(self.classes.tolist())}.")

    @staticmethod
    def usable(samples: Parts) -> Parts:
        advice = "No training image has labels. Give --data a CSV whose label column holds lists, such as cat;dog."
        return having(
            samples, "labels (a lone ; says that it has none)", lambda sample: sample.label or sample.annotation, advice
        )

    def conclude(self, model: Classifier, settings: Settings, embeddings: np.ndarray) -> Findings:
        asked, sections = self.data.asked[1], [answers.neighbours_in(self.data, embeddings)]
        if not asked.any():
            return Findings({}, sections, model.network())
        truth, probabilities = self.truth[asked], expit(_logits(model, embeddings[asked]).astype("float64"))
        errors = np.abs(truth - probabilities)
        captions = [
            f"{'missed' if has[place] else 'wrongly found'} {self.classes[place]}"
            for has, place in zip(truth, errors.argmax(axis=1), strict=True)
        ]
        sections += answers.mistakes(self.data.first_tiles(asked), np.max(errors * (errors > 0.5), axis=1), captions)
        return Findings(multi_label_scores(self.classes, truth, probabilities), sections, model.network())


def _labels_of(sample: Sample) -> list[str]:
    names = [box.label for box in sample.annotation.boxes] if sample.annotation else LABEL_SEPARATOR.split(sample.label)
    return sorted(set(names) - {""})


def _logits(model: Classifier, embeddings: np.ndarray) -> np.ndarray:
    kernel, bias = model.head.get_weights()
    return embeddings @ kernel + bias
