"""The registry of methods. It is plain data: a method's module, and TensorFlow with it, is imported on use."""

import importlib
from typing import TYPE_CHECKING, NamedTuple

from keras_ssl.errors import unknown

if TYPE_CHECKING:
    from keras_ssl.methods.base import Method


class Entry(NamedTuple):
    family: str
    summary: str
    class_name: str  # in the module of the method's name, in the family's package


REGISTRY = {
    "autoencoder": Entry("reconstruction", "restore a corrupted image", "Autoencoder"),
    "split_brain": Entry("reconstruction", "predict colour from lightness, and the reverse", "SplitBrain"),
    "inpainting": Entry("reconstruction", "paint an image's hidden centre", "Inpainting"),
    "colorization": Entry("reconstruction", "predict colour from lightness", "Colorization"),
    "mae": Entry("reconstruction", "restore a transformer's masked patches", "MAE"),
    "relative_position": Entry("prediction", "say where one patch lies from another", "RelativePosition"),
    "jigsaw": Entry("prediction", "say in which order the patches are", "Jigsaw"),
    "rotation": Entry("prediction", "say how an image was turned", "Rotation"),
    "deepcluster": Entry("clustering", "learn the k-means clusters of its own features", "DeepCluster"),
    "sela": Entry("clustering", "learn its own labels, kept in equal classes", "SeLa"),
    "exemplar": Entry("contrastive", "recognise each of some fixed patches in any view", "Exemplar"),
    "instdisc": Entry("contrastive", "pick out an image's row from a memory bank", "InstDisc"),
    "cpc": Entry("contrastive", "pick out the patches below from those above", "CPC"),
    "cpc_v2": Entry("contrastive", "cpc in four directions, with each patch varied", "CPCV2"),
    "dim": Entry("contrastive", "match an image's vector to its local features", "DIM"),
    "amdim": Entry("contrastive", "match two views' features across scales", "AMDIM"),
    "cmc": Entry("contrastive", "match an image's lightness to its colour", "CMC"),
    "pirl": Entry("contrastive", "match an image and its shuffled patches to a memory bank", "PIRL"),
    "moco": Entry("contrastive", "pick out the other view from a queue of past images", "MoCo"),
    "moco_v2": Entry("contrastive", "moco with a deeper head and stronger views", "MoCoV2"),
    "moco_v3": Entry("contrastive", "pick out a momentum teacher's other view from the batch", "MoCoV3"),
    "simclr": Entry("contrastive", "pick out an image's other view from the batch", "SimCLR"),
    "simclr_v2": Entry("contrastive", "simclr with a deeper head, partly kept", "SimCLRV2"),
    "nnclr": Entry("contrastive", "pick out the other view's nearest past neighbour", "NNCLR"),
    "swav": Entry("contrastive", "predict the other view's balanced codes", "SwAV"),
    "byol": Entry("non_contrastive", "predict a momentum teacher's other view", "BYOL"),
    "simsiam": Entry("non_contrastive", "predict the other view, with no teacher", "SimSiam"),
    "barlow_twins": Entry("non_contrastive", "make two views' correlation the identity", "BarlowTwins"),
    "vicreg": Entry("non_contrastive", "match two views, and keep the variance", "VICReg"),
    "lejepa": Entry("non_contrastive", "match views, and keep the batch Gaussian", "LeJEPA"),
    "dino": Entry("non_contrastive", "predict a momentum teacher's codes", "DINO"),
    "dino_v2": Entry("non_contrastive", "dino, and the same on a transformer's masked patches", "DINOV2"),
    "distill": Entry("non_contrastive", "predict a pretrained teacher's embedding", "Distill"),
    "siamese": Entry("metric", "with labels, pull a class together and push others apart", "Siamese"),
    "triplet": Entry("metric", "with labels, put an image nearer to its class than to another", "Triplet"),
    "supcon": Entry("metric", "with labels, pick out an image's class from the batch", "SupCon"),
    "arcface": Entry("metric", "with labels, put an image at a small angle to its class's centre", "ArcFace"),
}


def get(name: str) -> "type[Method]":
    """The class of the method with this name."""
    if name not in REGISTRY:
        raise unknown("method", name, REGISTRY)
    return getattr(importlib.import_module(f"{__name__}.{REGISTRY[name].family}.{name}"), REGISTRY[name].class_name)


def __getattr__(class_name: str) -> "type[Method]":
    for name, entry in REGISTRY.items():
        if entry.class_name == class_name:
            return get(name)
    raise AttributeError(f"module {__name__!r} has no attribute {class_name!r}")
