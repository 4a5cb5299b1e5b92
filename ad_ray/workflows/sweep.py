"""`sweep`: many variants of a recipe on the same folds, ranked on subjects who are never scored."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from ad_ray.auditing.audit import Scope
from ad_ray.data.folds import Cohort
from ad_ray.distributed.capacity import Cluster, WorkerResources
from ad_ray.errors import UserError
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.loading import load_recipes, with_changes
from ad_ray.recipes.schema import Recipe
from ad_ray.recipes.search_space import RECIPE_KEY, Point, SearchSpace, parse_search_space
from ad_ray.runs.outputs.portrait import portray
from ad_ray.runs.outputs.publish import small_class_notes
from ad_ray.runs.outputs.results import small_classes
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.plan import Plan, RunConfig, describe_recipes
from ad_ray.runs.run_folder import open_run_folder
from ad_ray.runs.start import Start
from ad_ray.runs.workshop import Workshop
from ad_ray.storage import Location
from ad_ray.sweeps.objective import SweepObjective
from ad_ray.sweeps.results import write_sweep
from ad_ray.sweeps.search import Search, Trial
from ad_ray.training.imbalance import STRATEGIES

_SMALL_TRIALS_A_GPU = 4
_BALANCED = 1.2  # The largest class's subjects over the smallest's.


@dataclass(frozen=True)
class _Variants:
    """The recipes of a search space by the names that it uses; the first is the baseline's."""

    recipes: dict[str, Recipe]

    def at(self, point: Point) -> Recipe:
        recipe = self.recipes[point.get(RECIPE_KEY, next(iter(self.recipes)))]
        return with_changes(recipe, {k: v for k, v in point.items() if hasattr(recipe, k)})

    def extremes(self, space: SearchSpace) -> list[Recipe]:
        """A value that no recipe can take is refused here, before any work."""
        tried = list(self.recipes.values())
        for key, value in space.extremes():
            owners = [r for r in self.recipes.values() if key in type(r).model_fields]
            if not owners and key != RECIPE_KEY:
                raise UserError(
                    f"The sweep varies {key}, which is no key of {' or '.join(self.recipes)}. "
                    "Choose another --recipe or --space."
                )
            tried += [with_changes(recipe, {key: value}) for recipe in owners]
        return list(dict.fromkeys(tried))


def run_sweep(
    paths: RunPaths,
    config: RunConfig,
    space_file: Location | None,
    parallel: int | None,
    reporter: Reporter,
) -> None:
    config = replace(config, command="sweep")
    space = SearchSpace(space={"imbalance": list(STRATEGIES)})
    if space_file:
        space = parse_search_space(str(space_file), space_file.read_bytes())
    fixed = {change.partition("=")[0].strip() for change in config.overrides}
    if varied := fixed & {"imbalance", *space.space}:
        raise UserError(f"The sweep sets {min(varied)} itself; give its values in --space.")
    if "validation_share" in {*fixed, *space.space}:
        raise UserError("A sweep validates on its ranking people; leave out validation_share.")
    names = list(
        dict.fromkeys([*config.recipes, *(str(v) for k, v in space.extremes() if k == RECIPE_KEY)])
    )
    variants = _Variants(dict(zip(names, load_recipes(names, config.overrides), strict=True)))
    start = Start.checked(paths, config, variants.extremes(space), reporter)

    with open_run_folder(paths.out) as folder:
        recipes = folder.as_recorded(list(variants.recipes.values()), config.overrides)
        variants = _Variants(dict(zip(names, recipes, strict=True)))
        own = {"search": space.model_dump(mode="json"), **config.settings(start.source.images)}
        folder.require_same({**own, **describe_recipes(recipes)})
        with start.on_ray(folder, config.workers or 1, config.gpu) as (cluster, resources):
            # Augmented copies are themselves an imbalance strategy, so they stay out.
            scope = Scope([recipe.preprocessing for recipe in recipes], splits=config.splits)
            workshop = start.open_workshop(scope)
            reporter.say(config.choose_task(recipes[0], workshop.audit)[1])
            plan = workshop.plan(folder, config, recipes)
            plan = replace(plan, cohort=plan.cohort.with_selection_set())
            folder.claim({**own, **workshop.settings(plan)})
            workshop.audit.write(folder.path)
            notes = _balance_notes(plan.cohort) if "imbalance" in space.space else []
            for note in notes + small_class_notes(small_classes(plan)):
                reporter.say(note)
            search = Search(space, variants.at, folder.path / "trials" / "trials.json", config.seed)
            with ThreadPoolExecutor(1) as meanwhile:
                portrait = meanwhile.submit(portray, plan, workshop)
                if search.left:
                    _run(
                        search,
                        plan,
                        workshop,
                        cluster,
                        _trial_resources(resources, recipes),
                        parallel,
                    )
        reporter.say(write_sweep(search, plan, workshop, portrait.result(), notes))
    for title, name in (("Report", "report.html"), ("Recipe", "winner.toml"), ("Model", "model")):
        reporter.say(f"{title + ':':<8}{folder.path / name}")


def _balance_notes(cohort: Cohort) -> list[str]:
    subjects, images = np.bincount(cohort.subject_label), np.bincount(cohort.label)
    if max(counts.max() / counts.min() for counts in (subjects, images)) > _BALANCED:
        return []
    return [
        f"This task has no imbalance to correct ({' and '.join(map(str, subjects))} people), so "
        "the strategies can differ by little more than noise."
    ]


def _trial_resources(resources: WorkerResources, recipes: Sequence[Recipe]) -> WorkerResources:
    """Trials side by side use cores better than threads do, and give the same sums anywhere."""
    is_large = resources.workers > 1 or any(recipe.backbones for recipe in recipes)
    return WorkerResources(
        resources.workers, 1, resources.gpus if is_large else resources.gpus / _SMALL_TRIALS_A_GPU
    )


def _run(
    search: Search,
    plan: Plan,
    workshop: Workshop,
    cluster: Cluster,
    resources: WorkerResources,
    parallel: int | None,
) -> None:
    from ad_ray.distributed.tune import run_trials

    reporter, folder = workshop.reporter, plan.folder
    if finished := search.size - search.left:
        reporter.say(f"Resuming: {finished} of {search.size} trials are already finished.")
    tensors = {r.preprocessing: workshop.tensor(r.preprocessing) for r in plan.recipes}
    objective = SweepObjective(plan.cohort, tensors, workshop.weights, folder.path / "trials")
    with reporter.progress(f"{search.size} trials of {plan.folds} folds") as advance:

        def show(changed: Trial) -> None:
            if changed.status == "failed":
                reporter.say(f"{search.name_of(changed)} failed. {changed.error}")
            done = [
                len(t.fold_scores) / plan.folds if t.status == "unfinished" else 1
                for t in search.trials
            ]
            advance(sum(done) / search.size)

        run_trials(search, objective, folder.record, cluster, resources, parallel, show)
