import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds

from keras_ssl.data.decode import decode
from keras_ssl.data.sources import read_samples
from keras_ssl.errors import InputError
from tests.helpers import ROOT, picture

LABELS = ["cat", "dog"]


@pytest.fixture(autouse=True)
def local_tfds(tmp_path, monkeypatch):
    """TFDS keeps to a local folder, which also stands in for its cloud bucket."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "GCS_ROOT_DIR", str(tmp_path / "bucket"))


class TinyPets(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=LABELS)}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, downloads):
        counts = {"train": 6, "validation": 2, "test": 3}
        return {split: self._generate_examples(count, split != "test") for split, count in counts.items()}

    def _generate_examples(self, count, labelled):
        for number in range(count):
            yield number, {"image": np.asarray(picture(number % 2)), "label": number % 2 if labelled else -1}


def test_a_data_set_is_prepared_and_read_with_its_splits_and_labels():
    samples = read_samples("tfds:tiny_pets")
    assert sorted(sample.split for sample in samples) == ["test"] * 3 + ["train"] * 6 + ["val"] * 2
    for sample in samples:
        if sample.split == "test":
            assert sample.label == ""
        else:
            np.testing.assert_array_equal(decode(sample.source, 32), picture(LABELS.index(sample.label)))
    assert read_samples("tfds:tiny_pets") == samples


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'tiny_pets'"):
        read_samples("tfds:tiny_pest")


def test_tfds_is_imported_only_when_it_is_asked_for():
    program = "import sys, trainers.run, trainers.train; sys.exit('tensorflow_datasets' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True, capture_output=True)
