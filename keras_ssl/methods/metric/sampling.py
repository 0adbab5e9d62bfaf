"""Which labelled images go into a batch. `classes` holds each image's class number, from 0 with none left out."""

import numpy as np

_LEAST_PER_CLASS = 4


class ByClass:
    """Draws images by class."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes, self.counts = classes, np.bincount(classes)
        self._order = np.argsort(classes, kind="stable")
        self._starts = np.cumsum(self.counts) - self.counts

    def members(self, classes: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Any image of each of these classes."""
        return self._order[self._starts[classes] + random.integers(self.counts[classes])]

    def classmates(self, images: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """For each image, another of its class. One that is alone in its class gets itself."""
        starts, counts = self._starts[self.classes[images]], self.counts[self.classes[images]]
        places = np.argsort(self._order)[images] - starts
        return self._order[starts + (places + random.integers(1, np.maximum(counts, 2))) % counts]

    def strangers(self, classes: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """For each of these classes, an image of any other."""
        places = random.integers(len(self.classes) - self.counts[classes])
        return self._order[places + self.counts[classes] * (places >= self._starts[classes])]

    def balanced(self, size: int, random: np.random.Generator) -> np.ndarray:
        """Equally many images from each of as many classes as can have four each."""
        chosen = random.permutation(len(self.counts))[: max(size // _LEAST_PER_CLASS, 2)]
        return self.members(np.resize(chosen, size), random)

    def pairs(self, count: int, random: np.random.Generator) -> np.ndarray:
        """`[count, 2]`, half of one class and half of two, in which every image comes first at least once."""
        anchors = np.resize(random.permutation(len(self.classes)), count)
        same, mixed = self.classmates(anchors, random), self.strangers(self.classes[anchors], random)
        return np.stack([anchors, np.where(np.arange(count) % 2, mixed, same)], axis=1)

    def triplets(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Rows of anchor, positive and negative, with every image an anchor. Repeats are dropped from `count`."""
        anchors = np.resize(random.permutation(len(self.classes)), count)
        partners = self.classmates(anchors, random), self.strangers(self.classes[anchors], random)
        return np.unique(np.stack([anchors, *partners], axis=1), axis=0)
