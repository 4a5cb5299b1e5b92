"""Slices for a report to show: samples, matched pairs and the worst mistakes."""

import cv2
import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Audit
from ad_ray.auditing.inspection import differ
from ad_ray.auditing.slice_reader import SliceReader
from ad_ray.data.classes import ordered
from ad_ray.data.identity.duplicates import Pairs
from ad_ray.evaluation.summary import Predictions
from ad_ray.report.pictures import Example, SliceImage

_EXAMPLES = 4
_MISTAKES = 8
_MOST_PIXELS_A_SIDE = 208


def _read_images(reader: SliceReader, rows: pd.DataFrame) -> list[SliceImage]:
    """A slice that may show a face has its name, but no picture."""
    pictures = []
    for image, row in zip(reader.read(rows), rows.itertuples(), strict=True):
        if (scale := _MOST_PIXELS_A_SIDE / max(image.shape)) < 1:
            size = [max(1, round(side * scale)) for side in image.shape[::-1]]
            image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        name = row.path + f", slice {row.slice}" * (row.slice >= 0)
        png = cv2.imencode(".png", image)[1].tobytes() if reader.may_show(row.path) else None
        pictures.append(SliceImage(png, name, row.subject, row.label))
    return pictures


def _evenly_spaced(count: int) -> np.ndarray:
    """From the first to the last, so that the examples are not only the best."""
    return np.unique(np.linspace(0, count - 1, min(count, _EXAMPLES)).round().astype(int))


def _middle_slices(images: pd.DataFrame) -> pd.DataFrame:
    """A slice for each subject: the middle one, where they have an order."""
    images = images.sort_values(["slice", "path"])
    subjects = images.groupby("subject")
    return images[subjects.cumcount() == subjects["path"].transform("size") // 2]


def data_examples(audit: Audit) -> dict[str, list[Example]]:
    """Choose slices that show the audit's findings. Returns them by the kind of finding."""
    images, reader = audit.images, audit.slices

    def of_pairs(pairs: Pairs, chosen: np.ndarray) -> list[Example]:
        return [
            Example(_read_images(reader, images.iloc[[one, other]]), f"Similarity {similarity:.2f}")
            for one, other, similarity in zip(*(column[chosen] for column in pairs), strict=True)
        ]

    examples = {}
    for kind, pairs in audit.found.pairs.items():
        harmless = ~(differ(images, pairs, "subject") | differ(images, pairs, "label"))
        worst = np.argsort(harmless, kind="stable")[:_EXAMPLES]
        examples[kind] = of_pairs(
            pairs, _evenly_spaced(len(pairs.one)) if kind == "split" else worst
        )
    copies = audit.copies[audit.copies["copy_of"] != ""]
    originals = images.drop_duplicates("path").set_index("path", drop=False)
    examples["copies"] = [
        Example(
            _read_images(reader, copies.iloc[[n]]) + _read_images(reader, originals.loc[[path]]), ""
        )
        for n, path in ((n, copies["copy_of"].iloc[n]) for n in _evenly_spaced(len(copies)))
    ]
    middles = _middle_slices(images) if images["subject"].any() else images
    classes = ordered(images["label"])[: 2 * _EXAMPLES]
    each = max(1, _EXAMPLES // len(classes))
    samples = pd.concat(middles[middles["label"] == name].head(each) for name in classes)
    examples["samples"] = [Example([one], "") for one in _read_images(reader, samples)]
    return examples


def worst_mistakes(
    reader: SliceReader, table: pd.DataFrame, predictions: Predictions
) -> list[Example]:
    """Return a slice of each misclassified subject whose true class got the least probability.

    `table` has a row for each slice of `predictions`.
    """
    (label, _, probabilities), visit = predictions.at("subject"), predictions.visit
    of_truth = probabilities[np.arange(len(label)), label]
    predicted = predictions.predicted("subject")
    wrong = np.flatnonzero(predicted != label)
    examples = []
    for row in wrong[np.argsort(of_truth[wrong], kind="stable")][:_MISTAKES]:
        slices = table[(visit == row) & (table["path"] != "")]
        answer = predicted[row]
        caption = (
            f"Said {predictions.classes[answer]} ({probabilities[row, answer]:.2f}); "
            f"the true class got {of_truth[row]:.2f}"
        )
        examples += [
            Example([one], caption) for one in _read_images(reader, _middle_slices(slices))
        ]
    return examples
