"""The Shugaev system written the usual way, as the yardstick: librosa under joblib, and eager float32 torch.

Prints one rate: `preprocess FOLDER` files a second, `train` crops a second, `predict` clips of eight windows a second.
It shares no code with earmark.
"""

import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

RATE, BATCH, WINDOWS = 44_100, 64, 8


def save_features(path: Path, target: Path) -> None:
    import librosa

    sound = librosa.effects.trim(librosa.load(path, sr=RATE)[0], top_db=60)[0]
    sound = librosa.util.pad_center(sound, size=max(len(sound), 4 * RATE))
    mels = librosa.feature.melspectrogram(y=sound, sr=RATE, n_fft=1920, hop_length=690, n_mels=64, fmin=20)
    np.save(target, librosa.power_to_db(mels).astype(np.float16))


def files_a_second(folder: Path) -> float:
    import joblib

    paths = [path for path in folder.rglob("*") if path.suffix in (".wav", ".mp3", ".flac", ".ogg")]
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        joblib.Parallel(-1)(joblib.delayed(save_features)(path, Path(scratch, str(n))) for n, path in enumerate(paths))
        return len(paths) / (time.perf_counter() - began)


def windows_a_second(*, training: bool) -> float:
    import torch
    from torch import nn

    class M3(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layers = nn.ModuleList()
            for before, after in itertools.pairwise([1, 64, 128, 256, 512, 1024]):
                for channels in (before, before + after):
                    self.layers.append(
                        nn.Sequential(nn.Conv2d(channels, after, 3, 1, 1), nn.BatchNorm2d(after), nn.ReLU())
                    )
            hidden = [nn.BatchNorm1d(3840), nn.Linear(3840, 256), nn.PReLU()]
            self.head = nn.Sequential(*hidden, nn.BatchNorm1d(256), nn.Linear(256, 80))

        def forward(self, image: torch.Tensor) -> torch.Tensor:
            pyramid = []
            for block in range(5):
                image = self.layers[2 * block + 1](torch.cat([image, self.layers[2 * block](image)], 1))
                pyramid.append(image := image if block == 4 else nn.functional.avg_pool2d(image, 2))
            return self.head(
                torch.cat([pool(level, (2, 3)) for level in pyramid[1:] for pool in (torch.amax, torch.mean)], 1)
            )

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network = M3().train(training).to(device)
    adam = torch.optim.Adam(network.parameters())
    images, targets = torch.randn(BATCH, 1, 64, 256), torch.rand(BATCH, 80)
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds[1:]) < 10:
        began = time.perf_counter()
        with torch.set_grad_enabled(training):
            logits = network(images.to(device))
        if training:
            nn.BCEWithLogitsLoss()(logits, targets.to(device)).backward()
            adam.step()
            adam.zero_grad()
        logits.detach().sigmoid().cpu()
        seconds.append(time.perf_counter() - began)
    return BATCH / statistics.median(seconds[1:])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["preprocess", folder]:
            print(files_a_second(Path(folder)))
        case ["train"]:
            print(windows_a_second(training=True))
        case ["predict"]:
            print(windows_a_second(training=False) / WINDOWS)
        case _:
            sys.exit(__doc__)
