"""lightly's side of the race. It runs in its own environment, and imports nothing from this project.

It trains on DATA/train for a given time, then writes both parts' embeddings as `trainers.embed` does.
"""

import argparse
import copy
import itertools
import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightly.loss import NegativeCosineSimilarity, NTXentLoss
from lightly.models.modules import BYOLPredictionHead, BYOLProjectionHead, SimCLRProjectionHead
from lightly.models.utils import deactivate_requires_grad, update_momentum
from lightly.transforms import BYOLTransform, BYOLView1Transform, BYOLView2Transform, SimCLRTransform
from lightly.transforms.utils import IMAGENET_NORMALIZE
from lightly.utils.scheduler import cosine_schedule
from PIL import Image
from torch import nn
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import default_loader
from torchvision.models.resnet import BasicBlock

FEATURES = 256


def resnet_mini(size: int) -> nn.Module:
    """The network of `keras_ssl.backbones.resnet.resnet_mini`. The race checks that the weight counts agree."""
    kernel, stride = (3, 1) if size < 48 else (7, 2)
    layers = [nn.Conv2d(3, 32, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(32), nn.ReLU(inplace=True)]
    layers += [nn.MaxPool2d(3, 2, 1)] if size >= 96 else []
    layers += [BasicBlock(32, 32)]
    for width in (32, 64, 128):
        shortcut = nn.Sequential(nn.Conv2d(width, 2 * width, 1, 2, bias=False), nn.BatchNorm2d(2 * width))
        layers += [BasicBlock(width, 2 * width, 2, shortcut)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class SimCLR(nn.Module):
    def __init__(self, backbone: nn.Module, size: int, tuned: bool) -> None:
        super().__init__()
        self.network = nn.Sequential(backbone, SimCLRProjectionHead(FEATURES, 512, 128))
        self.criterion = NTXentLoss(temperature=0.2) if tuned else NTXentLoss()
        changes = {"min_scale": 0.25, "cj_strength": 0.5} if tuned else {}
        self.transform = SimCLRTransform(input_size=size, gaussian_blur=0.0, **changes)

    def forward(self, first: torch.Tensor, second: torch.Tensor, progress: float) -> torch.Tensor:
        return self.criterion(self.network(first).float(), self.network(second).float())


class BYOL(nn.Module):
    def __init__(self, backbone: nn.Module, size: int, tuned: bool) -> None:
        super().__init__()
        self.student = nn.Sequential(backbone, BYOLProjectionHead(FEATURES, 1024, 256))
        self.predictor = BYOLPredictionHead(256, 1024, 256)
        self.teacher = copy.deepcopy(self.student)
        deactivate_requires_grad(self.teacher)
        self.criterion = NegativeCosineSimilarity()
        self.momenta = (0.95, 0.95) if tuned else (0.996, 1.0)
        options = {"input_size": size, "gaussian_blur": 0.0} | ({"min_scale": 0.25} if tuned else {})
        self.transform = BYOLTransform(BYOLView1Transform(**options), BYOLView2Transform(**options))

    def forward(self, first: torch.Tensor, second: torch.Tensor, progress: float) -> torch.Tensor:
        update_momentum(self.student, self.teacher, cosine_schedule(int(progress * 1000), 1001, *self.momenta))
        pairs = ((first, second), (second, first))
        return (
            sum(self.criterion(self.predictor(self.student(a)).float(), self.teacher(b).float()) for a, b in pairs) / 2
        )


def load_square(path: str, size: int) -> Image.Image:
    return transforms.CenterCrop(size)(transforms.Resize(size)(default_loader(path)))


def train(model: Any, images: ImageFolder, seconds: float, tuned: bool, workers: int) -> dict[str, float]:
    if tuned:
        model.to(memory_format=torch.channels_last)
        optimizer = torch.optim.AdamW(model.parameters(), 0.003, weight_decay=0.05, fused=True)
        loading = {"batch_size": 128, "persistent_workers": workers > 0}
    else:
        optimizer = torch.optim.SGD(model.parameters(), 0.06)
        loading = {"batch_size": 256}
    loader = torch.utils.data.DataLoader(images, shuffle=True, drop_last=True, num_workers=workers, **loading)

    started, seen = time.monotonic(), 0
    for views, _ in itertools.chain.from_iterable(itertools.repeat(loader)):
        progress = (time.monotonic() - started) / seconds
        if progress >= 1:
            break
        if tuned:
            optimizer.param_groups[0]["lr"] = 0.003 * min(progress / 0.1, (1 - progress) / 0.9)
            views = [view.contiguous(memory_format=torch.channels_last) for view in views]
        with torch.autocast("cpu", torch.bfloat16, enabled=tuned and ARGUMENTS.precision == "bfloat16"):
            loss = model(*views, progress)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seen += len(views[0])
    elapsed = time.monotonic() - started
    return {"train_seconds": elapsed, "images_per_second": seen / elapsed, "loader_workers": workers}


def fastest_workers(model: Any, images: ImageFolder) -> int:
    """Tried on copies of the model, off the clock. The first try only warms up."""
    counts = (0, *sorted({0, 1, os.cpu_count() or 1}))
    speeds = {count: train(copy.deepcopy(model), images, 6, True, count)["images_per_second"] for count in counts}
    return max(speeds, key=speeds.__getitem__)


@torch.inference_mode()
def write_embeddings(backbone: nn.Module, folder: Path, size: int, out: Path) -> None:
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(**IMAGENET_NORMALIZE)])
    images = ImageFolder(folder, prepare, loader=lambda path: load_square(path, size))
    backbone.eval()
    embeddings = torch.cat([backbone(batch) for batch, _ in torch.utils.data.DataLoader(images, batch_size=128)])
    paths = [Path(path).relative_to(folder).as_posix() for path, _ in images.samples]
    np.savez(out, embeddings=embeddings.numpy(), paths=paths)


def main() -> None:
    torch.manual_seed(ARGUMENTS.seed)
    size, tuned, out = ARGUMENTS.image_size, ARGUMENTS.setup == "tuned", ARGUMENTS.out
    backbone = resnet_mini(size)
    model: Any = {"simclr": SimCLR, "byol": BYOL}[ARGUMENTS.method](backbone, size, tuned)
    images = ImageFolder(ARGUMENTS.data / "train", model.transform)
    if tuned:
        images.loader = {path: load_square(path, size) for path, _ in images.samples}.__getitem__
    result = train(model, images, 60 * ARGUMENTS.minutes, tuned, fastest_workers(model, images) if tuned else 8)
    out.mkdir(parents=True)
    for part in ("train", "test"):
        write_embeddings(backbone, ARGUMENTS.data / part, size, out / f"{part}.npz")
    result["encoder_weights"] = sum(weight.numel() for weight in backbone.parameters())
    (out / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=("simclr", "byol"), required=True)
    parser.add_argument("--setup", choices=("documented", "tuned"), required=True)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), required=True, help="of the tuned set-up")
    for name, kind in (("data", Path), ("out", Path), ("minutes", float), ("image_size", int), ("seed", int)):
        parser.add_argument(f"--{name}", type=kind, required=True)
    ARGUMENTS = parser.parse_args()
    main()
