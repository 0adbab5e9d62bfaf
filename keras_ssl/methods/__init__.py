"""The registry of methods. It is plain data: a method's module, and TensorFlow with it, is imported on use."""

import importlib
from typing import TYPE_CHECKING, NamedTuple

from keras_ssl.errors import unknown

if TYPE_CHECKING:
    from keras_ssl.methods.base import Method


class Entry(NamedTuple):
    family: str
    summary: str
    target: str  # module:Class, with the module in the family's package


REGISTRY = {
    "byol": Entry("non_contrastive", "predict a momentum teacher's embedding of another view", "byol:BYOL"),
    "simclr": Entry("contrastive", "pick out an image's other view from the rest of the batch", "simclr:SimCLR"),
    "moco_v2": Entry("contrastive", "pick out the other view from a queue of past images", "moco_v2:MoCoV2"),
    "siamese": Entry(
        "metric", "with labels, pull pairs of one class together and push others apart", "siamese:Siamese"
    ),
    "triplet": Entry("metric", "with labels, put an image nearer to its class than to another", "triplet:Triplet"),
    "supcon": Entry("metric", "with labels, pick out an image's class from the rest of the batch", "supcon:SupCon"),
    "arcface": Entry("metric", "with labels, put an image at a small angle to its class's centre", "arcface:ArcFace"),
}


def get(name: str) -> "type[Method]":
    """The class of the method with this name."""
    if name not in REGISTRY:
        raise unknown("method", name, REGISTRY)
    module, class_name = REGISTRY[name].target.split(":")
    return getattr(importlib.import_module(f"{__name__}.{REGISTRY[name].family}.{module}"), class_name)


def __getattr__(class_name: str) -> "type[Method]":
    for name, entry in REGISTRY.items():
        if entry.target.endswith(f":{class_name}"):
            return get(name)
    raise AttributeError(f"module {__name__!r} has no attribute {class_name!r}")
