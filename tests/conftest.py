import os
from pathlib import Path

import pytest

from export.command import import_tensorflow

# What XLA compiles here runs once or twice, so its machine code need not be fast.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1")
import_tensorflow()

import tensorflow as tf  # noqa: E402

# Logical devices can only be made before TensorFlow runs anything.
tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 4
)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_SSL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if "KERAS_SSL_TEST_DATA" not in os.environ:
        pytest.skip("KERAS_SSL_TEST_DATA does not name a folder of real data; see docs/architecture.md")
    return Path(os.environ["KERAS_SSL_TEST_DATA"])
