"""Tag audio with the ONNX graphs in this folder. It needs neither earmark nor torch.

    pip install -r requirements.txt
    python example.py clip.wav other.flac > scores.csv

From Python, `Model()(samples, rate)` gives a probability for each of `Model().classes`.
"""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile
import soxr
from earmark_methods.blending import Blend
from earmark_methods.calibration import Calibration
from earmark_methods.windows import plan_stretches

HERE = Path(__file__).parent


class Model:
    def __init__(self):
        settings = json.loads((HERE / "model.json").read_text(encoding="utf-8"))
        self.classes, self.members = settings["classes"], settings["members"]
        self.blend = Blend(**settings["blend"], **np.load(HERE / "blend.npz"))
        self.calibration = Calibration(**settings["calibration"], **np.load(HERE / "calibration.npz"))
        self.thresholds = self.calibration.thresholds
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # graphs take turns on the cores
        files = {file for member in self.members for file in [member["features"], *member["networks"]]}
        self.graphs = {file: onnxruntime.InferenceSession(HERE / file, options) for file in files}

    def __call__(self, samples, rate):
        """Float32 [samples, channels] to [classes] probabilities."""
        scores = [self.member_scores(member, samples, rate)[None] for member in self.members]
        return self.calibration(self.blend(scores))[0]

    def member_scores(self, member, samples, rate):
        """The mean over the member's networks, of each one's mean or best window."""
        (decibels,) = self.graphs[member["features"]].run(None, {"samples": conform(samples, rate, member)})
        decibels = decibels.astype(np.float16).astype(np.float32)  # as the features were stored in training
        frames = decibels.shape[-1]
        (plan,) = plan_stretches(np.array([frames]), **member["windows"])
        positions = (plan.starts[:, None] + np.arange(plan.length)) % frames  # a short clip repeats
        stretches = np.ascontiguousarray(decibels[:, :, positions].transpose(2, 0, 1, 3))
        inputs = {"decibels": stretches, "starts": plan.windows, "window": np.array(plan.window, np.int64)}
        heard = np.array([self.graphs[file].run(["scores"], inputs)[0] for file in member["networks"]])
        pooled = heard.max(axis=1) if member["best_window"] else plan.shares @ heard
        return pooled.mean(axis=0).clip(0, 1).astype(np.float32)


def conform(samples, rate, member):
    """[channels, samples] as the member wants them."""
    samples = samples.mean(axis=1, keepdims=True) if member["channels"] == 1 else samples[:, :2]
    if rate != member["sample_rate"]:
        samples = soxr.resample(samples, rate, member["sample_rate"], quality="HQ")
    return np.ascontiguousarray(np.broadcast_to(samples.T, (member["channels"], len(samples))))


def main(paths):
    model, table, failed = Model(), csv.writer(sys.stdout, lineterminator="\n"), False
    table.writerow(["fname", *map(as_text, model.classes)])
    for path in paths:
        try:
            samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
            if not len(samples) or not np.isfinite(samples).all():
                raise ValueError("it holds no samples, or some that are not numbers")
        except (soundfile.SoundFileError, ValueError) as error:
            print(f"Skipped {path}: {error}", file=sys.stderr)
            failed = True
        else:
            table.writerow([as_text(path), *model(samples, rate).tolist()])
    return int(failed)


def as_text(cell):
    """So that no spreadsheet takes it for a formula."""
    return "'" + cell if cell.startswith(tuple("=+-@\t\r")) else cell


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
