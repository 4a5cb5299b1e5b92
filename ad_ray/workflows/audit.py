"""`audit`: the manifest and a page of findings, with no training."""

from collections.abc import Sequence

from ad_ray.auditing.audit import Scope, audit_source
from ad_ray.auditing.pixels import decoders
from ad_ray.errors import UserError
from ad_ray.preprocessing.steps import check_preprocessing
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.loading import load_recipes
from ad_ray.report.headlines import audit_headline
from ad_ray.report.page import render_audit
from ad_ray.runs.outputs.examples import data_examples
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.run_folder import open_run_folder
from ad_ray.storage import write_bytes


def run_audit(paths: RunPaths, recipes: Sequence[str], reporter: Reporter) -> None:
    """Audit the scans, and fill the cache for any `recipes`.

    Where the subjects cannot be found, everything else is written before the error is raised.
    """
    settings = [recipe.preprocessing for recipe in load_recipes(recipes)]
    for one in settings:
        check_preprocessing(one)
    source, cache = paths.read_source(needs_labels=False), paths.open_cache()
    with open_run_folder(paths.out) as folder:
        if folder.settings:
            raise UserError(f"{paths.out} holds a training run; choose another --out.")
        with decoders(source, paths.address, folder.path / "logs", reporter):
            scope = Scope(settings, inspects=True, copies_for=settings, needs_subjects=False)
            audit = audit_source(source, cache, scope, reporter)
        audit.write(folder.path)
        page = render_audit(audit.summary, data_examples(audit), paths.command)
        write_bytes(folder.path / "report.html", page.encode())
    reporter.say(audit_headline(audit.summary))
    reporter.say(f"Report:   {paths.out / 'report.html'}\nManifest: {paths.out / 'manifest.csv'}")
    if problem := audit.summary["people_from"].get("problem"):
        raise UserError(problem)
