"""Augmentation, losses, schedules and optimisers."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import defaults, model
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from earmark.base.config import FineTune
from earmark.methods import augment
from earmark.methods.augment import Batch
from earmark.methods.losses import classification_loss, mmd
from earmark.methods.optimisers import Muon, make_optimisers
from earmark.methods.schedules import Plateau, averaging_epochs, rate_share


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_mixup_mixes_inputs_and_weighted_losses_alike():
    weights, logits, ones = torch.rand(16), torch.randn(1, 16, 16), torch.ones(16)
    mixed = augment.mixup(Batch(torch.eye(16)[:, None, None], torch.eye(16), weights), 0.4)
    shares = mixed.inputs[:, 0, 0]
    assert (shares.diagonal() >= 0.5).all()
    torch.testing.assert_close(shares.sum(dim=1), ones)
    expected = (shares * weights * -logits[0].log_softmax(dim=1)).sum()
    torch.testing.assert_close(classification_loss("softmax", logits, mixed.targets, mixed.weights, ones), expected)


@pytest.mark.parametrize("axis", [2, 3])
def test_masks_are_zeroed_bands_of_limited_width(axis):
    hidden = augment.mask(torch.ones(500, 1, 60, 60), axis, 1, 0.3) == 0
    bands = hidden.all(dim=5 - axis)[:, 0]
    assert hidden.sum() == 60 * bands.sum()
    assert set(bands.sum(dim=1).tolist()) == set(range(18))
    assert (bands.int().diff(dim=1).abs().sum(dim=1) <= 2).all()


@given(length=st.integers(1, 90), roll=st.integers(0, 9))
def test_crops_are_rolled_runs_within_the_clip(length, roll):
    crops = augment.crop_frames(torch.full((2_000,), length), 32, roll=roll, stretch=0)
    assert set(crops.flatten().tolist()) == set(range(min(length, 90)))
    if length >= 32:
        assert (crops.sort().values.diff() == 1).all()
        assert {min(at, 32 - at) for at in crops.argmin(dim=1).tolist()} == set(range(roll + 1))


def test_stretched_crops_span_the_range_of_speeds():
    crops = augment.crop_frames(torch.full((2_000,), 500), 101, roll=0, stretch=0.25)
    spans = crops[:, -1] - crops[:, 0]
    assert (int(spans.min()), int(spans.max())) == (80, 124)


def test_power_mix_adds_power_and_joins_labels(monkeypatch):
    monkeypatch.setattr(augment, "POWER_MIX_DB", 0)
    mixed = augment.power_mix(Batch(torch.full((64, 1, 2, 2), -20.0), torch.eye(64), torch.ones(64)), 0.5)
    joined, levels = mixed.targets.sum(dim=1) == 2, mixed.inputs[:, 0, 0, 0]
    assert 16 < joined.sum() < 48
    torch.testing.assert_close(levels[joined], torch.full_like(levels[joined], -20 + 10 * math.log10(2)))
    assert (levels[~joined] - -20).abs().median() < 1e-4


def test_warping_and_filtering_act_on_the_mel_axis_alone():
    ramp = torch.arange(64.0)[:, None].expand(200, 1, 64, 3)
    slopes = augment.warp_frequency(ramp, 0.1)[:, 0, 1:50] / ramp[:, 0, 1:50]
    assert slopes.std(dim=(1, 2)).max() < 1e-4
    assert 1 / 1.1 <= slopes.min() < 0.93 < 1.08 < slopes.max() <= 1.1
    gains = augment.random_filter(ramp, 6) - ramp
    assert gains.std(dim=3).max() == 0
    assert 6 < gains.abs().max() <= 12


def test_losses_are_sums_and_average_over_dropout_samples():
    logits, labels, weights = torch.randn(3, 8, 5), torch.randint(5, (8,)), torch.rand(5)
    targets, ones = functional.one_hot(labels, 5).float(), torch.ones(8)
    bce = sum(functional.binary_cross_entropy(sample.sigmoid(), targets, weights, reduction="sum") for sample in logits)
    softmax = sum(functional.cross_entropy(sample, labels, weights, reduction="sum") for sample in logits)
    torch.testing.assert_close(classification_loss("bce", logits, targets, ones, weights), bce / 3)
    torch.testing.assert_close(classification_loss("softmax", logits, targets, ones, weights), softmax / 3)


@given(m=st.integers(2, 10), shift=st.floats(0, 3))
def test_mmd_equals_equation_2(m, shift):
    rng = np.random.default_rng(m)
    x, y = rng.normal(size=(m, 4)), rng.normal(size=(m, 4)) + shift
    both = [*x, *y]
    distances = sorted(((a - b) ** 2).sum() for i, a in enumerate(both) for b in both[:i])

    def k(a, b):
        return math.exp(-((a - b) ** 2).sum() / distances[(len(distances) - 1) // 2])

    expected = sum(k(x[i], x[j]) + k(y[i], y[j]) - 2 * k(x[i], y[j]) for i in range(m) for j in range(m) if i != j)
    assert float(mmd(torch.tensor(x), torch.tensor(y))) == pytest.approx(expected / m**2, abs=1e-5)


def test_schedules_pass_through_the_reports_values():
    assert [1e-3 * rate_share("cosine", at) for at in (0, 0.1, 0.55, 1)] == pytest.approx([5e-5, 1e-3, 5e-4, 0])
    rates = [1e-4 * rate_share("linear", epoch / 350) for epoch in (0, 50, 150, 250, 350)]
    assert rates == pytest.approx([1e-4, 1e-4, 5.25e-5, 5e-6, 5e-6])


def test_averaging_intervals_scale_with_the_epochs():
    assert averaging_epochs("snapshots", 350, model().average_from) == list(range(255, 351, 5))
    assert np.diff(averaging_epochs("swa", 350, model().average_from)).tolist() == [3] * 33
    assert averaging_epochs("snapshots", 8, model().average_from) == [7, 8]
    assert averaging_epochs("swa", 1, 1.0) == [1]


@given(scores=st.lists(st.integers(0, 20), min_size=1, max_size=15))
def test_the_plateau_follows_torchs(scores):
    config = defaults().get(FineTune)
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1e-4)
    reference = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, "max", patience=3, threshold=0, eps=0)
    plateau = Plateau(1e-4)
    for epoch, score in enumerate(scores):
        assert not plateau.step(score > max(scores[:epoch], default=-1), config, 99)
        reference.step(score)
        assert plateau.rate == pytest.approx(optimiser.param_groups[0]["lr"])


def test_a_round_ends_below_the_minimum_rate_and_the_next_starts_afresh():
    plateau = Plateau(1e-4)
    assert [plateau.step(False, defaults().get(FineTune), 99) for _ in range(16)] == [False] * 15 + [True]
    assert plateau == replace(Plateau(1e-4), round=1)


@pytest.mark.parametrize("shape", [(24, 8, 3, 3), (40, 12)])
def test_muon_follows_timms(shape):
    from timm.optim import Muon as TimmMuon

    ours, theirs = torch.nn.Parameter(torch.zeros(shape)), torch.nn.Parameter(torch.zeros(shape))
    optimisers = [
        Muon([ours], weight_decay=0.1, dtype=torch.float32),
        TimmMuon([theirs], weight_decay=0.1, nesterov=True, ns_coefficients="original"),
    ]
    for _ in range(4):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.clone()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = 0.1
            optimiser.step()
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


@pytest.mark.parametrize(("name", "shrunk"), [("adam", 0.1), ("adamw", 0.1 * 0.01)])
def test_weight_decay_is_coupled_under_adam_and_spares_biases(name, shrunk):
    layer = torch.nn.Linear(2, 2)
    for parameter in layer.parameters():
        torch.nn.init.ones_(parameter)
        parameter.grad = torch.zeros_like(parameter)
    (optimiser,) = make_optimisers(layer, model(optimiser=name), torch.float32)
    for group in optimiser.param_groups:
        group["lr"] = 0.1
    optimiser.step()
    torch.testing.assert_close(layer.weight, torch.full((2, 2), 1 - shrunk))
    assert (layer.bias == 1).all()
