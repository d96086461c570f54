"""Each shortcut against the plain computation."""

import copy
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import network
from hypothesis import given
from hypothesis import strategies as st

from earmark.base.config import Reading
from earmark.base.scripts import HOME, PRETRAIN
from earmark.data.batches import Spectrograms
from earmark.engine.inference import Predictor
from earmark.engine.runtime import Runtime, compiled
from earmark.methods.windows import plan_stretches
from earmark.models.winograd import WinogradConv, use_winograd

CPU = torch.device("cpu")
WINDOW = 64


def error(found, expected):
    return float(((found.float() - expected).norm() / expected.norm()).detach())


def packed(clips):
    lengths = torch.tensor([len(clip) for clip in clips])
    return Spectrograms(torch.cat(clips), lengths.cumsum(0) - lengths, lengths, CPU)


def clips_and_network(**variant):
    net = network(classes=6, n_mels=32, window=WINDOW, **variant)
    clips = [(torch.randn(length, 1, 32) + torch.randn(32)).half() for length in (64, 64, 67, 100, 333, 900)]
    torch.optim.swa_utils.update_bn([torch.randn(16, 1, 32, WINDOW) + torch.randn(16, 1, 32, 1)], net)
    return clips, net.eval()


@torch.no_grad()
def plain_windows(net, clip):
    starts = np.linspace(0, len(clip) - WINDOW, 8).round().astype(int)
    windows = torch.stack([clip[start : start + WINDOW].permute(1, 2, 0).float() for start in starts])
    return net(net.normalise(windows))[0][0].sigmoid().numpy()


def plain_prediction(net, clip):
    return plain_windows(net, clip).mean(axis=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
@given(height=st.integers(1, 13), width=st.integers(1, 19), clips=st.integers(1, 3), bias=st.booleans())
def test_winograd_equals_the_convolution_and_its_gradients(dtype, tolerance, height, width, clips, bias):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(9, 12, 3, padding=1, bias=bias)
    fast = WinogradConv(plain, dtype)
    inputs, gradient = torch.randn(clips, 9, height, width, requires_grad=True), torch.randn(clips, 12, height, width)
    expected, found = (
        [out, *torch.autograd.grad(out, [inputs, *plain.parameters()], gradient)]
        for out in (plain(inputs), fast(inputs))
    )
    fast.freeze()
    for ours, reference in zip([*found, fast(inputs)], [*expected, expected[0]], strict=True):
        assert error(ours, reference) < tolerance


@pytest.mark.parametrize(
    "variant",
    [
        {"width": 8},
        {"width": 4, "normalise": "image"},
        {"network": "rn1", "width": 64, "block": "shake"},
        {"network": "resnet10t"},
    ],
    ids=str,
)
def test_exact_windows_equal_the_plain_network(variant):
    clips, net = clips_and_network(**variant)
    scores = Predictor(net, Runtime(CPU, torch.float32, winograd=True))(
        packed(clips), Reading(chunks=8, exact_windows=True)
    ).scores
    np.testing.assert_allclose(scores, [plain_prediction(net, clip) for clip in clips], atol=1e-4)


@pytest.mark.parametrize("warps", [(), (0.8, 1.25)])
def test_the_best_window_is_the_highest_of_the_means_over_warps(warps):
    clips, net = clips_and_network(width=4)
    bands = np.arange(32)

    def warped(clip, factor):
        return torch.tensor(np.apply_along_axis(lambda row: np.interp(bands * factor, bands, row), 2, clip.numpy()))

    expected = [np.mean([plain_windows(net, warped(c, f)) for f in (1, *warps)], axis=0).max(axis=0) for c in clips]
    reading = Reading(chunks=8, exact_windows=True, best_window=True, warps=warps)
    scores = Predictor(net, Runtime(CPU, torch.float32))(packed(clips), reading).scores
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_shared_windows_pool_their_own_columns_of_the_whole_clips_map():
    net = network(network="rn1", width=4, receptive_field=23, classes=6, n_mels=32, window=WINDOW).eval()
    inputs, starts = torch.randn(1, 1, 32, 320), [0, 96, 256]
    logits, _ = net.read_windows(inputs, torch.tensor([starts]), WINDOW)
    whole = net.backbone.maps(inputs)[-1]
    expected = [net.backbone.head(whole[..., start // 16 : (start + WINDOW) // 16])[0] for start in starts]
    torch.testing.assert_close(logits[0], torch.stack(expected))


def test_shared_windows_stay_close_and_ignore_the_rest_of_the_batch():
    clips, net = clips_and_network(width=8, network="m1")
    predict = Predictor(net, Runtime(CPU, torch.float32, winograd=True))
    together = predict(packed(clips), Reading(chunks=8)).scores
    alone = [predict(packed([clip]), Reading(chunks=8)).scores[0] for clip in clips]
    np.testing.assert_allclose(together, alone, atol=1e-5)
    exact = np.array([plain_prediction(net, clip) for clip in clips])
    np.testing.assert_allclose(together[[0, 1, 5]], exact[[0, 1, 5]], atol=1e-4)  # one window, or no overlap
    assert np.corrcoef(together.ravel(), exact.ravel())[0, 1] > 0.8


@given(lengths=st.lists(st.integers(1, 3_000), min_size=1, max_size=9), chunks=st.integers(1, 9), share=st.booleans())
def test_every_clip_is_planned_once_and_no_window_runs_twice(lengths, chunks, share):
    shares, frames = np.zeros(len(lengths)), np.zeros(len(lengths))
    for plan in plan_stretches(np.array(lengths), 256, chunks, share=share):
        np.add.at(shares, plan.clips, plan.shares)
        np.add.at(frames, plan.clips, plan.length)
        assert (plan.windows + plan.window <= plan.length).all()
    np.testing.assert_allclose(shares, 1)
    assert (frames <= 256 * np.minimum(chunks, np.clip(np.array(lengths) - 255, 1, None))).all()


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_compiled_gradients_equal_eager_ones_and_a_second_fold_compiles_nothing():
    def gradients(net, forward, dtype):
        with Runtime(CPU, dtype).autocast():
            forward(inputs)[0].mul(weights).sum().backward()
        return torch.cat([parameter.grad.flatten() for parameter in net.parameters()])

    plain = network(network="m1", width=24, classes=6).to(memory_format=torch.channels_last)
    inputs, weights = torch.randn(16, 1, 32, 32), torch.randn(16, 6)
    eager, first, second = (copy.deepcopy(plain) for _ in range(3))
    for net in (first, second):
        use_winograd(net, torch.float32)  # its lower threshold takes in these narrow layers
        for layer in net.modules():
            if isinstance(layer, WinogradConv):
                layer.dtype = torch.bfloat16
    expected = gradients(plain, plain, torch.float32)
    found = gradients(first, compiled(first, "test"), torch.bfloat16)
    assert error(found, expected) < 2 * error(gradients(eager, eager, torch.bfloat16), expected)
    assert torch.cosine_similarity(found, expected, dim=0) > 0.85
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(gradients(second, compiled(second, "test"), torch.bfloat16), found)


def test_training_goes_on_without_a_compiler(project, monkeypatch):
    project.run("0")
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(project.folder / "cache"))
    flags = ["--run=m3_curated", "--compile=on", "--width=2", "--epochs=1", "--folds=0", "--device=cpu"]
    result = subprocess.run([sys.executable, HOME / PRETRAIN, *flags], capture_output=True, text=True, check=True)
    assert "torch.compile does not work here" in result.stdout
    assert project.weights("m3_curated")
