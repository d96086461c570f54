"""The methods that live in the training loop."""

import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, write_tau
from safetensors.torch import load_file

from earmark.base.errors import UserError
from earmark.base.scripts import load_scripts
from earmark.base.settings import Settings
from earmark.engine import checkpoints
from earmark.engine.feed import Step
from earmark.engine.runtime import Runtime
from earmark.engine.training import Training
from earmark.runs.dataset import Dataset
from earmark.runs.planner import Planner, resolve_models

RUNTIME = Runtime(torch.device("cpu"), torch.float32)


def training(project, **flags):
    """Fold 0 of a row that takes every noisy clip."""
    settings, dataset = Settings(load_scripts(), TINY | flags), Dataset(project.output)
    planner = Planner(dataset, resolve_models(settings, ["m3"]), lambda *_: np.ones(len(dataset.clips["noisy"]), bool))
    unit = planner.unit("m3", 0)
    return Training(unit, unit.noisy.truth, RUNTIME)


def flat(network):
    return torch.nn.utils.parameters_to_vector(p.detach().contiguous() for p in network.parameters())


def test_a_noisy_step_is_a_fifth_of_a_curated_one_and_leaves_no_momentum(project):
    project.run("0")
    rows, moves = torch.arange(8), {}
    for slow in (False, True):
        run = training(project, noisy_step=0.2)
        before = flat(run.network)
        run.learner.step(Step(rows[:0], rows, slow=slow), 1e-3)
        moves[slow] = flat(run.network) - before
    torch.testing.assert_close(moves[True], 0.2 * moves[False], atol=2e-7, rtol=0)
    assert moves[True].abs().median() == pytest.approx(2e-4, rel=0.01)
    assert not run.learner.optimisers[False][0].state

    steps = run.feed.steps(np.zeros(len(run.unit.curated), bool))
    assert all(len(step.curated if step.slow else step.noisy) == 0 for step in steps)
    assert sorted(torch.cat([step.noisy for step in steps]).tolist()) == list(range(32))


def test_adaptive_weights_are_the_running_mean_of_the_inner_product_and_weight_the_loss(project):
    project.run("0")
    run = training(project, adaptive_weights=True, mixup=0)
    rows, seen = torch.arange(8), []
    run.network.register_forward_hook(lambda _module, _inputs, outputs: seen.append(outputs[0][0].detach()))
    losses = [run.learner.step(Step(rows[:0], rows), 1e-2) for _ in range(3)]
    labels = torch.from_numpy(run.unit.noisy.truth[:8]).float()
    products = (torch.stack(seen).sigmoid() * labels).sum(dim=2)
    torch.testing.assert_close(run.learner.adaptive_weights()[:8], products.mean(dim=0))
    last = torch.nn.functional.binary_cross_entropy_with_logits(seen[2], labels, reduction="none").sum(dim=1)
    torch.testing.assert_close(losses[2], (last * products[:2].mean(dim=0)).mean())


def test_swa_is_the_mean_of_the_weights_with_fresh_batch_statistics(project):
    project.run("0")
    run = training(project, keep="swa,snapshots", epochs=6, average_from=0.5, learning_rate=0.03, schedule="linear")
    seen = []
    first = run.network.backbone.blocks[1].first
    first.conv.register_forward_hook(
        lambda _m, _i, out: seen.append(out.detach()) if run.unit.folder.joinpath("last.safetensors").exists() else None
    )
    run.run(lambda _: None, lambda _: None)
    snapshots = [load_file(run.unit.folder / f"epoch{epoch}.safetensors") for epoch in (4, 5, 6)]
    averaged = load_file(run.unit.folder / "swa.safetensors")
    for name, _ in run.network.named_parameters():
        torch.testing.assert_close(averaged[name], torch.stack([weights[name] for weights in snapshots]).mean(dim=0))
    assert not torch.equal(snapshots[0]["backbone.head.1.weight"], snapshots[2]["backbone.head.1.weight"])
    torch.testing.assert_close(
        averaged["backbone.blocks.1.first.norm.running_mean"], torch.cat(seen).mean(dim=(0, 2, 3))
    )


def test_snapshot_predictions_are_the_mean_over_snapshots(project):
    flags = {"run": "m3_curated", "keep": "snapshots", "average_from": 0, "folds": 0, "rounds": 0}
    project.run("0234", **flags)
    together, folder, alone = project.table("predictions/m3_curated/test.csv"), project.unit_folder("m3_curated"), []
    for epoch in (1, 2):
        shutil.copyfile(folder / f"epoch{epoch}.safetensors", folder / "last.safetensors")
        project.run("4", weights="last", force=True)
        alone.append(project.table("predictions/m3_curated/test.csv").iloc[:, 1:])
    assert not np.allclose(*alone)
    np.testing.assert_allclose(together.iloc[:, 1:], np.mean(alone, axis=0), atol=1e-6)


