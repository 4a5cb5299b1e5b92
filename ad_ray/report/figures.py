"""The report's figures, as SVG text."""

import io
from collections.abc import Callable
from textwrap import fill
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from sklearn import metrics
from sklearn.calibration import calibration_curve

from ad_ray.evaluation.subgroups import AGE_BANDS
from ad_ray.report.palette import BLUE, GREY, GRID, INK, MUTED, ORANGE, RED

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ad-ray",  # The same figure gives the same bytes.
    "text.parse_math": False,  # Class names are users' text.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), INK),
}
# In inches. A narrow figure's text can be read on a phone.
_WIDE, _NARROW = 9.5, 4.6
SQUARE = _NARROW, 4.4
_LETTERS_AN_INCH = 13
_DEEPEST_SHADE = 0.55  # Text can be read on it in both themes.
_MOST_TRIALS = 30


def as_svg(caution: str, draw: Callable[..., Figure], *arguments: Any) -> str:
    """Call `draw` with the arguments, and return its figure as SVG.

    Any `caution` is drawn into the figure, so that it stays when the file is used alone.
    """
    text = io.StringIO()
    with matplotlib.rc_context(_STYLE):
        figure = draw(*arguments)
        if caution:
            lines = fill(caution, int(figure.get_figwidth() * _LETTERS_AN_INCH))
            figure.supxlabel(lines, fontsize="medium", color=MUTED)
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=no_metadata)
    return text.getvalue()[text.getvalue().index("<svg") :]


def _short(name: str, most: int = 22) -> str:
    """A long name would leave no room for the plot. Names often differ only at the end."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-(most // 2 - 1) :]}"


def _curve_classes(classes: list[str], labels: np.ndarray) -> np.ndarray:
    """With two classes, the first one's curve adds nothing."""
    return np.unique(labels)[int(len(classes) == 2) :]


