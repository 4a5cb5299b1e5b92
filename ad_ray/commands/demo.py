"""The main job on generated phantoms."""

from ad_ray.commands.run import GPU_RECIPES, run_study_in
from ad_ray.data.phantoms import DEMO_PEOPLE, write_phantoms
from ad_ray.errors import UserError
from ad_ray.pipeline.places import Places
from ad_ray.pipeline.plan import Study
from ad_ray.pipeline.reporter import Reporter
from ad_ray.pipeline.run_folder import open_run_folder
from ad_ray.pipeline.start import Start
from ad_ray.recipes.loading import load_recipes
from ad_ray.storage import locate


def run_demo(places: Places, study: Study, reporter: Reporter) -> None:
    """Writes the phantoms to `places.data`. They are the same for every seed."""
    phantoms = locate(places.data)
    with open_run_folder(places.out) as folder:
        if folder.settings is None:
            reporter.say(f"Generating {sum(DEMO_PEOPLE.values())} synthetic phantom brains.")
            write_phantoms(phantoms, DEMO_PEOPLE)
        elif not phantoms.exists():
            raise UserError(f"{places.out} holds a run on other data; choose another --out.")
        recipes = load_recipes(GPU_RECIPES, study.overrides)
        run_study_in(folder, Start.checked(places, study, recipes, reporter), study)
