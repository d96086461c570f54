"""Stage 00: read the input, cache its features and make the folds."""

from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from earmark.base.artifacts import file_fingerprint, write_manifest
from earmark.base.config import Data, Features, Machine
from earmark.base.console import count, duration, say
from earmark.base.errors import UserError, some
from earmark.base.recipes import portable_name
from earmark.base.scripts import PREPROCESS
from earmark.base.settings import Settings
from earmark.base.tables import write_sheet
from earmark.base.workers import Workers, named_workers
from earmark.data.clips import CURATED, SPLITS, TEST, Layout
from earmark.data.layouts import read_layout
from earmark.data.packs import Entry
from earmark.data.sources import loose_parts, same_file
from earmark.data.store import Wanted, store_key, update_packs, workers_for
from earmark.methods.folds import NO_FOLD
from earmark.runs.dataset import truth_matrix
from earmark.runs.folder import stage_manifest
from earmark.runs.folding import folds_for

TEXT_COLUMNS = ("fname", "split", "fold", "group", "device", "recording", "usage")


def read_input(settings: Settings) -> Layout:
    config = settings.get(Data)
    layout = read_layout(Path(config.input_dir).expanduser().resolve(), official_split=config.official_split)
    unwanted = {loose_parts(name)[-1] for name in config.drop}
    training = [clip for clip in layout.clips if clip.split != TEST]
    kept = [
        clip
        for clip in training
        if loose_parts(clip.fname)[-1] not in unwanted or not any(same_file(clip.fname, name) for name in config.drop)
    ]
    # Sorted, so that the order of a table's rows changes nothing.
    clips = sorted(kept, key=lambda clip: (clip.split, clip.fname)) + [c for c in layout.clips if c.split == TEST]
    sizes = {split: sum(clip.split == split for clip in clips) for split in SPLITS}
    say(
        f"Found {layout.description}: {count(len(layout.classes), 'class')}; "
        + ", ".join(f"{n:,} {s}" for s, n in sizes.items())
        + " clips."
    )
    if not sizes[CURATED]:
        raise UserError(f"{config.input_dir} has no curated clips. List some in train_curated.csv.")
    if len(kept) < len(training):
        say(f"Left out {count(len(training) - len(kept), 'clip')} named in DROP.")
    return replace(layout, clips=clips)


def cache_features(settings: Settings, layout: Layout) -> pd.DataFrame:
    """Compute what is missing of every feature set, and return the clip table."""
    wanted = [Wanted(clip.split, clip.fname, clip.source, clip.source.signature()) for clip in layout.clips]
    named, entries = named_workers(settings.get(Machine).workers), dict[tuple[str, str], Entry]()
    for name, (key, features) in _feature_sets(settings, named or workers_for(wanted)).items():
        packs, computed = update_packs(settings.output / "features" / key, SPLITS, wanted, features, named)
        for split, pack in packs.items():
            entries |= {
                (split, fname): e for fname, e in pack.entries.items() if e.problem or (split, fname) not in entries
            }
        cached, size = len(entries) - computed, sum(pack.size for pack in packs.values())
        say(f"Features {name}: {computed:,} clips computed, {cached:,} already cached, {size / 1e6:,.0f} MB.")
    found = [entries[clip.split, clip.fname] for clip in layout.clips]
    return pd.DataFrame(
        {name: [getattr(clip, name) for clip in layout.clips] for name in (*TEXT_COLUMNS, "labels")}
        | {name: [getattr(entry, name) for entry in found] for name in ("audio", "seconds", "problem")}
        | {"path": [clip.source.path for clip in layout.clips], "member": [clip.source.member for clip in layout.clips]}
    )


def report_bad_clips(settings: Settings, clips: pd.DataFrame) -> None:
    bad, sheet = clips[clips.problem != ""], settings.output / "bad_clips.csv"
    if bad.empty:
        sheet.unlink(missing_ok=True)
        return
    write_sheet(sheet, ["split", "fname", "problem"], bad[["split", "fname", "problem"]].to_numpy().tolist())
    for clip in bad.head(10).to_dict("records"):
        fate = "Its row will hold the class priors" if clip["split"] == TEST else "It is left out"
        say(f"Cannot use {Path(clip['path']) / clip['member']}: {clip['problem']}. {fate}.")
    say(f"{sheet} lists {count(len(bad), 'bad clip')}. To use them, restore the files and run this stage again.")
    for split, part in clips.groupby("split"):
        failed = part[part.problem != ""]
        if len(failed) == len(part) or len(failed) > max(2, settings.get(Data).max_bad_share * len(part)):
            raise UserError(
                f"{len(failed):,} of {len(part):,} {split} clips cannot be used, such as {failed.fname.iloc[0]}: "
                f"{failed.problem.iloc[0]}. Check that the audio is fully unpacked, or raise MAX_BAD_SHARE."
            )


def make_folds(settings: Settings, layout: Layout, clips: pd.DataFrame) -> pd.DataFrame:
    training = (clips.problem == "") & (clips.split != TEST)
    truth = truth_matrix(clips[training], tuple(layout.classes))
    folds, n_folds = folds_for(clips[training], truth, settings.get(Data), settings.output)
    clips = clips.assign(fold=NO_FOLD)
    clips.loc[training, "fold"] = folds
    examples = truth[(clips[training].split == CURATED).to_numpy()].sum(axis=0)
    if rare := [name for name, n in zip(layout.classes, examples, strict=True) if n < n_folds]:
        say(f"Fewer curated clips than folds, so not validated in every fold: {some(rare, 5)}.")
    return clips


def save(settings: Settings, layout: Layout, clips: pd.DataFrame) -> None:
    curated = clips[(clips.split == CURATED) & (clips.problem == "")]
    rows = zip(curated.fname, curated.labels.map(",".join), curated.fold, strict=True)
    write_sheet(settings.output / "folds.csv", ["fname", "labels", "fold"], rows)
    values, sets = settings.resolved(), _feature_sets(settings)
    own = set(settings.scripts[PREPROCESS].constants) - {"input_dir", "output_dir", "recipe", "feature_sets"}
    manifest = {
        "recipe": portable_name(settings.recipe_name),
        "settings": {name: values[name] for name in sorted(own)},
        "set_by": {"recipe": sorted(own & set(settings.recipe)), "flags": sorted(settings.flags)},
        "feature_rows": values["feature_sets"],
        "input": {"folder": str(Path(values["input_dir"]).expanduser().resolve()), "listing": layout.listing},
        "tables": {str(path): file_fingerprint(path) for path in layout.tables},
        "feature_sets": {name: {"key": key, "settings": asdict(features)} for name, (key, features) in sets.items()},
        "classes": layout.classes,
        "metric": layout.metric,
        "sample_submission": layout.sample_submission,
        "name_column": layout.name_column,
        "n_folds": int(curated.fold.max()) + 1,
        "clips": {name: clips[name].tolist() for name in clips},
    }
    write_manifest(stage_manifest(settings.output, PREPROCESS), manifest)
    sizes = curated.fold[curated.fold != NO_FOLD].value_counts().sort_index()
    say(f"{duration(clips.seconds.sum())} of audio. Clips a fold: {', '.join(map(str, sizes))}.")


def _feature_sets(settings: Settings, workers: Workers | None = None) -> dict[str, tuple[str, Features]]:
    configs = {
        name: settings.get(Features, settings.row("feature_sets", name)) for name in settings.get(Data).feature_sets
    }
    if not configs:
        raise UserError('FEATURE_SETS is empty. Give it a row, such as "default": {}.')
    root = settings.output / "features"
    return {name: (store_key(root, config, workers), config) for name, config in configs.items()}
