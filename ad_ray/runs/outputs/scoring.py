"""Fit a run's ensemble to its held-out logits, and compute every score."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ad_ray.evaluation.beside_age import with_age_metrics
from ad_ray.evaluation.ensemble import Ensemble, fit_ensemble
from ad_ray.evaluation.missing_ages import unadjusted_where_age_is_missing
from ad_ray.evaluation.repeats import repeat_metrics
from ad_ray.evaluation.summary import Predictions
from ad_ray.runs.outputs.held_out import HeldOut
from ad_ray.runs.outputs.results import TrainedRun


@dataclass(frozen=True)
class RunScores:
    """A run's predictions and scores, ready to be saved."""

    reported: Predictions  # What the tables and the report show.
    ensemble: Ensemble | None  # None where no subject was held out to fit it to.
    metrics: dict[str, Any]  # The content of metrics.json.
    for_card: dict[str, Any]  # The run's description, and the scores of the bundle's answers.
    unadjusted: Ensemble | None = None  # For answers without an age, if the others are adjusted.
    repeats: tuple[Predictions, ...] = ()  # As reported, from the first on.


def score_run(run: TrainedRun) -> RunScores:
    """Score each member, a baseline and, where whole subjects were held out, the ensemble."""
    held_out, seed = run.held_out, run.description.seed
    scored, levels = held_out.scored, held_out.levels
    by_member = [scored.member(index).summarize(levels, seed) for index in range(len(run.members))]
    common = {
        **run.description.as_metrics(),
        **(held_out.paper.as_metrics() if held_out.paper else {}),
        "baseline": scored.summarize_baseline(levels, seed),
    }
    ensemble, unadjusted, served = None, None, by_member[0]
    if "subject" in levels:
        ensemble, unadjusted = _fit(run, held_out)
        served, common["ensemble"] = ensemble.summarize(levels, seed), ensemble.describe()
    if unadjusted:
        without_age = unadjusted.summarize(levels, seed)
        common["unadjusted"] = {**without_age, "ensemble": unadjusted.describe()}

    reported = _as_reported(run, ensemble) if ensemble else scored
    if ensemble and reported is ensemble:
        scores, answers_by = served, "verdict"
        best = int(np.argmax([one["subject"]["auc"] for one in by_member]))
        common["ensemble"]["best_member"] = ensemble.gain_over_member(best, seed)
    elif reported is scored:
        scores, answers_by = by_member[0], "likeliest class"
    else:
        scores, answers_by = reported.summarize(levels, seed), "verdict"

    later = (_fit(run, one)[0] for one in held_out.by_repeat()[1:])
    repeats = (reported, *(_as_reported(run, one) for one in later))
    metrics = {
        **common,
        "answers_by": answers_by,
        **scores,
        **held_out.subgroup_metrics(reported, seed),
        **repeat_metrics(repeats, held_out.table, seed),
        **({"sweep": run.sweep} if run.sweep else {}),
        **({"calibrated": served} if served is not scores else {}),
        "training": {"steps": sum(h["steps"] for one in run.members for h in one.histories)},
        "members": {
            member.recipe.name: {**own, "folds": member.histories}
            for member, own in zip(run.members, by_member, strict=True)
        },
    }
    beside = _as_reported(run, unadjusted) if unadjusted else None
    metrics = with_age_metrics(metrics, reported, held_out.table, seed, beside)
    for_card = {**common, "answers_by": "verdict", **served}
    return RunScores(reported, ensemble, metrics, for_card, unadjusted, repeats)


def _fit(run: TrainedRun, held_out: HeldOut) -> tuple[Ensemble, Ensemble | None]:
    """The ensemble as the bundle answers, and the unadjusted one if that differs."""
    fold = held_out.table["fold"].to_numpy()
    ensemble = fit_ensemble(held_out.scored, fold, run.recipes)
    if not held_out.unadjusted:
        return ensemble, None
    unadjusted = fit_ensemble(held_out.unadjusted, fold, run.recipes)
    ages = held_out.table["age"].to_numpy(float)
    return unadjusted_where_age_is_missing(ensemble, unadjusted, ages), unadjusted


def _as_reported(run: TrainedRun, ensemble: Ensemble) -> Predictions:
    if len(run.members) > 1:
        return ensemble
    if run.recipes[0].citation or run.sweep:
        # A paper or a trial tests an imbalance strategy, which a threshold would undo.
        return ensemble.members
    return ensemble.with_probabilities_of(ensemble.members)
