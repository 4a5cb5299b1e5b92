"""The report's figures, as SVG text."""

import io
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_auc_score, roc_curve

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ad-ray",  # The same figure gives the same bytes.
    "text.parse_math": False,  # Class names are users' text.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
_BLUE, _ORANGE, _GREY = "#1f5fa8", "#d9730d", "#888888"

Arguments = ParamSpec("Arguments")


def _as_svg(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    @wraps(draw)
    def render(*args: Arguments.args, **kwargs: Arguments.kwargs) -> str:
        text = io.StringIO()
        with matplotlib.rc_context(_STYLE):
            no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            draw(*args, **kwargs).savefig(text, format="svg", metadata=no_metadata)
        return text.getvalue()[text.getvalue().index("<svg") :]

    return render


@_as_svg
def roc(classes: list[str], labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    figure = Figure(figsize=(4.6, 4.4))
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":")
    # With two classes both curves say the same.
    for index in range(len(classes) == 2, len(classes)):
        truth, score = labels == index, probabilities[:, index]
        label = f" {classes[index]} ({roc_auc_score(truth, score):.2f})"
        axes.plot(*roc_curve(truth, score)[:2], label=label)
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    axes.legend(loc="lower right", fontsize=9)
    return figure


@_as_svg
def confusion(classes: list[str], counts: list[list[int]]) -> Figure:
    figure = Figure(figsize=(4.9, 4.4))
    axes = figure.subplots()
    shares = np.divide(counts, np.sum(counts, axis=1, keepdims=True))
    axes.pcolor(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares):
        colour = "white" if share > 0.55 else "black"
        text = f"{counts[row][column]:,.0f}"
        axes.text(column + 0.5, row + 0.5, text, color=colour, ha="center", va="center")
    centres = np.arange(len(classes)) + 0.5
    axes.set_xticks(centres, classes, rotation=25, ha="right", fontsize=9)
    axes.set_yticks(centres, classes, fontsize=9)
    axes.set(xlabel="Predicted", ylabel="True")
    axes.invert_yaxis()
    return figure


@_as_svg
def learning_curves(folds: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(9.5, 3.1))
    loss, accuracy = figure.subplots(1, 2)
    lines = (
        (loss, "training_loss", _GREY),
        (loss, "validation_loss", _ORANGE),
        (accuracy, "validation_accuracy", _BLUE),
    )
    for axes, key, colour in lines:
        for number, fold in enumerate(folds):
            axes.plot(
                range(1, len(fold["epochs"]) + 1),
                [epoch[key] for epoch in fold["epochs"]],
                color=colour,
                linewidth=1,
                marker="o",
                markersize=4,
                markevery=[fold["kept_epoch"] - 1],
                label=None if number else key.replace("_", " "),
            )
        axes.set_xlabel("Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    return figure
