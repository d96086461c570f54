"""Any of timm's image models, by name."""

from typing import Any

import timm
from torch import Tensor, nn
from torch.nn import functional

from earmark.base.config import CPJKU_NETWORKS, SHUGAEV_NETWORKS, WHISPER_NETWORKS
from earmark.base.errors import UserError, suggest
from earmark.models.backbone import Backbone


class TimmNet(Backbone):
    shares_windows = False

    def __init__(self, name: str, channels: int, classes: int, *, download: bool) -> None:
        super().__init__()
        if not timm.is_model(name):
            known = [*SHUGAEV_NETWORKS, *CPJKU_NETWORKS, *WHISPER_NETWORKS, *timm.list_models()]
            raise UserError(f"There is no network named {name}, here or in timm. {suggest(name.lower(), known)}")
        try:
            self.body = timm.create_model(name, pretrained=download, in_chans=channels, num_classes=0)
        except Exception as error:  # the hub client's errors have no common base
            cure = "Check the connection to huggingface.co, or turn PRETRAINED off" if download else "Check the name"
            raise UserError(f"timm cannot provide {name}: {str(error).strip().splitlines()[0]} {cure}.") from error
        config = getattr(self.body, "pretrained_cfg", {})
        self.fixed_size = tuple(config["input_size"][1:]) if config.get("fixed_input_size") else None
        features: Any = getattr(self.body, "head_hidden_size", None) or self.body.num_features
        self.head = nn.Linear(features, classes)

    def maps(self, inputs: Tensor) -> list[Tensor]:
        if self.fixed_size:
            inputs = functional.interpolate(inputs, self.fixed_size, mode="bilinear")
        return [self.body(inputs)[:, :, None, None]]
