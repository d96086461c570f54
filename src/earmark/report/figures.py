"""The page's plots, as SVG. Names of classes and files stay out of them: the page's tables show those."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from earmark.base.arrays import Array
from earmark.base.artifacts import Manifest
from earmark.report.media import data_url

GREY = "#8a909c"
COLOURS = {"curated": "#2f6fde", "noisy": "#e8833a", "test": GREY, "kept": "#1a9570", "left out": GREY}
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "earmark",
    "font.family": "sans-serif",
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.edgecolor": "#c9cdd4",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": "#5b6270",
    "ytick.color": "#5b6270",
    "legend.frameon": False,
}
BINS = 40
# Where a legend hides no curve.
ABOVE: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 10, "borderaxespad": 0}
styled = rc_context(STYLE)  # type: ignore[arg-type]


@styled
def durations(seconds: dict[str, Array]) -> str:
    figure, panels = _figure(len(seconds), height=2)
    edges = np.linspace(0, 1.02 * max(values.max() for values in seconds.values()) + 1e-3, BINS + 1)
    for axes, (split, values) in zip(panels, seconds.items(), strict=True):
        axes.stairs(np.histogram(values, edges)[0], edges, fill=True, color=COLOURS[split])
        axes.set(title=f"{split.capitalize()} clips by length", xlabel="seconds")
    return _svg(figure)


@styled
def curves(metric: str, folds: dict[int, Sequence[Manifest]], tuned_from: int | None) -> str:
    """Each fold's losses and validation score after every epoch."""
    figure, (losses, scores) = _figure(2, height=2.6)
    for number, (fold, history) in enumerate(folds.items()):
        label = str(fold) if number else f"fold {fold}"
        line: dict[str, Any] = {"color": f"C{number}", "linewidth": 1.2, "marker": "." if len(history) < 5 else ""}
        for axes, name, style in [(losses, "loss", ":"), (losses, "validation_loss", "-"), (scores, "score", "-")]:
            values = [epoch.get(name, np.nan) for epoch in history]
            axes.plot(np.arange(len(history)) + 1, values, linestyle=style, label=label, **line)
    kinds: dict[str, Any] = {"training": ":", "validation": "-"}
    losses.legend([Line2D([], [], color=GREY, linestyle=style) for style in kinds.values()], kinds, **ABOVE)
    if any("score" in history[0] for history in folds.values()):
        scores.legend(handlelength=1, handletextpad=0.4, columnspacing=0.9, **ABOVE)
    else:
        scores.set_visible(False)
    for axes, title in [(losses, "Loss"), (scores, f"Validation {metric}")]:
        axes.set(title=title, xlabel="epoch" + (" (fine-tuning is shaded)" if tuned_from else ""))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if tuned_from:
            axes.axvspan(tuned_from + 0.5, max(map(len, folds.values())) + 0.5, color="#eef1f6", zorder=0)
    return _svg(figure)


@styled
def cut(values: Array, kept: Array, name: str) -> str:
    """How a selection's measure is spread over the clips that it kept and left out."""
    figure, [axes] = _figure(1, height=2)
    edges = np.histogram_bin_edges(values, BINS)
    for title, part in [("left out", values), ("kept", values[kept])]:
        axes.stairs(np.histogram(part, edges)[0], edges, fill=True, color=COLOURS[title], label=title)
    axes.set(title=f"Noisy clips by {name}", xlabel=name)
    axes.legend()
    return _svg(figure)


@styled
def correlation(matrix: Array) -> str:
    """Members are numbered from one, as in the table beside it."""
    figure, size = Figure(figsize=(4.6, 3.8), layout="constrained"), len(matrix)
    axes = figure.subplots()
    image = axes.imshow(matrix, cmap="Blues", vmax=1, extent=(0.5, size + 0.5, size + 0.5, 0.5), interpolation="none")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(min(size + 1, 16), integer=True))
    for (row, column), value in np.ndenumerate(matrix if size <= 8 else np.empty((0, 0))):
        colour = "white" if value > 0.6 + 0.4 * matrix.min() else "black"
        axes.text(column + 1, row + 1, f"{value:.2f}", ha="center", va="center", color=colour)
    axes.set(title="Correlation of out-of-fold scores")
    figure.colorbar(image)
    return _svg(figure)


def _figure(panels: int, *, height: float) -> tuple[Figure, list[Axes]]:
    # Fixed margins, because a layout engine would draw every figure twice.
    figure = Figure(figsize=(11, height))
    margins = {"left": 0.05, "right": 0.99, "bottom": 0.45 / height, "top": 1 - 0.3 / height, "wspace": 0.18}
    return figure, list(figure.subplots(1, panels, squeeze=False, gridspec_kw=margins)[0])


def _svg(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return data_url("image/svg+xml", file.getvalue())
