"""Self-supervised image encoders on Keras 3 and TensorFlow.

Sub-packages load on first use: TensorFlow takes seconds to import, and `--help` must not wait for it.
"""

import importlib
import os
import platform
import sys
from types import ModuleType

__version__ = "0.1.0"

# TensorFlow turns oneDNN on by itself only for recent server processors. On the others, which are in most laptops,
# training is three times slower without it. The variable is read when TensorFlow is imported.
if platform.machine() in ("x86_64", "AMD64") and sys.platform != "darwin":
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

_SUBPACKAGES = ("backbones", "data", "evaluation", "layers", "losses", "methods", "optim", "tasks", "training", "views")


def __getattr__(name: str) -> ModuleType:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
