"""Keeps training, validation and test data apart."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from keras_ssl.data.sample import Sample, spelling_key
from keras_ssl.errors import InputError


def by_split(samples: Sequence[Sample], test_samples: Sequence[Sample] = ()) -> dict[str, list[Sample]]:
    """The parts that have any samples. `test_samples`, or their own test part if they have one, become `test`."""
    parts = {split: [sample for sample in samples if sample.split == split] for split in ("train", "val", "test")}
    if test_samples:
        parts["test"] = [sample for sample in test_samples if sample.split == "test"] or list(test_samples)
    if not parts["train"]:
        raise InputError("The data has no training images: all are in its validation or test part.")
    homes: dict[tuple[str, str], str] = {}
    for split, part in parts.items():
        for sample in part:
            path = os.path.normpath(sample.source) if isinstance(sample.source, str) else ""
            for kind, value in (("Image", path), ("Group", sample.group)):
                key = (kind, value if kind == "Image" else spelling_key(value))
                if value and (home := homes.setdefault(key, split)) != split:
                    raise InputError(
                        f"{kind} {value} is in both the {home} and the {split} data, which would inflate the score. "
                        "Keep it in one."
                    )
    return {split: part for split, part in parts.items() if part}


def hold_out(samples: Sequence[Sample], share: float = 0.2, most: int = 2000) -> np.ndarray:
    """A mask over `samples` that picks labelled ones to validate on: whole groups, and never all of a class.

    Where groups are large it may exceed the share to reach a second class, but never exceeds half.
    """
    groups = defaultdict(list)
    for row, sample in enumerate(samples):
        if sample.label:
            groups[sample.group or sample.name].append(row)
    remaining = Counter(sample.label for sample in samples if sample.label)
    wanted = min(share * remaining.total(), most)
    room, covered = remaining.total() / 2, set[str]()
    held, members = np.zeros(len(samples), bool), list(groups.values())
    for number in np.random.default_rng(0).permutation(len(members)):
        taken = Counter(samples[row].label for row in members[number])
        is_needed = wanted > 0 or (len(covered) < 2 and not covered.issuperset(taken))
        if is_needed and taken.total() <= room and all(remaining[label] > count for label, count in taken.items()):
            held[members[number]] = True
            remaining.subtract(taken)
            covered.update(taken)
            wanted, room = wanted - taken.total(), room - taken.total()
    return held