def roc(classes: list[str], labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    """Draw each class's ROC curve against the rest. `probabilities` is (rows, classes)."""
    figure = Figure(figsize=SQUARE)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    for index in _curve_classes(classes, labels):
        truth, score = labels == index, probabilities[:, index]
        label = f" {_short(classes[index])} ({metrics.roc_auc_score(truth, score):.2f})"
        axes.plot(*metrics.roc_curve(truth, score)[:2], color=f"C{index}", label=label)
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    axes.legend(loc="lower right")
    return figure


def precision_recall(classes: list[str], labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    """Draw each class's precision against its recall. `probabilities` is (rows, classes)."""
    figure = Figure(figsize=SQUARE)
    axes = figure.subplots()
    for index in _curve_classes(classes, labels):
        truth, score = labels == index, probabilities[:, index]
        label = f" {_short(classes[index])} ({metrics.average_precision_score(truth, score):.2f})"
        precision, recall, _ = metrics.precision_recall_curve(truth, score)
        axes.step(recall, precision, where="post", color=f"C{index}", label=label)
    axes.set(xlabel="Recall", ylabel="Precision", ylim=(0, 1.03))
    axes.legend(loc="lower left")
    return figure


def calibration(classes: list[str], labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    """Draw each class's reliability curve. `probabilities` is (rows, classes)."""
    figure = Figure(figsize=SQUARE)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    for index in _curve_classes(classes, labels):
        stated = probabilities[:, index].clip(0, 1)
        found, mean_stated = calibration_curve(
            labels == index, stated, n_bins=5, strategy="quantile"
        )
        axes.plot(
            mean_stated,
            found,
            "o-",
            color=f"C{index}",
            markersize=4,
            label=f" {_short(classes[index])}",
        )
    axes.set(xlabel="Stated probability of the class", ylabel="Share that have it")
    axes.legend()
    return figure


def confusion(classes: list[str], counts: list[list[int]]) -> Figure:
    """Draw a confusion matrix. `counts` has a row for each true class."""
    figure = Figure(figsize=SQUARE)
    axes = figure.subplots()
    shares = np.divide(counts, np.sum(counts, axis=1, keepdims=True).clip(1))
    for (row, column), share in np.ndenumerate(shares):
        shade = _DEEPEST_SHADE * share  # Not a colour map: the page's background shows through.
        axes.add_patch(Rectangle((column, row), 1, 1, facecolor=BLUE, alpha=shade))
        axes.text(column + 0.5, row + 0.5, f"{counts[row][column]:,.0f}", ha="center", va="center")
    size, names = len(classes), list(map(_short, classes))
    axes.set_xticks(np.arange(size) + 0.5, names, rotation=25, ha="right")
    axes.set_yticks(np.arange(size) + 0.5, names)
    axes.set(xlabel="Predicted class", ylabel="True class", xlim=(0, size), ylim=(size, 0))
    return figure


def flagged_by_age(age: dict[str, Any], narrow: bool = False) -> Figure:
    """Draw the shares of controls and patients who are flagged, from `age` in metrics.json."""
    figure = Figure(figsize=(_NARROW, 5.8) if narrow else (_WIDE, 3.4))
    panels = figure.subplots(2, 1) if narrow else figure.subplots(1, 2)
    groups = {"Healthy people": age["false_alarms"], "Patients": age["sensitivity"]}
    names = [name for name in AGE_BANDS if any(name in bands for bands in groups.values())]
    legend = {}
    for axes, (title, bands) in zip(panels, groups.items(), strict=True):
        shown = {place: bands[name] for place, name in enumerate(names) if name in bands}
        for key, label, style in (
            ("model", "Adjusted for age", {"color": BLUE, "marker": "o"}),
            ("unadjusted", "Unadjusted", {"color": ORANGE, "marker": "s"}),
        ):
            if found := [one[key] for one in shown.values() if key in one]:
                places = np.array([*shown]) + 0.08 * (key == "unadjusted")
                (legend[label],) = axes.plot(places, [100 * f["share"] for f in found], **style)
                ends = 100 * np.array([one["interval"] for one in found]).T
                axes.vlines(places, *ends, style["color"], linewidth=1)
        axes.set_xticks(range(len(names)), names)
        axes.set(title=title, xlabel="Age, years", ylabel="Flagged, %")
        axes.set(xlim=(-0.5, len(names) - 0.5), ylim=(-3, 103))
    if len(legend) > 1:
        figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=2)
    return figure


def learning_curves(folds: list[dict[str, Any]], narrow: bool = False) -> Figure:
    """Draw loss and accuracy by epoch, from each fold's history. `narrow` is for a phone."""
    figure = Figure(figsize=(_NARROW, 5.6) if narrow else (_WIDE, 3.1))
    loss, accuracy = figure.subplots(2, 1) if narrow else figure.subplots(1, 2)
    loss.set_ylabel("Loss")
    accuracy.set_ylabel("Accuracy")
    lines = (
        (loss, "training_loss", GREY),
        (loss, "validation_loss", ORANGE),
        (accuracy, "validation_accuracy", BLUE),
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


def projections(
    classes: list[str],
    points: dict[str, np.ndarray],
    label: np.ndarray,
    subject: np.ndarray,
    narrow: bool = False,
) -> Figure:
    """Draw each method's points of (slices, 2) twice: coloured by class, and by subject."""
    figure = Figure(figsize=(_NARROW, 5.6) if narrow else (_WIDE, 7))
    dots: dict[str, Any] = {"marker": ".", "linestyle": "", "markersize": 3 if narrow else 5}
    panels = figure.subplots(len(points), 2, subplot_kw={"xticks": [], "yticks": []})
    for (by_class, by_subject), (method, xy) in zip(panels, points.items(), strict=True):
        for index, name in enumerate(classes):
            by_class.plot(*xy[label == index].T, label=f" {_short(name)}", **dots)
        by_subject.set_prop_cycle(color=matplotlib.color_sequences["tab20"])
        for one in np.unique(subject):
            by_subject.plot(*xy[subject == one].T, **dots)
        for axes, key in ((by_class, "class"), (by_subject, "person")):
            axes.set(title=f"Coloured by {key}", xlabel=f"{method} 1", ylabel=f"{method} 2")
    legend = panels[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=2 if narrow else 4, markerscale=3)
    return figure


def claims(lines: list[dict[str, Any]], narrow: bool = False) -> Figure:
    """Draw each paper's claim beside its measured accuracies, from reproduction.csv's rows."""
    width, margins = (_NARROW, 2.8) if narrow else (_WIDE, 1.9)
    figure = Figure(figsize=(width, margins + 0.36 * len(lines)))
    axes = figure.subplots()
    rows = np.arange(len(lines))

    def percent(key: str) -> np.ndarray:
        return 100 * np.array([line[key] for line in lines], float)

    axes.hlines(rows, percent("unseen_accuracy_low"), percent("unseen_accuracy_high"), BLUE)
    for key, label, marker, colour in (
        ("claim", "Claim", "|", INK),
        ("paper_accuracy", "Paper's protocol", "o", ORANGE),
        ("shuffled_accuracy", "The same, diagnoses shuffled", "x", RED),
        ("unseen_accuracy", "Unseen people", "o", BLUE),
        ("unseen_baseline", "Always the largest class", "|", GREY),
    ):
        size = 15 if marker == "|" else 7
        axes.plot(percent(key), rows, marker, color=colour, label=label, ms=size, mew=1.8)
    axes.set_yticks(rows, [line["recipe"] + "*" * bool(line["changed"]) for line in lines])
    changed = "\n*Not as in the recipe." * any(line["changed"] for line in lines)
    axes.set(xlabel=f"Accuracy per slice, %{changed}", ylabel="Recipe")
    axes.set(xlim=(0, 102), ylim=(len(lines) - 0.5, -0.5))
    axes.grid(axis="y", color=GRID)
    figure.legend(loc="outside upper center", ncols=2 if narrow else 5, handletextpad=0.1)
    return figure


def sweep(summary: dict[str, Any], narrow: bool = False) -> Figure:
    """Draw the best trials' scores and their gains, from `sweep` in metrics.json."""
    whole = [trial for trial in summary["trials"] if trial["status"] == "ok"]
    shown = sorted(whole, key=lambda trial: (not trial["winner"], -trial["score"]))[:_MOST_TRIALS]
    size = (_NARROW, 3.3 + 0.6 * len(shown)) if narrow else (_WIDE, 1.2 + 0.32 * len(shown))
    figure = Figure(figsize=size)
    ranking, *gains = figure.subplots(*((3, 1) if narrow else (1, 3)), sharey=True)
    names = [_short(summary["names"][trial["trial"]], 28 if narrow else 48) for trial in shown]
    rows, colours = np.arange(len(shown)), [ORANGE if t["winner"] else BLUE for t in shown]

    def column(key: str) -> np.ndarray:
        return np.array([trial[key] for trial in shown], float)

    ranking.scatter(column("score"), rows, c=colours)
    ranking.set(title="Ranking people", xlabel="Balanced accuracy", ylim=(len(shown) - 0.5, -0.5))
    ranking.set_yticks(rows, names)
    for axes, key, name in zip(
        gains, ("balanced_accuracy", "auc"), ("balanced accuracy", "AUC"), strict=True
    ):
        axes.axvline(0, color=GREY, linestyle=":")
        axes.hlines(rows, column(f"{key}_gain_low"), column(f"{key}_gain_high"), colours)
        axes.scatter(column(f"{key}_gain"), rows, c=colours)
        axes.set(title="Held-out people", xlabel=f"Gain in {name}")
    for axes in (ranking, *gains):
        axes.grid(axis="y", color=GRID)
        axes.set(axisbelow=True, ylabel="Trial" if narrow or axes is ranking else "")
        axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure
