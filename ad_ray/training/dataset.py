"""What a training method learns from: one fold's inputs, covariates and targets, row for row."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from ad_ray.data.split import Split


class Covariates(NamedTuple):
    """What is known about each row besides its pixels. Every array has the shape (rows,).

    Attributes:
        age: In years, or NaN where it is unknown.
        sex: Text, empty where it is unknown.
        site: Text, empty where it is unknown.
        scanner: Text, empty where it is unknown.
    """

    age: np.ndarray
    sex: np.ndarray
    site: np.ndarray
    scanner: np.ndarray


class AlteredCopies(NamedTuple):
    """An altered copy of each row of fixed features. It has that row's covariates and target.

    Attributes:
        features: (rows, features), computed from the altered images.
        kind: (real rows,), which alteration each image got. See `alterations.kinds_of`.
    """

    features: Tensor
    kind: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """Every row of one fold: the originals, the data's augmented copies, then synthetic rows.

    Attributes:
        inputs: (rows, height, width) uint8 images or, where the network has fixed features,
            (rows, features) floats. They are on the training device only if they fit there.
        covariates: Each row's age, sex, site and scanner.
        targets: (rows,), class numbers.
        classes: The number of classes, some of which may have no training rows.
        split: Which rows train, validate and test, and each row's subject. A method may learn
            only from the training rows.
        altered: Present if the inputs are fixed features and the recipe has `altered_copies`.
    """

    inputs: Tensor
    covariates: Covariates
    targets: np.ndarray
    classes: int
    split: Split
    altered: AlteredCopies | None = None


def covariates_of_rows(originals: pd.DataFrame | None, split: Split) -> Covariates:
    """Extend the covariates of the original images to every row of a split.

    A synthetic row takes its parent's values. An augmented copy is known only by its subject,
    so it takes each value on which all of that subject's originals agree. For example, a copy
    of a subject who was scanned at two ages has a sex but no age.

    Args:
        originals: A column for each covariate, with a row for each original image. With
            None, every value is unknown.
        split: Its first rows are those originals, in the same order.
    """
    if originals is None:
        originals = pd.DataFrame(columns=Covariates._fields)
    subject, copy_subject = np.split(split.real_subject, [len(originals)])

    def extend(values: np.ndarray, unknown: float | str) -> np.ndarray:
        distinct = pd.DataFrame({"subject": subject, "value": values}).drop_duplicates()
        agreed = distinct.drop_duplicates("subject", keep=False).set_index("subject")["value"]
        of_copies = agreed.reindex(copy_subject, fill_value=unknown).to_numpy(values.dtype)
        return split.synthetic.extend(np.concatenate([values, of_copies]))

    return Covariates(
        age=extend(originals["age"].to_numpy(float), np.nan),
        sex=extend(originals["sex"].to_numpy(object), ""),
        site=extend(originals["site"].to_numpy(object), ""),
        scanner=extend(originals["scanner"].to_numpy(object), ""),
    )
