"""A finished sweep's table, its comparison with the baseline, and its winning recipe."""

from dataclasses import replace
from typing import Any

import numpy as np
import tomli_w

from ad_ray.data.folds import Cohort
from ad_ray.errors import UserError
from ad_ray.evaluation.intervals import Bootstrap
from ad_ray.recipes.schema import Recipe, Task
from ad_ray.recipes.search_space import RECIPE_KEY
from ad_ray.runs.outputs.publish import collect_held_out, load_fold_results
from ad_ray.runs.outputs.results import SweepSummary
from ad_ray.runs.plan import Plan
from ad_ray.storage import write_bytes, write_csv
from ad_ray.sweeps.search import BASELINE, Search, Trial

_COMPARED = ("balanced_accuracy", "auc")
_FEWEST_TO_COMPARE = 5


def conclude_sweep(search: Search, plan: Plan, notes: list[str]) -> tuple[Plan, SweepSummary]:
    """Choose the winner, and write trials.csv and winner.toml.

    Args:
        notes: Warnings for the report, to which this may add one.

    Returns:
        The plan of the winning trial, and what its report should say of the sweep.
    """
    out, trials, cohort = plan.folder.path, search.trials, plan.cohort

    def plan_of(trial: Trial) -> Plan:
        recipes = [search.recipe_of(trial)]
        return replace(plan, recipes=recipes, checkpoints=out / "trials" / trial.key)

    # The choice is made before any held-out logit is read. A tie goes to the earlier trial.
    whole = [trial for trial in trials if trial.status == "ok"]
    winner = max(whole, key=lambda trial: round(trial.score or 0, 12), default=None)
    held_out = {trial.key: _score_held_out(plan_of(trial)) for trial in whole}
    rows = [
        {
            "trial": number,
            **_settings(trial, search),
            **_scores(cohort.classes, held_out.get(trial.key), held_out.get(trials[0].key)),
            "winner": trial is winner,
            "folder": f"trials/{trial.key}",
            "error": trial.error,
        }
        for number, trial in enumerate(trials)
    ]
    write_csv(out / "trials.csv", rows[0], ([*row.values()] for row in rows))
    if not winner:
        raise UserError(f"Every trial failed; trials.csv has the causes. {trials[0].error}")
    write_bytes(out / "winner.toml", _as_toml(search.recipe_of(winner), plan.protocol.task))

    comparable = _comparable_classes(cohort)
    if comparable and (few := ", ".join(c for c in cohort.classes if c not in comparable)):
        notes = [*notes, f"The trials' balanced accuracies leave out {few}, for too few people."]
    return plan_of(winner), SweepSummary(
        ranking_people=len(np.unique(cohort.subject[cohort.ranking_rows])),
        has_enough_people=bool(comparable),
        winner=trials.index(winner),
        names=[search.name_of(trial) for trial in trials],
        trials=rows,
        notes=notes,
    )


def _score_held_out(plan: Plan) -> Bootstrap:
    """Its balanced accuracy is over the classes that are large enough to compare."""
    scored = collect_held_out(plan, load_fold_results(plan)).scored
    bootstrap = Bootstrap.of(scored.classes, *scored.at("subject"), plan.cohort.seed)
    recalls = [f"recall_{name}" for name in _comparable_classes(plan.cohort) or scored.classes]
    for values in (bootstrap.scores, bootstrap.resamples):
        values["balanced_accuracy"] = sum(values[key] for key in recalls) / len(recalls)  # type: ignore[assignment]
    return bootstrap


def _comparable_classes(cohort: Cohort) -> list[str]:
    """Resampling two subjects finds no noise in them, so one lucky hit would look like a gain."""
    scored = np.setdiff1d(cohort.subject, cohort.subject[cohort.ranking_rows])
    counts = zip(cohort.classes, cohort.count_subjects(scored), strict=True)
    enough = [name for name, count in counts if count >= _FEWEST_TO_COMPARE]
    return enough if len(enough) > 1 else []


def _settings(trial: Trial, search: Search) -> dict[str, Any]:
    recipe = search.recipe_of(trial)
    varied = [key for key in search.space.space if key != RECIPE_KEY]
    return {
        RECIPE_KEY: recipe.name,
        **{key: getattr(recipe, key, BASELINE.get(key)) for key in ("imbalance", *varied)},
        "status": trial.status,
        "score": None if trial.error else trial.score,
        "folds": len(trial.fold_scores),
    }


def _scores(
    classes: list[str], ours: Bootstrap | None, baseline: Bootstrap | None
) -> dict[str, float | None]:
    shown = [*_COMPARED, "accuracy", *(f"recall_{name}" for name in classes)]
    scores = {key: ours.scores.get(key) if ours else None for key in shown}
    for key in _COMPARED:
        gain, (low, high) = (
            ours.gain_over(baseline, key) if ours and baseline else (None, [None] * 2)
        )
        scores |= {f"{key}_gain": gain, f"{key}_gain_low": low, f"{key}_gain_high": high}
    return scores


def _as_toml(recipe: Recipe, task: Task | None) -> bytes:
    """Without the paper's claim and citation, which were for other settings."""
    dropped: Any = {
        "citation": True,
        "choices": True,
        "paper": {"claim", "variants", "comparisons"},
    }
    fields = recipe.model_dump(mode="json", exclude=dropped, exclude_none=True)
    fields["description"] = f"The winner of a sweep over {recipe.name}"
    return tomli_w.dumps({**fields, "task": task or recipe.task}).encode()
