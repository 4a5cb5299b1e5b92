"""Each run's scores on the shared rows, and its paired differences from the first run."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ad_ray.data.visit_rows import class_counts
from ad_ray.errors import name_some
from ad_ray.evaluation.metrics import auc_classes
from ad_ray.evaluation.repeats import Truth, main_scores, mean_of
from ad_ray.evaluation.summary import describe_scoring
from ad_ray.inference.predictor import MOST_FOREIGN_SHARE
from ad_ray.runs.comparison.pairing import PairedRuns
from ad_ray.runs.comparison.reading import ScoredRun

_SEED = 0
_FEWEST_IN_A_CLASS = 10  # Resampling fewer subjects finds too little of the noise in them.


def compare_runs(runs: Sequence[ScoredRun], paired: PairedRuns) -> dict[str, Any]:
    """Return the content of comparison.json."""
    truth = paired.truth
    scored = [mean_of([main_scores(truth, one, _SEED) for one in own]) for own in paired.answers]
    rows = []
    for run, own in zip(runs, scored, strict=True):
        for key, (low, high) in own.intervals().items():
            gain, ends = (None, [None] * 2) if run is runs[0] else own.gain_over(scored[0], key)
            rows.append(
                {
                    **{"run": run.name, "score": key, "value": own.scores[key]},
                    **{"low": low, "high": high, "reference": runs[0].name, "difference": gain},
                    **{"difference_low": ends[0], "difference_high": ends[1]},
                }
            )
    return {
        **describe_scoring(truth.classes, _SEED),
        "synthetic": any(run.metrics["synthetic"] for run in runs),
        "people": len(set(truth.subject)),
        "count": len(truth.label),
        "has_enough_people": _has_enough_subjects(truth),
        "runs": [_describe(run) for run in runs],
        "scores": rows,
        "notes": [*_notes_on_runs(runs), *_notes_on_pairing(runs, paired)],
    }


def _has_enough_subjects(truth: Truth) -> bool:
    """On both sides of the AUC."""
    sides = [truth.label == one for one in auc_classes(truth.classes)]
    sizes = [len(set(truth.subject[rows])) for side in sides for rows in (side, ~side)]
    return min(sizes) >= _FEWEST_IN_A_CLASS


def _describe(run: ScoredRun) -> dict[str, Any]:
    metrics = run.metrics
    return {
        "name": run.name,
        "protocol": metrics["protocol"],
        "models": list(metrics.get("members") or [metrics.get("model", "")]),
        "overrides": metrics.get("overrides", []),
        "classes": run.classes,
        "people": run.rows["subject"].nunique(),
        "repeats": len(run.repeats),
        "adjusted_for_age": metrics.get("age_adjustment", {}).get("adjusted", False),
    }


def _notes_on_runs(runs: Sequence[ScoredRun]) -> Iterator[str]:
    for run in runs:
        if run.leaks:
            yield (
                f"{run.name} used a paper's protocol: it trained on other slices of the people "
                "that it scored. Its scores do not measure unseen people, and a difference from "
                "them shows the leak, not a better model."
            )
        if run.metrics.get("foreign_share", 0) > MOST_FOREIGN_SHARE:
            yield f"Do not rely on {run.name}: its model's input check refuses this cohort."
        if run.metrics.get("overlap_checked_by") == []:
            yield f"The model of {run.name} may have trained on these people; nobody was checked."
    if len({run.metrics.get("answers_by", "likeliest class") for run in runs}) > 1:
        yield (
            "Some runs answer with a threshold, and others with the likeliest class. That changes "
            "every score but the AUCs."
        )


def _notes_on_pairing(runs: Sequence[ScoredRun], paired: PairedRuns) -> Iterator[str]:
    classes, label, subject, _ = paired.truth
    if any(set(run.classes) != set(classes) for run in runs):
        each = "; ".join(f"{run.name} tells {', '.join(run.classes)} apart" for run in runs)
        yield f"The tasks differ: {each}. All are scored as {', '.join(classes)}."
    if names := paired.disagreeing:
        yield (
            f"The runs' labels differ for {len(names):,} of the shared people: {name_some(names)}. "
            "Scans whose labels differ are left out."
        )
    if paired.pooling:
        yield (
            f"In {name_some(paired.pooling, 5)}, some people have one answer from all their visits "
            "together. It is counted at each visit that another run answers separately."
        )
    shared = len(set(subject))
    sizes = {run.name: run.rows["subject"].nunique() for run in runs}
    if larger := [f"{name} scored {size:,}" for name, size in sizes.items() if size > shared]:
        yield (
            f"Only {shared:,} people are compared, while {name_some(larger, 5)}. So these scores "
            "may differ from the runs' own."
        )
    counts = np.count_nonzero(class_counts(label, subject, len(classes)), axis=0)
    if few := [f"{n} {c}" for c, n in zip(classes, counts, strict=True) if n < _FEWEST_IN_A_CLASS]:
        yield (
            f"Few people are shared: {', '.join(few)}. Intervals that rest on fewer than "
            f"{_FEWEST_IN_A_CLASS} people of a class are too narrow."
        )
    if not paired.share_scans:
        yield (
            "The runs have no file in common, so people are paired by their IDs alone. If two "
            "cohorts only number their people alike, this comparison means nothing."
        )
