import pytest
import torch
from helpers import network
from torch import nn

from earmark.base.config import CPJKU_NETWORKS, SHUGAEV_NETWORKS
from earmark.base.errors import UserError
from earmark.engine.checkpoints import load_network, save_network
from earmark.methods.augment import Batch, augment, crop_frames
from earmark.methods.losses import mmd
from earmark.models.cpjku import shake, stages_for
from earmark.models.layers import FrequencyChannel

VARIANTS = [
    *({"network": name} for name in SHUGAEV_NETWORKS + CPJKU_NETWORKS),
    {"network": "rn1", "block": "shake", "frequency_aware": True},
    {"network": "rn2", "block": "preact", "frequency_aware": True, "dropout": 0.1, "dropout_samples": 2},
    {"network": "dn1", "frequency_aware": True, "normalise": "bin"},
    {"network": "m3", "dropout": 0.1, "dropout_samples": 16, "normalise": "image"},
    {"network": "densenet121", "image_size": (64, 96)},
    {"network": "mobilenetv3_small_050"},
    {"network": "test_vit"},
]


@pytest.mark.parametrize(("name", "millions"), [("m1", 6.38), ("m2", 6.72), ("m3", 26.13)])
def test_parameter_counts(name, millions):
    assert round(sum(p.numel() for p in network(network=name).parameters()) / 1e6, 2) == millions


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("m0", (512, 128)), ("m1", (1024, 128)), ("m2", (1792, 256)), ("m3", (3840, 256)), ("m4", (2048, 256))],
)
def test_head_sizes(name, sizes):
    linear = network(network=name).backbone.head[1]
    assert (linear.in_features, linear.out_features) == sizes


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_every_network_trains_every_parameter_and_is_rebuilt_from_its_file(variant, tmp_path):
    net = network(width=4, classes=5, n_mels=32, window=48, channels=2, **variant)
    inputs = torch.randn(3, 2, 32, 48)
    logits, _ = net(inputs)
    assert logits.shape == (variant.get("dropout_samples", 1), 3, 5)
    logits.sin().sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in net.parameters())

    save_network(tmp_path / "weights", net)
    windows, _ = load_network(tmp_path / "weights").eval().read_windows(inputs, torch.zeros(3, 1).long(), 48)
    torch.testing.assert_close(windows[:, 0], net.eval()(inputs)[0][0], atol=1e-5, rtol=1e-4)


def test_loading_a_pretrained_timm_checkpoint_fetches_nothing(tmp_path, monkeypatch):
    import timm

    save_network(tmp_path / "weights", network(network="test_resnet", pretrained=True))
    asked, create = [], timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **options: asked.append(options) or create(name, **options))
    load_network(tmp_path / "weights")
    assert [options["pretrained"] for options in asked] == [False]


def test_an_unknown_network_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean densenet121"):
        network(network="densnet121")


def measured_receptive_field(net):
    """The height of the input that one output position has a gradient on, with every path held open."""
    net = net.double().eval()
    for parent in list(net.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.MaxPool2d):
                setattr(parent, name, nn.AvgPool2d(2))
            elif isinstance(layer, nn.Conv2d):
                nn.init.constant_(layer.weight, 1 / layer.weight[0].numel())
    inputs = torch.full((1, 1, 512, 16), 100.0, dtype=torch.double, requires_grad=True)
    last = net.backbone.maps(inputs)[-1]
    last[0, :, last.shape[2] // 2].sum().backward()
    return int(inputs.grad.abs().sum(dim=(0, 1, 3)).count_nonzero())


@pytest.mark.parametrize("pixels", [23, 31, 39, 55, 71, 87, 103, 135])
@pytest.mark.parametrize("variant", [v for v in VARIANTS if v["network"] in CPJKU_NETWORKS], ids=str)
def test_receptive_fields_match_the_gradients(variant, pixels):
    net = network(width=2, receptive_field=pixels, **variant)
    assert measured_receptive_field(net) == net.backbone.receptive_field() == pixels


@pytest.mark.parametrize("name", SHUGAEV_NETWORKS)
def test_shugaevs_networks_report_their_receptive_fields(name):
    net = network(network=name, width=2)
    assert measured_receptive_field(net) == net.backbone.receptive_field()


def test_the_resnets_are_those_of_table_1():
    def written(name):
        return " ".join(f"{s.kernels[0]}{s.kernels[1]}{'P' * s.pool}" for s in stages_for(name, 87))

    assert written("rn1") == "31P 33P 33 31P 11"
    assert written("rn2") == "31P 33P 33 31P" + " 11" * 8
    assert stages_for("rn2", 90) == stages_for("rn2", 87)


def test_shake_shake_uses_another_share_going_backwards():
    torch.manual_seed(0)
    first, second = torch.ones(4_000, 1, 1, 1, requires_grad=True), torch.zeros(4_000, 1, 1, 1, requires_grad=True)
    mixed = shake(first, second, training=True)
    mixed.sum().backward()
    forward, backward = mixed.detach().flatten(), first.grad.flatten()
    torch.testing.assert_close(second.grad, 1 - first.grad)
    for shares in (forward, backward):
        torch.testing.assert_close(shares.sort().values, torch.linspace(0, 1, 4_000), atol=0.03, rtol=0)
    assert abs(torch.corrcoef(torch.stack([forward, backward]))[0, 1]) < 0.05
    assert (shake(first, second, training=False) == 0.5).all()


def test_the_frequency_channel():
    assert FrequencyChannel()(torch.zeros(1, 2, 4, 3))[0, 2].tolist() == [[value] * 3 for value in (-1, -0.5, 0, 0.5)]


@pytest.mark.parametrize(("kind", "axes"), [("global", (0, 1, 2, 3)), ("bin", (0, 3)), ("image", (1, 2, 3))])
def test_normalisation_gives_zero_mean_and_unit_deviation(kind, axes):
    net = network(width=2, normalise=kind)
    decibels = torch.randn(8, 1, 64, 256) * torch.rand(8, 1, 64, 1).add(1) * 20 - 30 * torch.rand(8, 1, 64, 1)
    net.fit_normalisation(decibels.mean(dim=(0, 3)), decibels.square().mean(dim=(0, 3)))
    deviation, mean = torch.std_mean(net.normalise(decibels), dim=axes)
    assert mean.abs().max() < 1e-3
    assert (deviation - 1).abs().max() < 1e-3


@pytest.mark.parametrize("variant", [VARIANTS[3], VARIANTS[8]], ids=str)
def test_a_step_makes_no_tensor_on_the_wrong_device(variant):
    """The meta device stands in for a GPU: mixing its tensors with the CPU's is an error too."""
    everything = {"power_mix": 0.5, "frequency_warp": 0.1, "random_filter_db": 6}
    net = network(width=4, classes=5, window=64, **variant, **everything).to("meta")
    inputs, targets, ones = (torch.ones(shape, device="meta") for shape in [(4, 1, 64, 64), (4, 5), (4,)])
    assert crop_frames(ones.long(), 64, roll=3, stretch=0.1).is_meta
    batch = augment(Batch(inputs, targets, ones), net.config, net.normalise)
    maps = net.backbone.maps(batch.inputs)
    assert mmd(*maps[-1].mean(dim=(2, 3)).chunk(2)).is_meta


def test_cpjkus_head_starts_at_the_class_prior():
    logits, _ = network(network="rn1", width=4, classes=50)(torch.randn(8, 1, 64, 64))
    assert logits.mean().sigmoid().item() == pytest.approx(1 / 50, rel=0.01)
