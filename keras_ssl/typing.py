"""Names for the types that TensorFlow and Keras leave unannotated."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[int | None, ...]
