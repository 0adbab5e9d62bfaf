"""Writes peer_numbers.json. Run `python -m tests.write_peer_numbers` where timm and pytorch-metric-learning are."""

import json
import math
from pathlib import Path

import timm
import torch
import torchvision
from pytorch_metric_learning import losses, miners, reducers

from tests.checkpoints import labelled_rows, random_checkpoint, summary_of, wavy_image

pixels = torch.tensor(wavy_image()).permute(2, 0, 1)[None] / 255
pixels = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(pixels)
numbers = {}
with torch.no_grad():
    for name in ("resnet18", "resnet50", "vgg16", "vgg19"):
        model = getattr(torchvision.models, name)().eval()
        model.fc = model.classifier = torch.nn.Identity()
        model.avgpool = torch.nn.AdaptiveAvgPool2d(1)
        model.load_state_dict({key: torch.tensor(value) for key, value in random_checkpoint(name).items()})
        numbers[f"random {name}"] = summary_of(model(pixels)[0].numpy())
    for name in ("resnet18", "resnet50", "vgg16"):
        model = timm.create_model(f"{name}.tv_in1k", pretrained=True).eval()
        numbers[f"imagenet {name}"] = summary_of(model.forward_features(pixels).mean((2, 3))[0].numpy())

rows, labels, centres = map(torch.tensor, labelled_rows())
arcface = losses.ArcFaceLoss(4, 5, margin=math.degrees(0.5), scale=16)
arcface.W.data = centres.T
triplet = losses.TripletMarginLoss(0.2, reducer=reducers.MeanReducer())
for name, loss, mined in (
    ("arcface", arcface, None),
    ("supcon", losses.SupConLoss(0.1), None),
    ("triplet all", triplet, None),
    ("triplet hard", triplet, miners.BatchHardMiner()(rows, labels)),
):
    value = loss(rows.requires_grad_(), labels, mined)
    numbers[name] = [value.item(), *summary_of(torch.autograd.grad(value, rows)[0].numpy().ravel())]

lines = (f'  "{name}": {json.dumps([float(f"{value:.7g}") for value in values])}' for name, values in numbers.items())
Path(__file__).with_name("peer_numbers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
