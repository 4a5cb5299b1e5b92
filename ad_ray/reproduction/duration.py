"""Estimate how long `reproduce` will train."""

import math
from collections.abc import Mapping

import numpy as np

from ad_ray.distributed.capacity import WorkerResources
from ad_ray.runs.plan import Plan
from ad_ray.training.duration import Workload
from ad_ray.training.imbalance import strategy_of


def describe_time(papers: Mapping[str, list[Plan]], resources: WorkerResources) -> str:
    """Time a few steps of each plan on a worker, and say how long each paper should take."""
    from ad_ray.distributed.estimate import estimate_on

    owners = [paper for paper, plans in papers.items() for _ in plans]
    workloads = [_workload(plan) for plans in papers.values() for plan in plans]
    seconds = dict.fromkeys(papers, 0.0)
    for paper, own in zip(owners, estimate_on(resources, workloads), strict=True):
        seconds[paper] += own
    each = ", ".join(f"{paper} {_in_words(own)}" for paper, own in seconds.items())
    return (
        f"Training should take about {_in_words(sum(seconds.values()))} here, or less where it "
        f"stops early: {each}. You can interrupt it, and go on later with the same command."
    )


def _workload(plan: Plan) -> Workload:
    """Counts the rows without making the splits, which for SMOTE takes minutes."""
    (recipe,), counts = plan.recipes, np.bincount(plan.cohort.label)
    rows = plan.protocol.estimate_training_rows(recipe, strategy_of(recipe).count_rows(counts))
    folds = len(plan.unfinished(recipe))
    return Workload(recipe, len(counts), int(counts.sum()), round(rows * folds))


def _in_words(seconds: float) -> str:
    return f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{math.ceil(seconds / 60)} min"
