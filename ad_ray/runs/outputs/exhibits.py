"""Slices for a report to show: samples, matched pairs and the worst mistakes."""

import cv2
import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Audit
from ad_ray.auditing.inspection import differ
from ad_ray.data.classes import ordered
from ad_ray.data.identity.duplicates import Pairs
from ad_ray.data.manifest import Source
from ad_ray.evaluation.summary import Scored
from ad_ray.report.pictures import Exhibit, Shown

_EXHIBITS = 4
_MISTAKES = 8
_MOST_PIXELS_A_SIDE = 208


def _show(source: Source, rows: pd.DataFrame) -> list[Shown]:
    pictures = []
    for image, row in zip(source.read_slices(rows), rows.itertuples(), strict=True):
        if (scale := _MOST_PIXELS_A_SIDE / max(image.shape)) < 1:
            size = [max(1, round(side * scale)) for side in image.shape[::-1]]
            image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        name = row.path + f", slice {row.slice}" * (row.slice >= 0)
        pictures.append(
            Shown(cv2.imencode(".png", image)[1].tobytes(), name, row.subject, row.label)
        )
    return pictures


def _spread(count: int) -> np.ndarray:
    """From the first to the last, so that the examples are not only the best."""
    return np.unique(np.linspace(0, count - 1, min(count, _EXHIBITS)).round().astype(int))


def _middles(images: pd.DataFrame) -> pd.DataFrame:
    """A slice for each subject: the middle one, where they have an order."""
    images = images.sort_values(["slice", "path"])
    subjects = images.groupby("subject")
    return images[subjects.cumcount() == subjects["path"].transform("size") // 2]


def data_exhibits(source: Source, audit: Audit) -> dict[str, list[Exhibit]]:
    images = audit.images

    def of_pairs(pairs: Pairs, chosen: np.ndarray) -> list[Exhibit]:
        return [
            Exhibit(_show(source, images.iloc[[one, other]]), f"Similarity {similarity:.2f}")
            for one, other, similarity in zip(*(column[chosen] for column in pairs), strict=True)
        ]

    exhibits = {}
    for kind, pairs in audit.found.pairs.items():
        harmless = ~(differ(images, pairs, "subject") | differ(images, pairs, "label"))
        worst = np.argsort(harmless, kind="stable")[:_EXHIBITS]
        exhibits[kind] = of_pairs(pairs, _spread(len(pairs.one)) if kind == "split" else worst)
    copies = audit.copies[audit.copies["copy_of"] != ""]
    originals = images.drop_duplicates("path").set_index("path", drop=False)
    exhibits["copies"] = [
        Exhibit(_show(source, copies.iloc[[n]]) + _show(source, originals.loc[[path]]), "")
        for n, path in ((n, copies["copy_of"].iloc[n]) for n in _spread(len(copies)))
    ]
    middles = _middles(images) if images["subject"].any() else images
    classes = ordered(images["label"])[: 2 * _EXHIBITS]
    each = max(1, _EXHIBITS // len(classes))
    samples = pd.concat(middles[middles["label"] == name].head(each) for name in classes)
    exhibits["samples"] = [Exhibit([one], "") for one in _show(source, samples)]
    return exhibits


def worst_mistakes(source: Source, table: pd.DataFrame, scored: Scored) -> list[Exhibit]:
    """Wrong answers that gave the true class least. `table` has a row for each of `scored`'s."""
    label, subject, probabilities = scored.at("subject")
    of_truth = probabilities[np.arange(len(label)), label]
    said = scored.said("subject")
    wrong = np.flatnonzero(said != label)
    exhibits = []
    for row in wrong[np.argsort(of_truth[wrong], kind="stable")][:_MISTAKES]:
        slices = table[(scored.subject == subject[row]) & (table["path"] != "")]
        answer = said[row]
        caption = (
            f"Said {scored.classes[answer]} ({probabilities[row, answer]:.2f}); "
            f"the true class got {of_truth[row]:.2f}"
        )
        exhibits += [Exhibit([one], caption) for one in _show(source, _middles(slices))]
    return exhibits
