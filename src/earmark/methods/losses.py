"""Losses, and the probabilities that go with each."""

import torch
from torch import Tensor
from torch.nn import functional


def classification_loss(kind: str, logits: Tensor, targets: Tensor, weights: Tensor, class_weights: Tensor) -> Tensor:
    """Summed over classes and clips, as the report's weight decay expects, and averaged over dropout samples.

    `logits` is [samples, clips, classes], `targets` [clips, classes] and `weights` [clips].
    """
    if kind == "softmax":
        terms = -logits.log_softmax(dim=-1) * targets / targets.sum(dim=-1, keepdim=True).clamp(min=1e-6)
    else:
        terms = functional.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")
    return (terms * class_weights * weights[:, None]).sum() / len(logits)


def probabilities(kind: str, logits: Tensor) -> Tensor:
    return logits.float().softmax(dim=-1) if kind == "softmax" else logits.float().sigmoid()


def mmd(first: Tensor, second: Tensor) -> Tensor:
    """CP-JKU's equation 2 for two [m, features] samples. The Gaussian's width is their median squared distance."""
    m = len(first)
    both = torch.cat([first, second]).float()
    distances = (both[:, None] - both[None]).square().sum(dim=-1)
    pairs = torch.triu_indices(2 * m, 2 * m, offset=1, device=both.device)
    kernel = torch.exp(-distances / distances.detach()[pairs[0], pairs[1]].median().clamp(min=1e-12))
    terms = kernel[:m, :m] + kernel[m:, m:] - 2 * kernel[:m, m:]
    return (terms.sum() - terms.diagonal().sum()) / m**2
