"""timm's side of the inference benchmark: ResNet50 from image files to embeddings or labels on disk."""

import argparse
import csv
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

SIZE = 224


class Images(torch.utils.data.Dataset):
    def __init__(self, folder: Path, tuned: bool) -> None:
        self.paths, self.tuned = sorted(folder.rglob("*.jpg")), tuned
        self.prepare = timm.data.create_transform(SIZE, crop_pct=1.0)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        with Image.open(self.paths[index]) as image:
            if self.tuned:
                image.draft("RGB", (SIZE, SIZE))
            return self.prepare(image.convert("RGB"))


def main() -> None:
    tuned, classifies = ARGUMENTS.setup == "tuned", ARGUMENTS.job == "predict"
    model = timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=8 * classifies).eval()
    layout = {"dtype": getattr(torch, ARGUMENTS.precision), "memory_format": torch.channels_last} if tuned else {}
    if tuned:  # which folds the norms, and keeps the kernels in oneDNN's own layout
        example = torch.zeros(2, 3, SIZE, SIZE).to(**layout)
        model = torch.jit.optimize_for_inference(torch.jit.trace(model.to(**layout), example, check_trace=False))
    images = Images(ARGUMENTS.data, tuned)
    with torch.inference_mode():
        loader = torch.utils.data.DataLoader(images, 8 if tuned else 64, num_workers=0 if tuned else 2)
        outputs = torch.cat([model(batch.to(**layout)).float() for batch in loader])
    ARGUMENTS.out.mkdir(parents=True, exist_ok=True)
    if classifies:
        with (ARGUMENTS.out / "predictions.csv").open("w", newline="") as file:
            csv.writer(file).writerows(
                zip(images.paths, *(one.tolist() for one in outputs.softmax(1).max(1)), strict=True)
            )
    else:
        np.savez(ARGUMENTS.out / "embeddings.npz", embeddings=outputs.numpy(), paths=list(map(str, images.paths)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=("embed", "predict"), required=True)
    parser.add_argument("--setup", choices=("documented", "tuned"), required=True)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), required=True, help="of the tuned set-up")
    for name in ("data", "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    ARGUMENTS = parser.parse_args()
    main()
