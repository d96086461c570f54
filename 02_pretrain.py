"""Train stage one of each model, fold by fold.

Reads  the features and folds of 00, and the selections of 01
Does   trains the rows in RUN, after any rows that they build on
Writes output/models/, with a folder for each fold of each set of settings
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "src"))  # so that a plain checkout runs

from earmark.launch import Settings, launch

RUN = ["m3"]  # the rows of MODELS to train
FOLDS = "all"  # or some, as in --folds=0 for a trial

DEVICE = "auto"  # auto takes CUDA, then MPS, then the CPU; or cuda, cuda:1, mps, cpu
PRECISION = "auto"  # auto is half precision where the device has it; or float32, bfloat16, float16
COMPILE = "auto"  # torch.compile: auto where the run is long enough to repay it; or on, off
WINOGRAD = True  # on a CPU, run wide convolutions with a quarter of the multiplications; off rounds less in bfloat16
WORKERS = "auto"  # auto spreads folds over every GPU; or a number of processes, or a Dask scheduler's address
TIME_LIMIT = 0  # in minutes: stop cleanly before they pass, and go on in the next run. 0 for none
FORCE = False  # redo this stage's work, replacing what is stored for these settings

# What to learn from

FEATURES = "default"  # a row of FEATURE_SETS in 00
CURATED = True  # train on the curated clips
SELECTION = ""  # and on the noisy clips of this row of SELECTIONS in 01
INIT_FROM = ""  # start from this row's weights, fold k from fold k
TEACHERS = []  # rows whose predictions soften the noisy labels
DISTIL = 0.0  # the share of every target that is the teachers' opinion of the augmented crop
ALL_DATA = False  # one model on every curated clip, in place of the folds. It has no CV
SEED = 0  # of the initial weights, the batches and the augmentation

# The network

NETWORK = "m3"  # m0 to m4 (Shugaev); rn1, rn2, dn1 (CP-JKU); whisper-tiny, -base or -small; or any timm model
WIDTH = 64  # the first block's channels
PRETRAINED = False  # timm and whisper: start from the published weights
DEPTH = 0  # whisper: how many of its layers to use; 0 for all
FROZEN = False  # whisper: train only the head. Without augmentation, a CPU then encodes each window once
IMAGE_SIZE = []  # rescale each crop to this height and width
BLOCK = "plain"  # rn1 and rn2: plain, preact or shake
FREQUENCY_AWARE = False  # rn1, rn2 and dn1: give convolutions a channel that holds the frequency
RECEPTIVE_FIELD = 87  # rn1, rn2 and dn1: in pixels. The nearest possible one is taken
NORMALISE = "global"  # global or bin, by training statistics; or image, by each crop's own
DROPOUT = 0.0  # before the head
DROPOUT_SAMPLES = 1  # multi-sample dropout: average the loss over this many masks

# Augmentation

CROP_SECONDS = 4.0  # the length of the random crops, and of the windows in 04
MIXUP = 0.4  # alpha of MixUp; 0 for none
FREQUENCY_MASKS = 2  # SpecAugment: masks a crop
FREQUENCY_MASK_SHARE = 0.15  # the most of the mel axis that one of them hides
TIME_MASKS = 2  # SpecAugment: masks a crop
TIME_MASK_SHARE = 0.3  # the most of the time axis that one of them hides
TIME_ROLL = 0  # roll each crop round by up to this many frames
POWER_MIX = 0.0  # the share of crops to which another is added, as if both sounded at once
FREQUENCY_WARP = 0.0  # stretch or squeeze the mel axis by up to this share
TIME_STRETCH = 0.0  # speed crops up or down by up to this share
RANDOM_FILTER_DB = 0.0  # a random level and frequency response, each of up to this many decibels

# Optimisation

EPOCHS = 65  # schedules, averaging and fine-tuning all scale with it
FEWER_EPOCHS_PAST = 0  # clips. Four times this many training clips get half of EPOCHS, and so on; 0 for never
BATCH_SIZE = 64  # crops a step
LOSS = "bce"  # bce, or softmax for cross-entropy
LABEL_SMOOTHING = 0.0  # spread this share of each target evenly over the classes
OPTIMISER = "adam"  # adam, adamw or muon
LEARNING_RATE = 1e-3  # the peak
SCHEDULE = "cosine"  # cosine: warm-up, then cosine. linear: constant, linear decay, constant
WEIGHT_DECAY = 0.01  # an L2 penalty on the summed loss under adam; decoupled under adamw and muon
CLIP_GRADIENTS = 1.0  # clip each gradient value to this size; 0 for none
KEEP = []  # weights to keep beside the last: any of best, swa, snapshots. 04 predicts with the first
AVERAGE_FROM = 0.714  # swa and snapshots cover the epochs after this share of the training

# Noisy labels and mismatched devices (CP-JKU)

NOISY_STEP = 0.0  # give noisy clips their own batches, at this share of the learning rate; 0 mixes them in
ADAPTIVE_WEIGHTS = False  # weight each noisy clip by how well predictions have agreed with its label
CLASS_WEIGHTS = False  # weight each class by its inverse lwlrap on a hold-out of the training clips
MMD = 0.0  # the weight of the loss that aligns recording devices

# A row lists what differs from the constants here and in 03 and 04, or from the row that it is "like".
# These are the six uses of noisy data in Table 1 of Shugaev et al.
MODELS = {
    "m3_curated": {},
    "m3": {"selection": "n5000"},
    "m3_n15000": {"selection": "n15000"},
    "m3_noisy": {"selection": "all", "curated": False},
    "m3_noisy_then_curated": {"init_from": "m3_noisy"},
    "m3_noisy_then_n5000": {"like": "m3", "init_from": "m3_noisy"},
}


def main(settings: Settings) -> None:
    from earmark.base.config import Machine
    from earmark.engine.scheduler import train
    from earmark.runs.dataset import Dataset
    from earmark.stages import pretrain

    rows = pretrain.plan(settings, Dataset.current(settings))
    train([unit for units in rows.values() for unit in units], settings.get(Machine))
    pretrain.summarise(rows)


if __name__ == "__main__":
    launch(__file__)
