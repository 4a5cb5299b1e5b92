"""`audit`: the manifest and a page of findings, with no training."""

from collections.abc import Sequence

from ad_ray.data.preprocess import check_steps
from ad_ray.errors import UserError
from ad_ray.pipeline.intake.audit import Scope, audit_source
from ad_ray.pipeline.intake.pixels import decoders
from ad_ray.pipeline.outputs.exhibits import data_exhibits
from ad_ray.pipeline.places import Places
from ad_ray.pipeline.reporter import Reporter
from ad_ray.pipeline.run_folder import open_run_folder
from ad_ray.recipes.loading import load_recipes
from ad_ray.report.page import render_audit
from ad_ray.report.verdicts import audit_verdict
from ad_ray.storage import write_bytes


def run_audit(places: Places, recipes: Sequence[str], reporter: Reporter) -> None:
    """Where the people cannot be found, all the rest is written before the error."""
    settings = [recipe.preprocessing for recipe in load_recipes(recipes)]
    for one in settings:
        check_steps(one)
    source, cache = places.read_source(needs_labels=False), places.open_cache()
    with open_run_folder(places.out) as folder:
        if folder.settings:
            raise UserError(f"{places.out} holds a training run; choose another --out.")
        with decoders(source, places.address, folder.path / "logs", reporter):
            scope = Scope(settings, inspects=True, copies_for=settings, needs_people=False)
            audit = audit_source(source, cache, scope, reporter)
        audit.write(folder.path)
        page = render_audit(audit.summary, data_exhibits(source, audit), places.command)
        write_bytes(folder.path / "report.html", page.encode())
    reporter.say(audit_verdict(audit.summary))
    reporter.say(f"Report:   {places.out / 'report.html'}\nManifest: {places.out / 'manifest.csv'}")
    if problem := audit.summary["people_from"].get("problem"):
        raise UserError(problem)
