"""Self-supervised image encoders on Keras 3 and TensorFlow.

Sub-packages load on first use: TensorFlow takes seconds to import, and `--help` must not wait for it.
"""

import importlib
from types import ModuleType

__version__ = "0.1.0"

_SUBPACKAGES = ("backbones", "data", "evaluation", "layers", "losses", "methods", "optim", "training", "views")


def __getattr__(name: str) -> ModuleType:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
