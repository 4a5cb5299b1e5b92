"""Which images are scored together: a subject's, or those of one of their visits."""

import numpy as np
import pandas as pd


def number_visits(images: pd.DataFrame) -> np.ndarray | None:
    """Number each image's visit from 0, in the order of the subjects' names and then of age.

    A subject whose label and age never change has one visit here, however often they were scanned.

    Args:
        images: Has `subject` and `label`, and perhaps `age` and `visit`.

    Returns:
        None if that is so for every subject.
    """
    facts, subject = images.filter(["age", "label"]), images["subject"]
    changes = (facts.groupby(subject).nunique(dropna=False) > 1).any(axis=1)
    if not changes.any():
        return None
    keys = images.filter(["subject", "age", "visit", "label"])
    if "visit" in keys:
        keys = keys.assign(visit=keys["visit"].where(subject.map(changes), ""))
    return keys.groupby(list(keys.columns), dropna=False).ngroup().to_numpy()


def class_counts(label: np.ndarray, subject: np.ndarray, classes: int = 0) -> np.ndarray:
    """Count each subject's rows in each class, as (subjects, classes), in the subjects' order."""
    subjects, subject = np.unique(subject, return_inverse=True)
    counts = np.zeros((len(subjects), max(classes, label.max() + 1)), np.int64)
    np.add.at(counts, (subject, label), 1)
    return counts


def strata(label: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """Return a class for each subject, by which to stratify folds and resamples.

    A subject in several classes takes the one with the fewest subjects, which most needs spreading.
    """
    is_in = class_counts(label, subject) > 0
    return np.where(is_in, is_in.sum(axis=0), np.inf).argmin(axis=1)
