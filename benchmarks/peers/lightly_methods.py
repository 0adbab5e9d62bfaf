"""Eight methods from lightly's parts, as its examples join them. Each maps two views and the progress to a loss."""

import copy

from lightly import loss as losses
from lightly import transforms
from lightly.models.modules import heads
from lightly.models.utils import deactivate_requires_grad, update_momentum
from lightly.utils.scheduler import cosine_schedule
from torch import Tensor, nn

_TEMPERATURE, _MOMENTUM = 0.2, 0.95  # of the tuned set-up


class TwoViews(nn.Module):
    """A loss on the projections of two views."""

    def __init__(self, backbone: nn.Module, head: nn.Module, criterion: nn.Module) -> None:
        super().__init__()
        self.student, self.criterion = nn.Sequential(backbone, head), criterion

    def forward(self, first: Tensor, second: Tensor, progress: float) -> Tensor:
        return self.criterion(self.student(first).float(), self.student(second).float())


class Taught(TwoViews):
    def __init__(self, backbone: nn.Module, head: nn.Module, criterion: nn.Module, tuned: bool) -> None:
        super().__init__(backbone, head, criterion)
        self.teacher, self.momenta = copy.deepcopy(self.student), (_MOMENTUM,) * 2 if tuned else (0.996, 1.0)
        deactivate_requires_grad(self.teacher)

    def follow(self, progress: float) -> None:
        update_momentum(self.student, self.teacher, cosine_schedule(int(progress * 1000), 1001, *self.momenta))


class MoCo(Taught):
    def forward(self, first: Tensor, second: Tensor, progress: float) -> Tensor:
        self.follow(progress)
        return self.criterion(self.student(first).float(), self.teacher(second).float())


class DINO(Taught):
    def __init__(self, backbone: nn.Module, features: int, tuned: bool) -> None:
        head = heads.DINOProjectionHead(features, 512, 64, 2048, batch_norm=True)
        head.last_layer.weight = head.last_layer.weight.detach()  # or it cannot be copied; each pass computes it anew
        super().__init__(backbone, head, losses.DINOLoss(2048), tuned)

    def forward(self, first: Tensor, second: Tensor, progress: float) -> Tensor:
        self.follow(progress)
        return self.criterion(*([side(first).float(), side(second).float()] for side in (self.teacher, self.student)))


class BYOL(Taught):
    def __init__(self, backbone: nn.Module, features: int, tuned: bool) -> None:
        head = heads.BYOLProjectionHead(features, 1024, 256)
        super().__init__(backbone, head, losses.NegativeCosineSimilarity(), tuned)
        self.predictor = heads.BYOLPredictionHead(256, 1024, 256)

    def forward(self, first: Tensor, second: Tensor, progress: float) -> Tensor:
        self.follow(progress)
        pairs = ((first, second), (second, first))
        both = (self.criterion(self.predictor(self.student(a)).float(), self.teacher(b).float()) for a, b in pairs)
        return sum(both) / 2


class SimSiam(TwoViews):
    def __init__(self, backbone: nn.Module, features: int) -> None:
        super().__init__(backbone, heads.SimSiamProjectionHead(features, 512, 128), losses.NegativeCosineSimilarity())
        self.predictor = heads.SimSiamPredictionHead(128, 64, 128)

    def forward(self, first: Tensor, second: Tensor, progress: float) -> Tensor:
        both = self.student(first), self.student(second)
        return sum(self.criterion(self.predictor(a).float(), b.detach().float()) for a, b in (both, both[::-1])) / 2


class SwAV(TwoViews):
    def __init__(self, backbone: nn.Module, features: int) -> None:
        super().__init__(backbone, heads.SwaVProjectionHead(features, 512, 128), losses.SwaVLoss())
        self.prototypes = heads.SwaVPrototypes(128, 512)

    def forward(self, first: Tensor, second: Tensor, progress: float) -> Tensor:
        self.prototypes.normalize()
        units = (nn.functional.normalize(self.student(view)) for view in (first, second))
        return self.criterion([self.prototypes(unit).float() for unit in units], [])


def create(method: str, backbone: nn.Module, features: int, tuned: bool) -> nn.Module:
    temperature = _TEMPERATURE if tuned else 0.5
    return {
        "simclr": lambda: TwoViews(
            backbone, heads.SimCLRProjectionHead(features, 512, 128), losses.NTXentLoss(temperature)
        ),
        "byol": lambda: BYOL(backbone, features, tuned),
        "moco_v2": lambda: MoCo(
            backbone, heads.MoCoProjectionHead(features, 512, 128), losses.NTXentLoss(temperature, (4096, 128)), tuned
        ),
        "simsiam": lambda: SimSiam(backbone, features),
        "barlow_twins": lambda: TwoViews(
            backbone, heads.BarlowTwinsProjectionHead(features, 1024, 1024), losses.BarlowTwinsLoss()
        ),
        "swav": lambda: SwAV(backbone, features),
        "dino": lambda: DINO(backbone, features, tuned),
        "vicreg": lambda: TwoViews(backbone, heads.VICRegProjectionHead(features, 1024, 1024, 2), losses.VICRegLoss()),
    }[method]()


def transform_for(method: str, size: int, tuned: bool) -> transforms.multi_view_transform.MultiViewTransform:
    options = {"input_size": size, "gaussian_blur": 0.0} | ({"min_scale": 0.25} if tuned else {})
    if method == "byol":
        views = transforms.BYOLView1Transform(**options), transforms.BYOLView2Transform(**options)
        return transforms.BYOLTransform(*views)
    return transforms.SimCLRTransform(**options, cj_strength=0.5 if tuned else 1.0)
