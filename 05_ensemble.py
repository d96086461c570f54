"""Blend the predictions into a submission.

Reads  the newest predictions of every row, if they are on the current folds and test set
Does   drops weak models, picks the least correlated of the rest, rescales each class and averages
Writes output/submission.csv, oof.csv, metrics.json, bundle/ and report.html, and logs the run in experiments.csv
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "src"))  # so that a plain checkout runs

from earmark.launch import Settings, launch

MEMBERS = []  # the rows to blend, or last_run for those of 02's last run. With none, they are chosen for you
MAX_MEMBERS = 15  # when they are chosen for you
QUALITY_MARGIN = 0.008  # drop models further than this below the best, or than its standard error if that is more
# rank, minmax, none or geometric; auto is rank, unless another of those scores better out of fold. weighted is
# geometric, with a share for each member that is fitted out of fold
RESCALE = "auto"
EXTRA_PREDICTIONS = []  # a teammate's: a folder with oof.csv and test.csv, or those two files in that order
SWEEP = ""  # a setting, such as receptive_field: draw the rows' validation loss against it in sweep.png
REPORT = True  # write report.html


def main(settings: Settings) -> None:
    from earmark.deploy.bundling import write_bundle
    from earmark.report.page import write_report
    from earmark.runs.candidates import load_candidates
    from earmark.runs.dataset import Dataset
    from earmark.stages import ensemble

    dataset = Dataset.current(settings)
    members = ensemble.choose_members(settings, dataset, load_candidates(settings, dataset))
    result = ensemble.blend_members(settings, dataset, members)
    metrics = ensemble.report_scores(dataset, result)
    submission = ensemble.write_submission(dataset, result)
    ensemble.log_run(settings, dataset, result, metrics, submission)
    write_bundle(settings, dataset, result)
    write_report(settings, dataset, result, metrics)


if __name__ == "__main__":
    launch(__file__)