def test_each_round_of_fine_tuning_starts_from_the_best_checkpoint(project, monkeypatch):
    project.run("02", run="m3_curated", folds=0)
    scores, starts, ends = iter([0.5, 0.7, 0.6, 0.1, 0.2, 0.3, 0.4]), [], []
    train_epoch = Training._train_epoch

    def recorded(self, advance):
        assert (self.config.mixup, self.config.time_masks, len(self.unit.noisy)) == (0.4, 0, 0)
        starts.append(flat(self.network))
        figures = train_epoch(self, advance)
        ends.append(flat(self.network))
        return figures

    monkeypatch.setattr(Training, "_train_epoch", recorded)
    monkeypatch.setattr(Training, "_validate", lambda _: {"score": next(scores)})
    assert "0.5000 before, 0.7000" in project.run("3", rounds=3, round_length=1)
    (best,) = project.unit_folder("m3_curated").glob("finetuned-*/best.safetensors")
    assert len(starts) == 6
    for weights in (starts[2], starts[4], flat(checkpoints.load_network(best))):
        assert torch.equal(weights, ends[0])


def test_class_weights_come_from_clips_that_are_not_being_trained_on(project):
    project.run("0")
    run = training(project, class_weights=True, epochs=4, batch_size=2)
    held_out = run._held_out(0)
    assert 0 < held_out.sum() < len(held_out) / 4
    assert not held_out[torch.cat([step.curated for step in run.feed.steps(held_out)])].any()
    assert not run._held_out(2).any()
    run.run(lambda _: None, lambda _: None)
    assert run.learner.class_weights.std() > 0
    assert run.learner.class_weights.mean() == pytest.approx(1)


def test_hybrid_steps_follow_the_epoch_and_pair_two_devices_parallel_clips(project):
    write_tau(project.folder / "mobile", devices="abc")
    project.run("0", input_dir="mobile")
    run = training(project, mmd=1, batch_size=4)
    clips = run.unit.curated
    steps = run.feed.steps(np.zeros(len(clips), bool))
    assert [step.hybrid for step in steps] == [False] * 6 + [True] * 3
    for step in steps[6:]:
        first, second = (set(clips.devices[half.numpy()]) for half in step.curated.chunk(2))
        assert (len(step.curated), len(first), len(second), len(first | second)) == (8, 1, 1, 2)
        assert clips.parallel[step.curated].all()
    assert not clips.parallel.all()


@pytest.mark.parametrize(
    "flags",
    [
        {"optimiser": "muon", "dropout": 0.1, "winograd": True, "width": 8},
        {
            "network": "rn1",
            "block": "shake",
            "noisy_step": 0.2,
            "adaptive_weights": True,
            "class_weights": True,
            "keep": "swa,best",
            "average_from": 0,
        },
    ],
    ids=["shugaev", "cpjku"],
)
def test_a_run_interrupted_after_every_epoch_gives_the_same_bytes(project, monkeypatch, flags):
    flags |= {"epochs": 3, "round_length": 0.7, "rounds": 2, "folds": 0}
    project.run(output_dir="undisturbed", **flags)
    save = Training._save_progress

    def save_and_die(self):
        save(self)
        raise KeyboardInterrupt

    monkeypatch.setattr(Training, "_save_progress", save_and_die)
    for _ in range(2 + 2 + 3):
        with pytest.raises(KeyboardInterrupt):
            project.run(**flags)
    assert "resumes after epoch 3" in project.run(**flags)
    assert (project.output / "submission.csv").read_bytes() == (
        project.folder / "undisturbed/submission.csv"
    ).read_bytes()


def test_a_last_batch_of_one_never_happens(project):
    project.run("0")
    for size in range(2, 60):
        run = training(project, batch_size=size)
        sizes = {len(s.curated) + len(s.noisy) for s in run.feed.steps(np.zeros(len(run.unit.curated), bool))}
        assert sizes == {min(size, len(run.unit.curated) + 32)}


def test_divergence_is_a_plain_error(project):
    with pytest.raises(UserError, match=r"diverged in epoch .* Lower --learning-rate"):
        project.run("02", run="m3_curated", learning_rate=1e9, optimiser="adamw", weight_decay=1e9)


def test_float16_training_steps_without_overflow(project):
    project.run("0234", run="m3_curated", precision="float16", folds=0, epochs=1, rounds=0)
    assert np.isfinite(project.table("predictions/m3_curated/test.csv").iloc[:, 1:]).all(axis=None)


def test_a_run_of_days_is_announced_before_it_starts(project, monkeypatch):
    project.run("0")
    monkeypatch.setattr(Training, "__init__", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        project.run("2", run="m3_curated", width=64, epochs=10**8)
    assert "days on this machine" in (printed := project.capsys.readouterr().out)
    assert "--recipe=quick" in printed
