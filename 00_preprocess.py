"""Cache the features and make the folds.

Reads  input/: train_curated.csv and its audio, and if present train_noisy, test and sample_submission.csv
Does   trims and pads each clip, computes its log-mel spectrogram, and deals the curated clips into folds
Writes output/features/ and output/folds.csv
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "src"))  # so that a plain checkout runs

from earmark.launch import Settings, launch

INPUT_DIR = "input"  # the competition's files; never written to
OUTPUT_DIR = "output"  # everything that the six scripts write
RECIPE = ""  # overrides for any stage: a name in recipes/, such as quick, or a path. Later stages inherit it

N_FOLDS = 5  # unless the labels have a fold column. A group column keeps its groups whole
FOLD_SEED = 0  # another seed deals other folds
OFFICIAL_SPLIT = False  # TAU data: validate on the official split instead of on folds
MAX_BAD_SHARE = 0.1  # stop if more than this share of a split cannot be read
# Training clips to leave out. In the competition, five of these have wrong labels and one has no signal.
DROP = ["f76181c4.wav", "77b925c2.wav", "6a1f682a.wav", "c7db12aa.wav", "7752cc8a.wav", "1d44b0bd.wav"]
CORRECTIONS = "corrections.csv"  # labels corrected in report.html, applied if this file exists

SAMPLE_RATE = 44_100  # in hertz; other rates are resampled
CHANNELS = 1  # 1 mixes down; 2 keeps stereo, and gives a mono file to both channels
TRIM_DB = 60  # cut the ends that are this far below the peak; 0 keeps them
PAD_SECONDS = 4  # pad shorter clips with silence on both sides
N_FFT = 1920  # samples a frame
HOP_LENGTH = 690  # samples between frames: 4 s is 256 frames
N_MELS = 64  # mel bands
MIN_FREQUENCY = 20  # the lowest band's edge, in hertz
PERCEPTUAL = False  # CP-JKU's features: A-weighted decibels first, the mel filters after

# Every row is cached. A row lists what differs from the constants above, as in "mel128": {"n_mels": 128}.
FEATURE_SETS = {
    "default": {},
}


def main(settings: Settings) -> None:
    from earmark.runs.corrections import corrected  # imported here, so that --help is instant
    from earmark.stages import preprocess

    layout = corrected(settings, preprocess.read_input(settings))
    clips = preprocess.cache_features(settings, layout)
    preprocess.report_bad_clips(settings, clips)
    clips = preprocess.make_folds(settings, layout, clips)
    preprocess.save(settings, layout, clips)


if __name__ == "__main__":
    launch(__file__)
