"""pytorch-metric-learning's side of the classifier benchmark. It imports nothing from this project.

It trains ResNet50's last stage and a linear head on DATA/train with semi-hard triplets, and classifies DATA/test.
Tuned, it runs the frozen stages once for each image, and decays its learning rate.
"""

import argparse
import json
import time
from pathlib import Path

import timm
import torch
from pytorch_metric_learning import losses, miners, samplers
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import default_loader
from torchvision.transforms import v2

BATCH, MARGIN = 64, 0.2


def images_in(folder: Path, *changes: nn.Module) -> ImageFolder:
    scale = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    normalise = v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    images = ImageFolder(folder, v2.Compose([*changes, *scale, normalise]))
    images.loader = {path: default_loader(path) for path, _ in images.samples}.__getitem__
    return images


def through(network: nn.Module, batch: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", torch.bfloat16, enabled=TUNED and ARGUMENTS.precision == "bfloat16"):
        return network(batch.contiguous(memory_format=torch.channels_last) if TUNED else batch)


@torch.no_grad()
def outputs_of(network: nn.Module, images: Dataset) -> TensorDataset:
    outputs, labels = zip(*((through(network, batch), some) for batch, some in DataLoader(images, 16)), strict=True)
    return TensorDataset(torch.cat(outputs), torch.cat(labels))


def train(network: nn.Module, images: Dataset, labels: list[int]) -> None:
    optimizer = torch.optim.Adam([one for one in network.parameters() if one.requires_grad], 1e-4, fused=TUNED)
    steps = ARGUMENTS.epochs * (len(labels) // BATCH)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 3 * (1 - step / steps) if TUNED else 1)
    miner, criterion = miners.TripletMarginMiner(MARGIN, "semihard"), losses.TripletMarginLoss(MARGIN)
    sampler = samplers.MPerClassSampler(labels, BATCH // len(set(labels)), BATCH, len(labels))
    for _ in range(ARGUMENTS.epochs):
        for batch, some in DataLoader(images, BATCH, sampler=sampler):
            embeddings = nn.functional.normalize(through(network, batch).float())
            criterion(embeddings, some, miner(embeddings, some)).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()


def accuracy(network: nn.Module, known: Dataset, asked: Dataset) -> float:
    """By the nearest class mean, as keras-ssl classifies."""
    (bank, labels), (queries, truth) = (outputs_of(network.eval(), images).tensors for images in (known, asked))
    sums = nn.functional.one_hot(labels).float().T @ nn.functional.normalize(bank.float())
    return ((queries.float() @ nn.functional.normalize(sums).T).argmax(1) == truth).float().mean().item()


def main() -> None:
    torch.manual_seed(0)
    model = timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=128)
    layers = list(model.to(memory_format=torch.channels_last if TUNED else torch.contiguous_format).children())
    frozen, trained = nn.Sequential(*layers[:-3]).requires_grad_(False).eval(), nn.Sequential(*layers[-3:])
    known, asked = (images_in(ARGUMENTS.data / part) for part in ("train", "test"))
    flipped, labels = (
        images_in(ARGUMENTS.data / "train", v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()),
        known.targets,
    )
    started, network = time.monotonic(), trained if TUNED else nn.Sequential(frozen, trained)
    if TUNED:
        known, asked = outputs_of(frozen, known), outputs_of(frozen, asked)
    train(network, known if TUNED else flipped, labels)
    result = {"train_seconds": time.monotonic() - started, "accuracy": accuracy(network, known, asked)}
    ARGUMENTS.out.mkdir(parents=True, exist_ok=True)
    (ARGUMENTS.out / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--setup", choices=("documented", "tuned"), required=True)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), required=True, help="of the tuned set-up")
    parser.add_argument("--epochs", type=int, default=6)
    for name in ("data", "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    ARGUMENTS = parser.parse_args()
    TUNED = ARGUMENTS.setup == "tuned"
    main()
