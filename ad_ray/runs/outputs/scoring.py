"""Fit a run's ensemble to its held-out logits, and compute every score."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ad_ray.evaluation.ensemble import Ensemble, fit_ensemble
from ad_ray.evaluation.summary import Predictions
from ad_ray.runs.outputs.results import TrainedRun


@dataclass(frozen=True)
class RunScores:
    """A run's predictions and scores, ready to be saved."""

    reported: Predictions  # What the tables and the report show.
    ensemble: Ensemble | None  # None where no subject was held out to fit it to.
    metrics: dict[str, Any]  # The content of metrics.json.
    for_card: dict[str, Any]  # The run's description, and the scores of the bundle's answers.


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
    ensemble, served = None, by_member[0]
    if "subject" in levels:
        ensemble = fit_ensemble(scored, held_out.table["fold"].to_numpy(), run.recipes)
        served, common["ensemble"] = ensemble.summarize(levels, seed), ensemble.describe()

    reported: Predictions
    if ensemble and len(run.members) > 1:
        reported, scores, answers_by = ensemble, served, "verdict"
        best = int(np.argmax([one["subject"]["auc"] for one in by_member]))
        common["ensemble"]["best_member"] = ensemble.gain_over_member(best, seed)
    elif ensemble and not (run.recipes[0].citation or run.sweep):
        reported = ensemble.with_probabilities_of(scored)
        scores, answers_by = reported.summarize(levels, seed), "verdict"
    else:  # A paper or a trial tests an imbalance strategy, which a threshold would undo.
        reported, scores, answers_by = scored, by_member[0], "likeliest class"

    metrics = {
        **common,
        "answers_by": answers_by,
        **scores,
        **held_out.subgroup_metrics(reported, seed),
        **({"sweep": run.sweep} if run.sweep else {}),
        **({"calibrated": served} if served is not scores else {}),
        "training": {"steps": sum(h["steps"] for one in run.members for h in one.histories)},
        "members": {
            member.recipe.name: {**own, "folds": member.histories}
            for member, own in zip(run.members, by_member, strict=True)
        },
    }
    return RunScores(reported, ensemble, metrics, {**common, "answers_by": "verdict", **served})
