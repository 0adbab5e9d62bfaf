"""pytorch-metric-learning's side of the tissue benchmark. It imports nothing from this project.

It trains ResNet50's last stage and a linear head on DATA/train with semi-hard triplets, and classifies DATA/test.
"""

import argparse
import json
import time
from pathlib import Path

import timm
import torch
from pytorch_metric_learning import losses, miners, samplers
from torch import nn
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


def embed(model: nn.Module, batch: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", torch.bfloat16, enabled=ARGUMENTS.precision == "bfloat16"):
        return nn.functional.normalize(model(batch.contiguous(memory_format=torch.channels_last)).float())


def train(model: timm.models.ResNet, images: ImageFolder) -> None:
    model.requires_grad_(False).eval()
    trained = nn.ModuleList([model.layer4, model.fc]).requires_grad_().train()
    optimizer = torch.optim.Adam(trained.parameters(), 1e-4, fused=True)
    miner, criterion = miners.TripletMarginMiner(MARGIN, "semihard"), losses.TripletMarginLoss(MARGIN)
    sampler = samplers.MPerClassSampler(images.targets, BATCH // len(images.classes), BATCH, len(images))
    for _ in range(ARGUMENTS.epochs):
        for batch, labels in torch.utils.data.DataLoader(images, BATCH, sampler=sampler):
            embeddings = embed(model, batch)
            criterion(embeddings, labels, miner(embeddings, labels)).backward()
            optimizer.step()
            optimizer.zero_grad()


@torch.inference_mode()
def accuracy(model: nn.Module, known: ImageFolder, asked: ImageFolder) -> float:
    """By the nearest class mean, as keras-ssl classifies."""
    model.eval()
    bank, queries = (
        torch.cat([embed(model, batch) for batch, _ in torch.utils.data.DataLoader(images, 16)])
        for images in (known, asked)
    )
    centres = nn.functional.normalize(nn.functional.one_hot(torch.tensor(known.targets)).float().T @ bank)
    return ((queries @ centres.T).argmax(1) == torch.tensor(asked.targets)).float().mean().item()


def main() -> None:
    torch.manual_seed(0)
    model = timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=128)
    model.to(memory_format=torch.channels_last)
    flipped = images_in(ARGUMENTS.data / "train", v2.RandomHorizontalFlip(), v2.RandomVerticalFlip())
    started = time.monotonic()
    train(model, flipped)
    result = {"train_seconds": time.monotonic() - started}
    result["accuracy"] = accuracy(model, images_in(ARGUMENTS.data / "train"), images_in(ARGUMENTS.data / "test"))
    ARGUMENTS.out.mkdir(parents=True, exist_ok=True)
    (ARGUMENTS.out / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), required=True)
    parser.add_argument("--epochs", type=int, default=6)
    for name in ("data", "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    ARGUMENTS = parser.parse_args()
    main()
