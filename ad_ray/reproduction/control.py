"""The table's control: a nearest neighbour on thumbnails, which learns nothing."""

from typing import Any

from ad_ray.evaluation.nearest_neighbour import nearest_neighbour_logits
from ad_ray.preprocessing.steps import THUMBNAIL
from ad_ray.recipes.loading import load_recipes
from ad_ray.recipes.schema import Task
from ad_ray.reproduction.experiments import COLUMNS, config_for
from ad_ray.runs.audited_data import AuditedData
from ad_ray.runs.config import RunConfig


def score_control(data: AuditedData, config: RunConfig) -> dict[str, dict[str, Any]]:
    """Return the control's scores for each column, laid out as in a run's metrics.json."""
    # It only says how to split: nothing is resampled, and a paper's split is a random 80/20.
    (recipe,) = load_recipes(["tissue-linear"], ["paper.validation_share=0"])
    recipe = recipe.model_copy(update={"task": Task.FOUR_STAGE, "preprocessing": THUMBNAIL})
    task, metrics = config.choose_task(recipe, data.audit).task, {}
    for column in COLUMNS:
        protocol = config_for(column, config).make_protocol(data, task)
        images, classes = protocol.images(recipe), len(protocol.cohort.classes)
        splits = [protocol.split(recipe, fold) for fold in range(protocol.folds)]
        logits = [nearest_neighbour_logits(images, split, classes) for split in splits]
        held_out = protocol.held_out({recipe: logits})
        scored, levels = held_out.scored, held_out.levels
        metrics[column] = {
            "task": task,
            "overrides": [],
            **(held_out.paper.as_metrics() if held_out.paper else {}),
            "baseline": scored.summarize_baseline(levels, config.seed),
            **scored.summarize(levels, config.seed),
            **held_out.subgroup_metrics(scored, config.seed),
        }
    return metrics
