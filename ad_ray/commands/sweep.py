"""`sweep`: many variants of a recipe on the same folds, ranked on people who are never scored."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from ad_ray.commands.sweep_results import name_of, write_sweep
from ad_ray.data.folds import Cohort
from ad_ray.distributed.capacity import Cluster, Crew
from ad_ray.errors import UserError
from ad_ray.evaluation.arena import Arena
from ad_ray.pipeline.intake.audit import Scope
from ad_ray.pipeline.outputs.portrait import portray
from ad_ray.pipeline.outputs.publish import small_class_notes
from ad_ray.pipeline.outputs.results import small_classes
from ad_ray.pipeline.places import Places
from ad_ray.pipeline.plan import Plan, Study, describe_recipes
from ad_ray.pipeline.reporter import Reporter
from ad_ray.pipeline.run_folder import open_run_folder
from ad_ray.pipeline.start import Start
from ad_ray.pipeline.workshop import Workshop
from ad_ray.recipes.loading import load_recipes, with_changes
from ad_ray.recipes.schema import Recipe
from ad_ray.recipes.search_space import RECIPE_KEY, Point, SearchSpace, parse_search_space
from ad_ray.storage import Location
from ad_ray.training.imbalance import STRATEGIES
from ad_ray.training.search import Search, Trial

_SMALL_TRIALS_A_GPU = 4
_BALANCED = 1.2  # The largest class's people over the smallest's.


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
    places: Places,
    study: Study,
    space_file: Location | None,
    parallel: int | None,
    reporter: Reporter,
) -> None:
    study = replace(study, command="sweep")
    space = SearchSpace(space={"imbalance": list(STRATEGIES)})
    if space_file:
        space = parse_search_space(str(space_file), space_file.read_bytes())
    fixed = {change.partition("=")[0].strip() for change in study.overrides}
    if varied := fixed & {"imbalance", *space.space}:
        raise UserError(f"The sweep sets {min(varied)} itself; give its values in --space.")
    if "validation_share" in {*fixed, *space.space}:
        raise UserError("A sweep validates on its ranking people; leave out validation_share.")
    names = list(
        dict.fromkeys([*study.recipes, *(str(v) for k, v in space.extremes() if k == RECIPE_KEY)])
    )
    variants = _Variants(dict(zip(names, load_recipes(names, study.overrides), strict=True)))
    start = Start.checked(places, study, variants.extremes(space), reporter)

    with open_run_folder(places.out) as folder:
        recipes = folder.as_recorded(list(variants.recipes.values()), study.overrides)
        variants = _Variants(dict(zip(names, recipes, strict=True)))
        own = {"search": space.model_dump(mode="json"), **study.settings(start.source.images)}
        folder.require_same({**own, **describe_recipes(recipes)})
        with start.on_ray(folder, study.workers or 1, study.gpu) as (cluster, crew):
            # Augmented copies are themselves an imbalance strategy, so they stay out.
            scope = Scope([recipe.preprocessing for recipe in recipes], splits=study.splits)
            workshop = start.open_workshop(scope)
            reporter.say(study.choose_task(recipes[0], workshop.audit)[1])
            plan = workshop.plan(folder, study, recipes)
            plan = replace(plan, cohort=plan.cohort.with_ranking_people())
            folder.claim({**own, **workshop.settings(plan)})
            workshop.audit.write(folder.path)
            notes = _balance_notes(plan.cohort) if "imbalance" in space.space else []
            for note in notes + small_class_notes(small_classes(plan)):
                reporter.say(note)
            search = Search(space, variants.at, folder.path / "trials" / "trials.json", study.seed)
            with ThreadPoolExecutor(1) as meanwhile:
                portrait = meanwhile.submit(portray, plan, workshop)
                if search.left:
                    _run(search, plan, workshop, cluster, _trial_crew(crew, recipes), parallel)
        reporter.say(write_sweep(search, plan, workshop, portrait.result(), notes))
    for title, name in (("Report", "report.html"), ("Recipe", "winner.toml"), ("Model", "model")):
        reporter.say(f"{title + ':':<8}{folder.path / name}")


def _balance_notes(cohort: Cohort) -> list[str]:
    people, images = np.bincount(cohort.person_label), np.bincount(cohort.label)
    if max(counts.max() / counts.min() for counts in (people, images)) > _BALANCED:
        return []
    return [
        f"This task has no imbalance to correct ({' and '.join(map(str, people))} people), so the "
        "strategies can differ by little more than noise."
    ]


def _trial_crew(crew: Crew, recipes: Sequence[Recipe]) -> Crew:
    """Trials side by side use cores better than threads do, and give the same sums anywhere."""
    is_large = crew.workers > 1 or any(recipe.backbones for recipe in recipes)
    return Crew(crew.workers, 1, crew.gpus if is_large else crew.gpus / _SMALL_TRIALS_A_GPU)


def _run(
    search: Search,
    plan: Plan,
    workshop: Workshop,
    cluster: Cluster,
    crew: Crew,
    parallel: int | None,
) -> None:
    from ad_ray.distributed.tune import run_trials

    reporter, folder = workshop.reporter, plan.folder
    if finished := search.size - search.left:
        reporter.say(f"Resuming: {finished} of {search.size} trials are already finished.")
    tensors = {r.preprocessing: workshop.tensor(r.preprocessing) for r in plan.recipes}
    arena = Arena(plan.cohort, tensors, workshop.weights, folder.path / "trials")
    with reporter.progress(f"{search.size} trials of {plan.folds} folds") as advance:

        def show(changed: Trial) -> None:
            if changed.status == "failed":
                reporter.say(f"{name_of(changed, search)} failed. {changed.error}")
            done = [
                len(t.fold_scores) / plan.folds if t.status == "unfinished" else 1
                for t in search.trials
            ]
            advance(sum(done) / search.size)

        run_trials(search, arena, folder.record, cluster, crew, parallel, show)
