"""Data sets from TensorFlow Datasets."""

import mmap
import tempfile

import tensorflow as tf
import tensorflow_datasets as tfds

from keras_ssl.data.sample import SPLIT_NAMES, Sample
from keras_ssl.errors import InputError, unknown


def read_tfds(name: str) -> list[Sample]:
    """The train, validation and test splits of a data set, which is downloaded unless `TFDS_DATA_DIR` has it."""
    try:
        builder = tfds.builder(name)
        if not builder.is_prepared():
            builder.download_and_prepare()
    except tfds.core.DatasetNotFoundError:
        error = unknown("TFDS data set", name, tfds.list_builders(with_community_datasets=False))
        raise InputError(str(error).split(" Choose from")[0]) from None
    except Exception as error:  # each data set's own code runs here, and may raise anything
        raise InputError(f"TFDS could not prepare {name}: {' '.join(str(error).split())[:300]}") from None

    features = builder.info.features
    images = [key for key in features if isinstance(features[key], tfds.features.Image)]
    labels = [key for key in features if isinstance(features[key], tfds.features.ClassLabel)]
    splits = [split for split in builder.info.splits if split in SPLIT_NAMES]
    if not images or not splits:
        raise InputError(f"tfds:{name} needs an image feature, and a split named train, validation or test.")
    image_key = "image" if "image" in images else images[0]
    label_key = "label" if "label" in labels else next(iter(labels), None)

    # The encoded images wait in a file that has no name, so that a large data set does not fill the memory.
    found = []
    with tempfile.TemporaryFile() as spool:
        for split in splits:
            records = builder.as_dataset(split=split, decoders={image_key: tfds.decode.SkipDecoding()})
            records = records.map(lambda row: (row[image_key], row[label_key] if label_key else tf.constant(-1)))
            for number, (encoded, index) in enumerate(records.as_numpy_iterator()):
                label = features[label_key].int2str(index) if index >= 0 else ""
                span = slice(spool.tell(), spool.tell() + spool.write(encoded))
                found.append((f"{split}/{number}", span, label, SPLIT_NAMES[split]))
        spool.flush()
        contents = memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
    return [Sample(title, contents[span], label, split=split) for title, span, label, split in found]
