"""Out-of-fold scores per slice and per person, with intervals resampled over people."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ad_ray.data.folds import Cohort
from ad_ray.evaluation.metrics import Scorer
from ad_ray.evaluation.pooling import person_probabilities, slice_probabilities

RESAMPLES = 2000
CONFIDENCE = 0.95


def summarize(cohort: Cohort, logits: np.ndarray) -> dict[str, Any]:
    """`logits` is (models, images, classes); the models are averaged."""
    by_person = person_probabilities(logits, cohort.person)
    return {
        "slice": _with_intervals(cohort, cohort.person, slice_probabilities(logits)),
        "subject": _with_intervals(cohort, np.arange(len(by_person)), by_person),
    }


def summarize_baseline(cohort: Cohort) -> dict[str, Any]:
    """The scores of always answering with the class that has the most people."""
    largest = int(np.bincount(cohort.person_label).argmax())
    logits = np.zeros((1, len(cohort.person), len(cohort.classes)))
    logits[..., largest] = 1
    # Whole numbers keep every row's tie exact when a person's logits are averaged.
    return {"class": cohort.classes[largest], **summarize(cohort, logits)}


def _resampled_people(cohort: Cohort) -> Iterator[np.ndarray]:
    """How often each person is drawn. Drawing within classes keeps every score defined."""
    rng = np.random.default_rng(cohort.seed)
    classes = [np.flatnonzero(cohort.person_label == c) for c in range(len(cohort.classes))]
    for _ in range(RESAMPLES):
        drawn = np.concatenate([rng.choice(members, len(members)) for members in classes])
        yield np.bincount(drawn, minlength=len(cohort.person_label))


def _with_intervals(
    cohort: Cohort, person: np.ndarray, probabilities: np.ndarray
) -> dict[str, Any]:
    scorer = Scorer(cohort.classes, cohort.person_label[person], probabilities)
    scores = scorer.scores(np.ones(len(person)))
    resampled = [list(scorer.scores(draws[person]).values()) for draws in _resampled_people(cohort)]
    bounds = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return {
        **scores,
        "intervals": dict(zip(scores, bounds.T.tolist(), strict=True)),
        "confusion": scorer.confusion().tolist(),
        "count": len(person),
    }
