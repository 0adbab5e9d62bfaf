"""Inputs that both this project and its peers are run on. It imports neither, so that both sides can use it."""

import numpy as np


def wavy_image(side=64):
    rows, columns = np.mgrid[:side, :side]
    waves = [np.sin(rows / 5 + columns / 9), np.cos(rows * columns / 150), np.sin(columns / 3)]
    return np.rint(127.5 + 127.5 * np.stack(waves, axis=-1)).astype("float32")


def summary_of(features):
    """A few numbers that depend on every feature and on their order."""
    return (features @ np.random.default_rng(0).normal(size=(len(features), 8)) / np.sqrt(len(features))).tolist()


def labelled_rows():
    random = np.random.default_rng(0)
    return random.normal(size=(12, 5)), np.array([0, 1, 2, 0, 1, 2, 0, 0, 1, 2, 3, 1]), random.normal(size=(4, 5))


def view_rows():
    """Four views' embeddings of twelve images, and six directions."""
    random = np.random.default_rng(1)
    return random.normal(size=(12, 5)) + random.normal(size=(4, 12, 5)) / 2, random.normal(size=(6, 5))


def random_checkpoint(name):
    """Random weights under torchvision's names, without the classifier."""
    random, tensors = np.random.default_rng(0), {}

    def conv(key, inputs, outputs, side):
        spread = np.sqrt(2 / (inputs * side * side))
        tensors[f"{key}.weight"] = spread * random.standard_normal((outputs, inputs, side, side), "float32")

    def conv_norm(key, norm, inputs, outputs, side):
        conv(key, inputs, outputs, side)
        for part, low, high in (
            ("weight", 0.4, 1),
            ("bias", -0.1, 0.1),
            ("running_mean", -0.1, 0.1),
            ("running_var", 1, 2),
        ):
            tensors[f"{norm}.{part}"] = random.uniform(low, high, outputs)

    if name.startswith("vgg"):
        inputs, index, deep = 3, 0, {"vgg16": 3, "vgg19": 4}[name]
        for width, depth in ((64, 2), (128, 2), (256, deep), (512, deep), (512, deep)):
            for _ in range(depth):
                conv(f"features.{index}", inputs, width, 3)
                tensors[f"features.{index}.bias"] = random.uniform(-0.1, 0.1, width)
                inputs, index = width, index + 2
            index += 1
    else:
        conv_norm("conv1", "bn1", 3, inputs := 64, 7)
        for stage, depth in enumerate({"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}[name]):
            width = 64 << stage
            plan = [(width, 3), (width, 3)] if name == "resnet18" else [(width, 1), (width, 3), (4 * width, 1)]
            for block in range(depth):
                key = f"layer{stage + 1}.{block}"
                if inputs != plan[-1][0]:
                    conv_norm(f"{key}.downsample.0", f"{key}.downsample.1", inputs, plan[-1][0], 1)
                for number, (outputs, side) in enumerate(plan, start=1):
                    conv_norm(f"{key}.conv{number}", f"{key}.bn{number}", inputs, outputs, side)
                    inputs = outputs
    return {key: value.astype("float32") for key, value in tensors.items()}
