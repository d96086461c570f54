"""The one training loop. Every method of both reports, and fine-tuning, is a setting of it."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import torch

from earmark.base.arrays import Array, save_arrays
from earmark.base.artifacts import fingerprint, write_manifest
from earmark.base.config import Reading
from earmark.base.errors import UserError
from earmark.data.batches import Spectrograms
from earmark.data.examples import Examples
from earmark.engine import checkpoints
from earmark.engine.distillation import Distiller
from earmark.engine.feed import Feed
from earmark.engine.inference import Predictor
from earmark.engine.learner import Learner
from earmark.engine.runtime import Runtime, can_compile, compiled
from earmark.engine.units import Unit
from earmark.methods import metrics
from earmark.methods.folds import assign_folds
from earmark.methods.schedules import Plateau, averaging_epochs, rate_share
from earmark.models.network import Network
from earmark.models.winograd import use_winograd

# Class weights are measured on one part in HOLD_OUT_PARTS of the training clips, which rejoins them halfway.
HOLD_OUT_PARTS, HOLD_OUT_UNTIL = 6, 0.5
Epoch = dict[str, float]


@dataclass
class Progress:
    """What a resumed run needs besides tensors. The first four are fixed when a unit first starts."""

    precision: str
    winograd: bool
    compile: bool
    threads: int
    history: list[Epoch] = field(default_factory=list)
    best_score: float = -1.0
    start_score: float | None = None
    plateau: Plateau | None = None


class Training:
    def __init__(self, unit: Unit, noisy_targets: Array, runtime: Runtime) -> None:
        self.unit, self.config = unit, unit.blueprint.model
        self.resume_path = unit.folder / "resume.safetensors"
        self.progress = Progress(runtime.precision, runtime.winograd, runtime.compile, torch.get_num_threads())
        saved: checkpoints.Tensors = {}
        if self.resume_path.exists():
            saved, facts = checkpoints.load_tensors(self.resume_path)
            self.progress = msgspec.convert(facts, Progress)
        self.runtime = replace(
            runtime,
            dtype=getattr(torch, self.progress.precision),
            winograd=self.progress.winograd and runtime.device.type == "cpu",
        )
        torch.set_num_threads(self.progress.threads)

        self._seed("start")
        self.feed = Feed(unit, noisy_targets, runtime.device)
        self.network = self._new_network(resuming=bool(saved))
        compiling = self.progress.compile and not self.config.frozen and can_compile(runtime.device)
        forward = compiled(self.network, unit.blueprint.architecture) if compiling else self.network
        teach = Distiller(unit, self.runtime) if self.config.distil else None
        self.learner = Learner(self.network, forward, self.feed, self.runtime, teach)
        self.kept = {kind: checkpoints.under_prefix(kind, saved) for kind in ("best", "swa")}
        if saved:
            self.learner.restore(saved)
        elif unit.tuning:
            self.progress.plateau = Plateau(unit.tuning.finetune_learning_rate)
            self.progress.start_score = self._validate()["score"]
            self._keep_if_best(self.progress.start_score)

    def run(self, advance: Callable[[float], object], report: Callable[[Epoch], None]) -> None:
        """Train to the end. `advance` is told each step's share of an epoch, and `report` each epoch's figures."""
        history = self.progress.history
        while not self._finished():
            started = time.perf_counter()
            figures = {"epoch": len(history) + 1, **self._train_epoch(advance), **self._validate()}
            self._after_epoch(len(history) + 1, figures.get("score"))
            history.append(figures | {"seconds": time.perf_counter() - started})
            if not self._finished():
                self._save_progress()
            report(history[-1])
        self._save_result()

    def _seed(self, moment: object) -> None:
        """Every epoch has its own seed, so resuming needs no generator state."""
        torch.manual_seed(int(fingerprint(self.config.seed, self.unit.fold, bool(self.unit.tuning), moment), 16))

    def _new_network(self, *, resuming: bool) -> Network:
        start = self.unit.start
        network = Network(self.unit.blueprint, download=not (resuming or start))
        if start:
            kind = "swa" if self.unit.tuning and "swa" in start.blueprint.model.keep else "last"
            weights, _ = checkpoints.load_tensors(start.weight_files(kind)[0])
            checkpoints.load_weights(network, weights, f"{start.name}, which {self.unit.name} starts from,")
        else:
            network.fit_normalisation(*self.feed.moments())
        if self.runtime.winograd:
            use_winograd(network, self.runtime.dtype)
        return network.to(self.runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _finished(self) -> bool:
        if self.unit.tuning and self.progress.plateau:
            return self.progress.plateau.round == self.unit.tuning.rounds
        return len(self.progress.history) == self.unit.epochs

    def _train_epoch(self, advance: Callable[[float], object]) -> Epoch:
        epoch, plateau = len(self.progress.history), self.progress.plateau
        self._seed(epoch)
        held_out = self._held_out(epoch)
        steps = self.feed.steps(held_out)
        total = torch.zeros((), device=self.runtime.device)
        self.network.train()
        for number, step in enumerate(steps):
            done = (epoch + number / len(steps)) / self.unit.epochs
            rate = plateau.rate if plateau else self.config.learning_rate * rate_share(self.config.schedule, done)
            total += self.learner.step(step, rate)
            advance(1 / len(steps))
        if not math.isfinite(loss := total.item() / len(steps)):
            raise self._diverged()
        if held_out.any():
            examples = self.unit.curated[held_out]
            weights = metrics.inverse_lwlrap_weights(examples.truth, self._predict(examples))
            self.learner.class_weights.copy_(torch.from_numpy(weights).float())
        return {"loss": loss, "rate": rate}

    def _held_out(self, epoch: int) -> Array:
        truth = self.unit.curated.truth
        if not self.config.class_weights or len(truth) < HOLD_OUT_PARTS or epoch >= self.unit.epochs * HOLD_OUT_UNTIL:
            return np.zeros(len(truth), bool)
        return np.asarray(assign_folds(truth, np.arange(len(truth)), HOLD_OUT_PARTS, seed=self.config.seed) == 0)

    def _predict(self, examples: Examples) -> Array:
        """From each clip's central window alone, which costs a fraction of the epoch."""
        clips = Spectrograms.open(examples, self.runtime.device)
        scores = Predictor(self.network, self.runtime)(clips, Reading(chunks=1, exact_windows=True)).scores
        if not np.isfinite(scores).all():
            raise self._diverged()
        return scores

    def _diverged(self) -> UserError:
        self.resume_path.unlink(missing_ok=True)  # it would hold the next try to the same precision and path
        return UserError(
            f"{self.unit.title} diverged in epoch {len(self.progress.history) + 1}: its values became NaN or infinite. "
            "Lower --learning-rate, or set --precision=float32. Finished work is kept."
        )

    def _validate(self) -> Epoch:
        examples = self.unit.validation
        if not len(examples):
            return {}
        scores = self._predict(examples)
        loss = (metrics.cross_entropy if self.config.loss == "softmax" else metrics.log_loss)(examples.truth, scores)
        return {"score": metrics.score(self.unit.metric, examples.truth, scores), "validation_loss": float(loss.mean())}

    def _after_epoch(self, epoch: int, score: float | None) -> None:
        # The only ways in which validation labels act: the reports' best checkpoint and plateau schedule.
        improved = score is not None and "best" in self.config.keep and self._keep_if_best(score)
        plateau, tuning = self.progress.plateau, self.unit.tuning
        if plateau and tuning and plateau.step(improved, tuning, self.unit.round_epochs):
            self.network.load_state_dict(self.kept["best"])
            self.learner.reset_optimisers()

        if "swa" in self.config.keep and epoch in (epochs := self._averaging_epochs("swa")):
            for name, parameter in self.network.named_parameters():
                mean = self.kept["swa"].get(name, parameter).detach().to(parameter.device)
                self.kept["swa"][name] = mean.lerp(parameter.detach(), 1 / (epochs.index(epoch) + 1))
        if "snapshots" in self.config.keep and epoch in (epochs := self._averaging_epochs("snapshots")):
            checkpoints.save_network(self.unit.weight_files("snapshots")[epochs.index(epoch)], self.network)

    def _averaging_epochs(self, kind: str) -> list[int]:
        return averaging_epochs(kind, self.unit.epochs, self.config.average_from)

    def _keep_if_best(self, score: float) -> bool:
        if improved := score > self.progress.best_score:
            self.progress.best_score = score
            self.kept["best"] = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
        return improved

    def _save_progress(self) -> None:
        tensors = self.learner.state()
        for kind, weights in self.kept.items():
            tensors |= checkpoints.with_prefix(kind, weights)
        checkpoints.save_tensors(self.resume_path, tensors, asdict(self.progress))

    def _save_result(self) -> None:
        unit = self.unit
        for kind in ["best"] if unit.tuning else ["last", *sorted({"best", "swa"} & set(self.config.keep))]:
            self.network.load_state_dict(self.kept.get(kind, {}), strict=False)
            if kind == "swa":
                self._recompute_batch_statistics()
            checkpoints.save_network(unit.weight_files(kind)[0], self.network)
        if self.config.adaptive_weights:
            weights = self.learner.adaptive_weights().cpu().numpy()
            save_arrays(unit.folder / "adaptive.safetensors", {"audio": unit.noisy.audio, "weights": weights})
        facts: dict[str, Any] = {
            "name": unit.name,
            "fold": unit.fold,
            "blueprint": asdict(unit.blueprint),
            "tuning": unit.tuning and asdict(unit.tuning),
            "inputs": {"curated": unit.curated.fingerprint(), "noisy": unit.noisy.fingerprint()},
            "parents": [parent.folder.name for parent in unit.parents],
            "parameters": sum(parameter.numel() for parameter in self.network.parameters()),
            "receptive_field": self.network.backbone.receptive_field(),
        }
        write_manifest(unit.manifest_path, facts | asdict(self.progress))
        self.resume_path.unlink(missing_ok=True)

    def _recompute_batch_statistics(self) -> None:
        """Averaged weights need batch statistics of their own: one pass over the batches that training sees."""
        self._seed("statistics")
        steps = [step for step in self.feed.steps(np.zeros(len(self.unit.curated), bool)) if not step.slow]
        with self.runtime.autocast():
            torch.optim.swa_utils.update_bn((self.learner.batch(step).inputs for step in steps), self.network)
