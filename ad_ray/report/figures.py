"""The report's figures, as SVG text."""

import io
from collections.abc import Callable
from textwrap import shorten
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn import metrics
from sklearn.calibration import calibration_curve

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
_MOST_TRIALS = 30


def as_svg(caution: str, draw: Callable[..., Figure], *arguments: Any) -> str:
    """The caution is part of the figure, so that it stays when the file is used alone."""
    text = io.StringIO()
    with matplotlib.rc_context(_STYLE):
        figure = draw(*arguments)
        if caution:
            figure.supxlabel(caution, fontsize=9, color="#566072")
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=no_metadata)
    return text.getvalue()[text.getvalue().index("<svg") :]


def _curve_classes(classes: list[str], labels: np.ndarray) -> np.ndarray:
    """With two classes, the first one's curve adds nothing."""
    return np.unique(labels)[int(len(classes) == 2) :]


def roc(classes: list[str], labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    figure = Figure(figsize=(4.6, 4.4))
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":")
    for index in _curve_classes(classes, labels):
        truth, score = labels == index, probabilities[:, index]
        label = f" {classes[index]} ({metrics.roc_auc_score(truth, score):.2f})"
        axes.plot(*metrics.roc_curve(truth, score)[:2], color=f"C{index}", label=label)
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    axes.legend(loc="lower right", fontsize=9)
    return figure


def precision_recall(classes: list[str], labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    figure = Figure(figsize=(4.6, 4.4))
    axes = figure.subplots()
    for index in _curve_classes(classes, labels):
        truth, score = labels == index, probabilities[:, index]
        label = f" {classes[index]} ({metrics.average_precision_score(truth, score):.2f})"
        precision, recall, _ = metrics.precision_recall_curve(truth, score)
        axes.step(recall, precision, where="post", color=f"C{index}", label=label)
    axes.set(xlabel="Recall", ylabel="Precision", ylim=(0, 1.03))
    axes.legend(fontsize=9, loc="lower left")
    return figure


def calibration(classes: list[str], labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    figure = Figure(figsize=(4.6, 4.4))
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":")
    for index in _curve_classes(classes, labels):
        stated = probabilities[:, index].clip(0, 1)
        found, said = calibration_curve(labels == index, stated, n_bins=5, strategy="quantile")
        axes.plot(said, found, "o-", color=f"C{index}", markersize=4, label=f" {classes[index]}")
    axes.set(xlabel="Stated probability of the class", ylabel="Share that have it")
    axes.legend(fontsize=9)
    return figure


def confusion(classes: list[str], counts: list[list[int]]) -> Figure:
    figure = Figure(figsize=(4.9, 4.4))
    axes = figure.subplots()
    shares = np.divide(counts, np.sum(counts, axis=1, keepdims=True).clip(1))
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


def views(
    classes: list[str], points: dict[str, np.ndarray], label: np.ndarray, person: np.ndarray
) -> Figure:
    figure = Figure(figsize=(9.5, 7))
    dots: dict[str, Any] = {"marker": ".", "linestyle": "", "markersize": 5}
    panels = figure.subplots(len(points), 2, subplot_kw={"xticks": [], "yticks": []})
    for (by_class, by_person), (method, xy) in zip(panels, points.items(), strict=True):
        for index, name in enumerate(classes):
            by_class.plot(*xy[label == index].T, label=f" {name}", **dots)
        by_person.set_prop_cycle(color=matplotlib.color_sequences["tab20"])
        for one in np.unique(person):
            by_person.plot(*xy[person == one].T, **dots)
        by_class.set_title(f"{method}, coloured by class")
        by_person.set_title(f"{method}, coloured by person")
    legend = panels[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=4, markerscale=2)
    return figure


def claims(lines: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(9.5, 1.7 + 0.36 * len(lines)))
    axes = figure.subplots()
    rows = np.arange(len(lines))

    def percent(key: str) -> np.ndarray:
        return 100 * np.array([line[key] for line in lines], float)

    axes.hlines(rows, percent("unseen_accuracy_low"), percent("unseen_accuracy_high"), _BLUE)
    for key, label, marker, colour in (
        ("claim", "Claim", "|", "black"),
        ("paper_accuracy", "Paper's protocol", "o", _ORANGE),
        ("shuffled_accuracy", "The same, diagnoses shuffled", "x", "#a32020"),
        ("unseen_accuracy", "Unseen people", "o", _BLUE),
        ("unseen_baseline", "Always the largest class", "|", _GREY),
    ):
        size = 15 if marker == "|" else 7
        axes.plot(percent(key), rows, marker, color=colour, label=label, ms=size, mew=1.8)
    axes.set_yticks(rows, [line["recipe"] + "*" * bool(line["changed"]) for line in lines])
    changed = " *Not as in the recipe." * any(line["changed"] for line in lines)
    axes.set(xlabel=f"Accuracy per slice, %{changed}", xlim=(0, 102), ylim=(len(lines) - 0.5, -0.5))
    axes.grid(axis="y", color="#e6e9ef")
    figure.legend(loc="outside upper center", ncols=5, fontsize=9, handletextpad=0.1)
    return figure


def sweep(facts: dict[str, Any]) -> Figure:
    whole = [trial for trial in facts["trials"] if trial["status"] == "ok"]
    shown = sorted(whole, key=lambda trial: (not trial["winner"], -trial["score"]))[:_MOST_TRIALS]
    figure = Figure(figsize=(9.5, 1.2 + 0.32 * len(shown)))
    ranking, *gains = figure.subplots(1, 3, sharey=True)
    rows, colours = np.arange(len(shown)), [_ORANGE if t["winner"] else _BLUE for t in shown]

    def column(key: str) -> np.ndarray:
        return np.array([trial[key] for trial in shown], float)

    ranking.scatter(column("score"), rows, c=colours)
    ranking.set(title="Ranking people", xlabel="Balanced accuracy", ylim=(len(shown) - 0.5, -0.5))
    ranking.set_yticks(rows, [shorten(facts["names"][trial["trial"]], 48) for trial in shown])
    for axes, key, name in zip(
        gains, ("balanced_accuracy", "auc"), ("balanced accuracy", "AUC"), strict=True
    ):
        axes.axvline(0, color=_GREY, linestyle=":")
        axes.hlines(rows, column(f"{key}_gain_low"), column(f"{key}_gain_high"), colours)
        axes.scatter(column(f"{key}_gain"), rows, c=colours)
        axes.set(title="Held-out people", xlabel=f"Gain in {name}")
    for axes in (ranking, *gains):
        axes.grid(axis="y", color="#e6e9ef")
        axes.set_axisbelow(True)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure
