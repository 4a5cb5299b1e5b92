"""The default model with and without the adjustment for age, on unseen subjects, over fold seeds.

TABLE is the label table, with ages. This is the training and scoring of `ad-ray run`, without Ray,
so that the features are computed once for all seeds. By default it trains only tissue-linear, which
answers for whole subjects in a default run; `--recipes tissue-linear small-cnn` trains all of that
run. FOLDER keeps the work, so an interrupted script goes on.

python jobs/benchmarks/age.py DATA TABLE FOLDER [--seeds 11 12 13 14 15] [--shuffled]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

from ad_ray.evaluation.beside_age import with_age_metrics
from ad_ray.evaluation.ensemble import fit_ensemble
from ad_ray.progress.console import ConsoleReporter
from ad_ray.recipes.loading import load_recipes
from ad_ray.runs.audited_data import AuditedData
from ad_ray.runs.config import RunConfig
from ad_ray.runs.inputs import check_inputs
from ad_ray.runs.outputs.publish import collect_held_out, load_fold_results
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.plan import Plan, make_plan
from ad_ray.runs.run_folder import open_run_folder
from ad_ray.runs.training import make_job
from ad_ray.training.cross_validation import cross_validate

# Each row's keys under `age` in metrics.json.
ROWS = {
    "AUC at age 60 or more": ("auc", "60 and over", "auc"),
    "AUC, age-matched": ("auc", "matched", "auc"),
    "AUC, all ages": ("auc", "all", "auc"),
    "Healthy people aged 80 or more who are flagged": ("false_alarms", "80 and over", "share"),
    "Healthy people under 70 who are flagged": ("false_alarms", "under 70", "share"),
    "All healthy people who are flagged": ("false_alarms", "all", "share"),
    "Sensitivity": ("sensitivity", "all", "share"),
}
COLUMNS = {"unadjusted": "unadjusted", "adjusted": "model"}


def score(plan: Plan) -> pd.DataFrame:
    held_out = collect_held_out(plan, load_fold_results(plan))
    if not held_out.unadjusted:
        raise SystemExit(f"The run is not adjusted, because {plan.age_adjustment.reason}.")
    adjusted, unadjusted = (
        fit_ensemble(logits, held_out.table["fold"].to_numpy(), plan.recipes)
        for logits in (held_out.scored, held_out.unadjusted)
    )
    found = with_age_metrics(
        {"subject": {"intervals": {}}}, adjusted, held_out.table, plan.cohort.seed, unadjusted
    )["age"]
    return pd.DataFrame(
        {
            column: {row: found[kind][ages][model][key] for row, (kind, ages, key) in ROWS.items()}
            for column, model in COLUMNS.items()
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "table", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13, 14, 15])
    parser.add_argument("--recipes", nargs="+", default=["tissue-linear"])
    parser.add_argument("--shuffled", action="store_true", help="Shuffle the diagnoses.")
    parser.add_argument("--cache", type=Path)
    given = parser.parse_args()

    config, recipes = RunConfig(shuffled=given.shuffled), load_recipes(given.recipes)
    paths = RunPaths(given.data, given.folder, given.table, given.cache)
    inputs = check_inputs(paths, config, recipes)
    scope = config.protocol_class.audit_scope(recipes, None, with_copies=False)
    data = AuditedData(inputs.source, inputs.cache, scope, ConsoleReporter())
    plans = []
    for seed in given.seeds:
        with open_run_folder(given.folder / f"seed-{seed}{'-shuffled' * given.shuffled}") as folder:
            plans.append(
                make_plan(folder, replace(config, seed=seed), recipes, data, inputs.weights)
            )
            folder.claim(plans[-1].settings)
    jobs = [make_job(plan, recipe, inputs.weights) for recipe in recipes for plan in plans]
    cross_validate(jobs, torch.device("cpu"), lambda *_: None)

    scores = pd.concat({plan.cohort.seed: score(plan) for plan in plans}, names=["seed", "score"])
    print(f"Task: {plans[0].protocol.task}. Seeds: {', '.join(map(str, given.seeds))}.")
    print(scores.groupby("score", sort=False).agg(["mean", "min", "max"]).round(3).to_string())


if __name__ == "__main__":
    main()
