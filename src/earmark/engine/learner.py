"""One optimisation step, and all the state that steps change."""

import torch
from torch import Tensor

from earmark.engine.checkpoints import Tensors, optimiser_tensors, restore_optimiser, under_prefix, with_prefix
from earmark.engine.feed import Feed, Step
from earmark.engine.runtime import Forward, Runtime
from earmark.methods.augment import Batch, Teach, augment
from earmark.methods.losses import classification_loss, mmd, probabilities
from earmark.methods.optimisers import make_optimisers
from earmark.models.network import Network


class Learner:
    def __init__(
        self, network: Network, forward: Forward, feed: Feed, runtime: Runtime, teach: Teach | None = None
    ) -> None:
        self.network, self.forward, self.feed, self.runtime = network, forward, feed, runtime
        self.config, self.teach = network.config, teach
        self.class_weights = torch.ones(len(network.blueprint.classes), device=runtime.device)
        # For each noisy clip, the sum of label times prediction, and how often it has been seen.
        self.agreement = torch.zeros(2, len(feed.noisy), device=runtime.device)
        self.scaler = torch.amp.GradScaler(runtime.device.type, 64.0, enabled=runtime.dtype == torch.float16)
        self.reset_optimisers()

    def reset_optimisers(self) -> None:
        # Slow steps keep their own moments. Shared ones would carry noisy gradients into full-size steps.
        self.optimisers = {
            slow: make_optimisers(self.network, self.config, self.runtime.dtype) for slow in (False, True)
        }

    def step(self, step: Step, rate: float) -> Tensor:
        """Learn from one batch, and return its loss a clip."""
        batch = self.batch(step)
        with self.runtime.autocast():
            # Hybrid batches are few and twice the size: not worth compiling a second shape for.
            logits, embeddings = (self.network if step.hybrid else self.forward)(batch.inputs)
        targets = batch.targets.lerp(batch.targets.mean(dim=1, keepdim=True), self.config.label_smoothing)
        loss = classification_loss(self.config.loss, logits, targets, batch.weights, self.class_weights)
        if step.hybrid:
            loss = loss + self.config.mmd * len(embeddings) * mmd(*embeddings.chunk(2))
        self.scaler.scale(loss).backward()
        self._apply_gradients(self.optimisers[step.slow], rate * (self.config.noisy_step if step.slow else 1))
        if self.config.adaptive_weights and len(step.noisy):
            predicted = probabilities(self.config.loss, logits.detach()[:, len(step.curated) :]).mean(dim=0)
            products = (predicted * self.feed.noisy_targets[step.noisy]).sum(dim=1)
            self.agreement.index_add_(1, step.noisy, torch.stack([products, torch.ones_like(products)]))
        return loss.detach() / len(batch.inputs)

    def batch(self, step: Step) -> Batch:
        inputs, targets = self.feed.crops(step)
        weights = torch.cat([inputs.new_ones(len(step.curated)), self.adaptive_weights()[step.noisy].nan_to_num(1)])
        # Each device's half mixes within itself, or MixUp would blur the two samples that MMD compares.
        halves = zip(*(part.chunk(2 if step.hybrid else 1) for part in (inputs, targets, weights)), strict=True)
        parts = [augment(Batch(*half), self.config, self.network.normalise, self.teach) for half in halves]
        return Batch(*(torch.cat([getattr(p, name) for p in parts]) for name in ("inputs", "targets", "weights")))

    def adaptive_weights(self) -> Tensor:
        """The running mean of each noisy clip's agreement with its label, which is NaN until it is measured."""
        return self.agreement[0] / self.agreement[1]

    def state(self) -> Tensors:
        tensors = with_prefix("network", self.network.state_dict())
        for name, optimiser in self._named_optimisers().items():
            tensors |= with_prefix(name, optimiser_tensors(optimiser))
        return tensors | {"class_weights": self.class_weights, "agreement": self.agreement}

    def restore(self, tensors: Tensors) -> None:
        self.network.load_state_dict(under_prefix("network", tensors))
        for name, optimiser in self._named_optimisers().items():
            restore_optimiser(optimiser, under_prefix(name, tensors))
        self.class_weights.copy_(tensors["class_weights"])
        self.agreement.copy_(tensors["agreement"])

    def _named_optimisers(self) -> dict[str, torch.optim.Optimizer]:
        return {f"optimiser{slow:d}{n}": o for slow, group in self.optimisers.items() for n, o in enumerate(group)}

    def _apply_gradients(self, optimisers: list[torch.optim.Optimizer], rate: float) -> None:
        for optimiser in optimisers:
            self.scaler.unscale_(optimiser)
        if self.config.clip_gradients:
            torch.nn.utils.clip_grad_value_(self.network.parameters(), self.config.clip_gradients)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate
            self.scaler.step(optimiser)
        self.scaler.update()
        self.network.zero_grad()
