"""Reads ViT and DINOv2 checkpoints that have the names of Hugging Face's transformers."""

import re
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ssl.backbones.torch_format import assign_all, read_tensors, set_scaling
from keras_ssl.backbones.vit import vit
from keras_ssl.errors import InputError

# Each type's names for a block's layers.
MODEL_TYPES = {
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
}
_SIZES = {192: "vit_tiny", 384: "vit_small", 768: "vit_base"}
_NOT_BACKBONE = re.compile(r"^(classifier|(vit\.)?pooler)\.|mask_token$")


def load_transformer(config: dict[str, Any], path: Path) -> keras.Model:
    """`config` holds the model's and its preprocessor's."""
    width, depth = config["hidden_size"], config["num_hidden_layers"]
    if config.get("hidden_act", "gelu") != "gelu":
        raise InputError(f"{path} uses {config['hidden_act']}, and only GELU is supported. Choose another model.")
    shape = {"width": width, "depth": depth, "heads": config["num_attention_heads"]}
    options = {"patch_size": config["patch_size"], "epsilon": config["layer_norm_eps"]}
    model = vit(_SIZES.get(width, f"vit_{width}"), config["image_size"], **shape, **options)
    tensors = {re.sub(r"^(vit|dinov2)\.", "", name): value for name, value in read_tensors(path, _NOT_BACKBONE).items()}
    try:
        found = _converted(tensors, config["model_type"], depth)
    except KeyError as error:
        raise InputError(f"{path} does not fit {model.name}: {error.args[0]} is missing.") from None
    targets = {f"{layer.name}/{weight.name}": weight for layer in model.layers for weight in layer.weights}
    assign_all(model, targets, found | tensors, path)
    set_scaling(model, config["image_mean"], config["image_std"])
    return model


def _converted(tensors: dict[str, np.ndarray], model_type: str, depth: int) -> dict[str, np.ndarray]:
    """The tensors under our names. Those that were used are taken out of `tensors`."""
    positions = tensors.pop("embeddings.position_embeddings")[0]
    found = {
        "class_token/kernel": tensors.pop("embeddings.cls_token")[0] + positions[:1],
        "positions/kernel": positions[1:],
        "patches/kernel": tensors.pop("embeddings.patch_embeddings.projection.weight").transpose(2, 3, 1, 0),
        "patches/bias": tensors.pop("embeddings.patch_embeddings.projection.bias"),
    }

    def norm(ours: str, theirs: str) -> None:
        found[f"{ours}/gamma"], found[f"{ours}/beta"] = tensors.pop(f"{theirs}.weight"), tensors.pop(f"{theirs}.bias")

    def dense(ours: str, *theirs: str, scale: str | None = None) -> None:
        # DINOv2 scales each branch's output by a learned vector, which is the same as scaling its last layer.
        factor = tensors.pop(scale) if scale and model_type == "dinov2" else 1
        for name, part in (("kernel", "weight"), ("bias", "bias")):
            found[f"{ours}/{name}"] = factor * np.concatenate([tensors.pop(f"{one}.{part}") for one in theirs]).T

    first_norm, second_norm, hidden, output = MODEL_TYPES[model_type]
    for number in range(depth):
        ours, theirs = f"block{number + 1}", f"encoder.layer.{number}"
        norm(f"{ours}_norm1", f"{theirs}.{first_norm}")
        dense(f"{ours}_qkv", *(f"{theirs}.attention.attention.{part}" for part in ("query", "key", "value")))
        dense(f"{ours}_projection", f"{theirs}.attention.output.dense", scale=f"{theirs}.layer_scale1.lambda1")
        norm(f"{ours}_norm2", f"{theirs}.{second_norm}")
        dense(f"{ours}_hidden", f"{theirs}.{hidden}")
        dense(f"{ours}_output", f"{theirs}.{output}", scale=f"{theirs}.layer_scale2.lambda1")
    norm("tokens", "layernorm")
    return found
