import numpy as np
import pytest
import torch
from helpers import network
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from earmark import Tagger
from earmark.base.errors import UserError
from earmark.cli import main
from earmark.methods.windows import window_starts
from earmark.models import memo, whisper

SMALL = {"network": "whisper-tiny", "depth": 1, "n_mels": 80}


def test_a_layer_equals_torchs_transformer_layer():
    torch.manual_seed(0)
    ours, tokens = whisper.Layer(128), torch.randn(2, 9, 128)
    theirs = torch.nn.TransformerEncoderLayer(128, 2, 512, 0, "gelu", batch_first=True, norm_first=True)
    q, k, v, theirs.self_attn.out_proj = ours.self_attn.values()
    theirs.self_attn.in_proj_weight.data = torch.cat([q.weight, k.weight, v.weight])
    theirs.self_attn.in_proj_bias.data = torch.cat([q.bias, torch.zeros(128), v.bias])
    theirs.linear1, theirs.linear2 = ours.fc1, ours.fc2
    torch.testing.assert_close(ours(tokens), theirs(tokens))


def test_remembered_windows_equal_computed_ones_and_belong_to_their_weights():
    frozen, plain = (network(window=32, frozen=frozen, **SMALL).eval() for frozen in (True, False))
    inputs = torch.randn(3, 1, 80, 32)
    for _ in range(2):
        torch.testing.assert_close(frozen(inputs)[1], plain(inputs)[1], atol=1e-4, rtol=0)
        plain(inputs)[0].sum().backward()
        torch.optim.SGD(plain.parameters(), 10.0).step()
        frozen.load_state_dict(plain.state_dict())


@given(lengths=st.lists(st.integers(1, 9_000), min_size=1, max_size=9), chunks=st.integers(1, 30))
def test_sparse_windows_lie_on_the_smallest_grid_that_covers_the_clip(lengths, chunks):
    for length, starts in zip(lengths, window_starts(np.array(lengths), 400, chunks, sparse=True), strict=True):
        grid = np.linspace(0, max(length - 400, 0), -(-length // 400))
        assert np.abs(starts[:, None] - grid).min(axis=1).max() <= 0.5 + 1e-9


def test_a_frozen_encoder_hears_each_window_once_and_its_bundle_needs_no_download(project, monkeypatch):
    heard, encode = [], whisper.WhisperNet._encode
    monkeypatch.setattr(memo, "_known", {})
    monkeypatch.setattr(whisper.WhisperNet, "_encode", lambda net, x: heard.append(len(x)) or encode(net, x))
    published = {k: v for k, v in network(**SMALL).backbone.state_dict().items() if not k.startswith("head")}
    monkeypatch.setattr(whisper.WhisperNet, "_load_published", lambda net, _: net.load_state_dict(published, False))
    flags = {"recipe": "pretrained", "run": "whisper", "members": "whisper", "epochs": 3, **SMALL}
    flags["models"] = "{whisper = {teachers = ['whisper_teacher']}}"
    project.run(**flags)
    clips = project.json("manifests/00_preprocess.json")["clips"]
    windows = np.ceil((1 + np.array(clips["seconds"]) * 100) / 51).sum()
    assert len(clips["seconds"]) <= sum(heard) <= windows + 16  # two probes of eight
    trained = load_file(project.unit_folder("whisper") / "last.safetensors")
    assert torch.equal(trained["backbone.layers.0.fc1.weight"], published["layers.0.fc1.weight"])

    monkeypatch.delattr(whisper.WhisperNet, "_load_published")
    tagged = Tagger(project.output / "bundle").tag(project.input / "test", raw=True)
    submission = project.table("submission.csv").set_index("fname")
    np.testing.assert_allclose(tagged.loc[submission.index], submission, atol=1e-5)
    assert not memo._known
    main(["export", "onnx"])  # which keeps nothing unless its example matches torch
    assert (project.folder / "export" / "onnx" / "example.py").exists()


def test_other_features_are_refused():
    with pytest.raises(UserError, match="80 mel bands"):
        network(network="whisper-tiny")
