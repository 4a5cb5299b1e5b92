"""`demo`: the same as `run`, on generated phantoms."""

from ad_ray.data.phantoms import DEMO_SUBJECTS, write_phantoms
from ad_ray.errors import UserError
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.loading import load_recipes
from ad_ray.runs.config import RunConfig
from ad_ray.runs.inputs import check_inputs
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.run_folder import open_run_folder
from ad_ray.storage import locate
from ad_ray.workflows.run import GPU_RECIPES, train_and_publish


def run_demo(paths: RunPaths, config: RunConfig, reporter: Reporter) -> None:
    """Write the phantoms to `paths.data`, and train on them. They are the same for every seed."""
    phantoms = locate(paths.data)
    with open_run_folder(paths.out) as folder:
        if folder.settings is None:
            reporter.say(f"Generating {sum(DEMO_SUBJECTS.values())} synthetic phantom brains.")
            write_phantoms(phantoms, DEMO_SUBJECTS)
        elif not phantoms.exists():
            raise UserError(f"{paths.out} holds a run on other data; choose another --out.")
        recipes = load_recipes(GPU_RECIPES, config.overrides)
        train_and_publish(folder, check_inputs(paths, config, recipes), config, reporter)
