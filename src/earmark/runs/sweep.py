"""Draw validation loss against one setting, as in Figure 1 of the CP-JKU report."""

from pathlib import Path

import numpy as np

from earmark.base.artifacts import atomic
from earmark.base.errors import UserError, suggest
from earmark.base.settings import as_text
from earmark.runs.predictions import Member

LAST_SHARE = 0.1  # of the epochs, whose losses are averaged


def draw_sweep(path: Path, members: list[Member], setting: str) -> None:
    from matplotlib.figure import Figure

    members = [member for member in members if member.facts and member.folds]
    if not members:
        raise UserError("SWEEP needs rows that were trained here with validation folds. Turn it off, or train some.")
    if setting not in members[0].facts["settings"]:
        raise UserError(
            f"SWEEP names {setting}, which is no setting of a row. {suggest(setting, members[0].facts['settings'])}"
        )
    # A network reports the receptive field that it really has, which may differ from the one asked for.
    values = [member.facts.get(setting) or member.facts["settings"].get(setting, 0) for member in members]
    numeric = all(type(value) in (int, float) for value in values)
    points = sorted(zip(values if numeric else map(as_text, values), members, strict=True), key=lambda point: point[0])

    figure = Figure(figsize=(10, 4), layout="constrained")
    final, curves = figure.subplots(1, 2)
    summaries = []
    for value, member in points:
        losses = np.array(member.facts["validation_losses"])
        curves.plot(np.arange(losses.shape[1]) + 1, losses.mean(axis=0), label=as_text(value))
        late = losses[:, -max(1, round(LAST_SHARE * losses.shape[1])) :].mean(axis=1)
        summaries.append((late.mean(), late.std(ddof=len(late) > 1) / np.sqrt(len(late))))
    means, errors = np.transpose(summaries)
    final.errorbar([value for value, _ in points], means, errors, marker="o", capsize=3)
    title = setting.replace("_", " ") + (" (pixels)" if setting == "receptive_field" else "")
    final.set(xlabel=title, ylabel="validation loss", title="At the end of training")
    curves.set(xlabel="epoch", ylabel="validation loss", title="During training")
    curves.legend(title=title, ncols=2, fontsize="small")
    with atomic(path) as partial:
        figure.savefig(partial, dpi=110)
