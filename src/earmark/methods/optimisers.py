"""Adam, AdamW and Muon behind one step."""

import torch
from torch import Tensor, nn

from earmark.base.config import Model

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5


class Muon(torch.optim.Optimizer):
    """Orthogonalised Nesterov momentum (Jordan et al.), scaled to the size of an AdamW step.

    torch's Muon takes no convolutions, and timm's always works in bfloat16, which many CPUs only emulate.
    """

    def __init__(self, parameters: list[nn.Parameter], *, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            state = self.state[parameter]
            if not state:
                state["momentum"] = torch.zeros_like(parameter)
            direction = parameter.grad.lerp(state["momentum"].lerp_(parameter.grad, 1 - MOMENTUM), MOMENTUM)
            # Channels last is how convolutions are stored, and the order of the columns does not matter.
            stored = direction.to(self.dtype).movedim(1, -1)
            matrix = orthogonalise(stored.flatten(1))
            parameter.mul_(1 - group["lr"] * group["weight_decay"])
            update = matrix.reshape(stored.shape).movedim(-1, 1)
            parameter.add_(update, alpha=-group["lr"] * 0.2 * max(matrix.shape) ** 0.5)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value close to one."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


def make_optimisers(network: nn.Module, config: Model, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """Optimisers that share out the parameters. Biases never decay, and the loop sets the learning rate."""
    muon = config.optimiser == "muon"
    matrices: list[nn.Parameter] = []
    decayed: list[nn.Parameter] = []
    free: list[nn.Parameter] = []
    for name, parameter in network.named_parameters():
        if not parameter.requires_grad:
            continue
        if muon and parameter.ndim > 1 and min(parameter.shape[:2]) > 1:
            matrices.append(parameter)
        else:
            (free if name.endswith("bias") or muon else decayed).append(parameter)
    groups = [{"params": decayed, "weight_decay": config.weight_decay}, {"params": free, "weight_decay": 0.0}]
    adam = torch.optim.Adam if config.optimiser == "adam" else torch.optim.AdamW
    optimisers: list[torch.optim.Optimizer] = []
    if decayed or free:
        optimisers.append(adam([group for group in groups if group["params"]], fused=True))
    if matrices:
        exact = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32
        optimisers.append(Muon(matrices, weight_decay=config.weight_decay, dtype=exact))
    return optimisers
