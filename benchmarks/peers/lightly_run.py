"""lightly's side of the benchmarks. It runs in its own environment, and imports nothing from this project.

It trains on DATA/train for a given time, then writes both parts' embeddings as `trainers.embed` does. With
--pace_only it leaves the first steps off the clock, and embeds nothing.
"""

import argparse
import copy
import itertools
import json
import os
import time
from pathlib import Path

import lightly_methods
import numpy as np
import torch
import torchvision
from lightly.transforms.utils import IMAGENET_NORMALIZE
from PIL import Image
from torch import nn
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import default_loader
from torchvision.models.resnet import BasicBlock

_FEATURES = {"resnet_mini": 256, "resnet18": 512, "resnet50": 2048}
_IMAGES_FOR_PACE = 8192


def resnet(name: str, size: int) -> nn.Module:
    """The network of `keras_ssl.backbones.resnet`. The benchmarks check that the weight counts agree."""
    (kernel, stride), width = (3, 1) if size < 48 else (7, 2), 32 if name == "resnet_mini" else 64
    layers = [nn.Conv2d(3, width, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(width), nn.ReLU(True)]
    layers += [nn.MaxPool2d(3, 2, 1)] if size >= 96 else []
    if name == "resnet_mini":
        layers += [BasicBlock(32, 32)]
        for width in (32, 64, 128):
            shortcut = nn.Sequential(nn.Conv2d(width, 2 * width, 1, 2, bias=False), nn.BatchNorm2d(2 * width))
            layers += [BasicBlock(width, 2 * width, 2, shortcut)]
    else:
        whole = torchvision.models.get_model(name)
        layers += [whole.layer1, whole.layer2, whole.layer3, whole.layer4]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def load_square(path: str) -> Image.Image:
    return transforms.CenterCrop(ARGUMENTS.image_size)(transforms.Resize(ARGUMENTS.image_size)(default_loader(path)))


def train(model: nn.Module, images: ImageFolder, seconds: float, workers: int, free_steps: int) -> dict[str, float]:
    tuned = ARGUMENTS.setup == "tuned"
    if tuned:
        model.to(memory_format=torch.channels_last)
        optimizer = torch.optim.AdamW(model.parameters(), 0.003, weight_decay=0.05, fused=True)
    else:
        optimizer = torch.optim.SGD(model.parameters(), 0.06)
    loading = {"num_workers": workers, "persistent_workers": tuned and workers > 0}
    batch_size = ARGUMENTS.batch_size or (128 if tuned else 256)
    loader = torch.utils.data.DataLoader(images, batch_size, shuffle=True, drop_last=True, **loading)

    started, seen, progress = time.monotonic(), 0, 0.0
    for step, (views, _) in enumerate(itertools.chain.from_iterable(itertools.repeat(loader))):
        if tuned:
            optimizer.param_groups[0]["lr"] = 0.003 * min(progress / 0.1, (1 - progress) / 0.9)
            views = [view.contiguous(memory_format=torch.channels_last) for view in views]
        with torch.autocast("cpu", torch.bfloat16, enabled=tuned and ARGUMENTS.precision == "bfloat16"):
            loss = model(*views, progress)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        started, seen = (time.monotonic(), 0) if step < free_steps else (started, seen + batch_size)
        if (progress := (time.monotonic() - started) / seconds) >= 1:
            break
    return {"train_seconds": progress * seconds, "images_per_second": seen / progress / seconds, "workers": workers}


def fastest_workers(model: nn.Module, images: ImageFolder) -> int:
    """Tried on copies of the model."""
    counts = sorted({0, 1, os.cpu_count() or 1})
    return max(counts, key=lambda count: train(copy.deepcopy(model), images, 4, count, 1)["images_per_second"])


@torch.inference_mode()
def write_embeddings(backbone: nn.Module, folder: Path, out: Path) -> None:
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(**IMAGENET_NORMALIZE)])
    images = ImageFolder(folder, prepare, loader=load_square)
    loader = torch.utils.data.DataLoader(images, batch_size=64, num_workers=1)
    embeddings = torch.cat([backbone(batch.contiguous(memory_format=torch.channels_last)) for batch, _ in loader])
    paths = [Path(path).relative_to(folder).as_posix() for path, _ in images.samples]
    np.savez(out, embeddings=embeddings.numpy(), paths=paths)


def main() -> None:
    torch.manual_seed(ARGUMENTS.seed)
    size, tuned, out = ARGUMENTS.image_size, ARGUMENTS.setup == "tuned", ARGUMENTS.out
    backbone = resnet(ARGUMENTS.backbone, size)
    model = lightly_methods.create(ARGUMENTS.method, backbone, _FEATURES[ARGUMENTS.backbone], tuned)
    images = ImageFolder(ARGUMENTS.data / "train", lightly_methods.transform_for(ARGUMENTS.method, size, tuned))
    if ARGUMENTS.pace_only:
        images.samples = images.samples[:_IMAGES_FOR_PACE]
    if tuned:
        images.loader = {path: load_square(path) for path, _ in images.samples}.__getitem__
    ready_at = time.time()  # choosing the workers is off the clock
    workers = fastest_workers(model, images) if tuned else 8
    result = train(model, images, 60 * ARGUMENTS.minutes, workers, 2 * ARGUMENTS.pace_only)
    result["trained_at"] = ready_at + result["train_seconds"]
    result["encoder_weights"] = sum(weight.numel() for weight in backbone.parameters())
    out.mkdir(parents=True, exist_ok=True)
    for part in () if ARGUMENTS.pace_only else ("train", "test"):
        write_embeddings(backbone.eval(), ARGUMENTS.data / part, out / f"{part}.npz")
    (out / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--setup", choices=("documented", "tuned"), required=True)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), required=True, help="of the tuned set-up")
    parser.add_argument("--backbone", choices=_FEATURES, default="resnet_mini")
    parser.add_argument("--pace_only", action="store_true")
    for name, kind in (("method", str), ("data", Path), ("out", Path), ("minutes", float), ("image_size", int)):
        parser.add_argument(f"--{name}", type=kind, required=True)
    for name in ("batch_size", "seed"):
        parser.add_argument(f"--{name}", type=int, default=0)
    ARGUMENTS = parser.parse_args()
    main()
