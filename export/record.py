"""What is written beside each export: what it takes and gives, where it came from, and how it was checked."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras

import keras_ssl
from export.keras_file import is_dense, is_multi_label, load_tiling
from keras_ssl.data.tiles import TISSUE_CHROMA, TISSUE_SHARE
from keras_ssl.files import read_json


class Export(NamedTuple):
    path: Path
    check: dict[str, Any]

    def in_words(self) -> str:
        check, figures = self.check, [f"cosine {self.check['cosine']:.4f}"]
        for name in ("neighbour_agreement", "label_agreement", "label_overlap", "accuracy"):
            figures += [f"{name.replace('_', ' ')} {check[name]:.1%}"] if name in check else []
        against = f" (Keras: {check['keras_accuracy']:.1%})" if "accuracy" in check else ""
        floats = f", {check['share_in_float']:.0%} of its operations in float" if "share_in_float" in check else ""
        return (
            f"{check['bytes'] / 1e6:.1f} MB, {check['milliseconds']:.1f} ms an image{floats}. "
            f"On {check['images']} {check['image_kind']} images: {', '.join(figures)}{against}."
        )


def describe(run: Path, name: str, model: keras.Model, classes: Sequence[str]) -> dict[str, Any]:
    """It names no path and no image, since it travels with the model."""
    config, tile = read_json(run / "config.json"), load_tiling(run).side
    tiles = {"side": tile, "tissue_chroma": TISSUE_CHROMA, "tissue_share": TISSUE_SHARE} if tile else None
    fit = "stretch" if is_dense(model) else "central_square"
    source = {"run": name, "branch": "student"} | {
        key: config.get(key) for key in ("method", "backbone", "data_fingerprint")
    }
    return {
        "classes": list(classes),
        "multi_label": is_multi_label(model),
        "image_size": model.inputs[0].shape[1],
        "preprocessing": {
            "pixels": "uint8 RGB, upright and on white",
            "fit": fit,
            "resize": "bilinear",
            "tiles": tiles,
        },
        "source": source | {"steps": read_json(run / "result.json").get("steps"), "keras_ssl": keras_ssl.__version__},
    }


def write_record(path: Path, description: Mapping[str, Any], check: Mapping[str, Any]) -> None:
    path.write_text(json.dumps({**description, "check": check}, indent=2) + "\n")
