"""`evaluate`: score a finished model on another labelled cohort."""

from dataclasses import replace

from ad_ray.auditing.audit import Scope, audit_source
from ad_ray.auditing.pixels import decoders
from ad_ray.data.classes import relate_classes
from ad_ray.data.source import hash_table
from ad_ray.data.target import separate_target
from ad_ray.errors import UserError
from ad_ray.evaluation.summary import BOTH_LEVELS
from ad_ray.external.checks import Waivers, check_cohort, require_fingerprints, require_preparable
from ad_ray.external.cohort import ExternalCohort
from ad_ray.external.regression import relate_target, score_regression
from ad_ray.external.scoring import external_metrics, external_notes, predict_cohort
from ad_ray.inference.predictor import Predictor
from ad_ray.progress.reporter import Reporter
from ad_ray.report.headlines import headline
from ad_ray.report.page import ReportContent
from ad_ray.report.pictures import Illustrations
from ad_ray.runs.outputs.examples import data_examples, worst_mistakes
from ad_ray.runs.outputs.files import provenance_of, write_predictions, write_report
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.run_folder import open_run_folder
from ad_ray.storage import write_json


def run_evaluation(
    predictor: Predictor,
    paths: RunPaths,
    waivers: Waivers,
    reporter: Reporter,
    prevalence: tuple[float, ...] = (),
) -> None:
    """Audit the cohort, check that it is new to the model, and score the model's answers."""
    bundle = predictor.bundle
    fingerprints = require_fingerprints(bundle, waivers)
    column = bundle.index.regression.target if bundle.index.regression else None
    if column and prevalence:
        raise UserError("--prevalence is only for classifiers, and this model is a regression.")
    listed = paths.read_source(target=column)
    cache = replace(paths.open_cache(), chain=predictor.chain)
    require_preparable(predictor, listed, waivers)
    source, target = separate_target(listed, column) if column else (listed, None)
    labels = source.images["label"].tolist()
    relation = relate_target(target) if target else relate_classes(bundle.index.classes, labels)
    settings = {
        "command": "evaluate",
        "model": bundle.id,
        "data": hash_table(listed.images),
        **paths.criteria.settings(),
    }
    with open_run_folder(paths.out) as folder:
        out, preprocessing = folder.path, predictor.preprocessings
        folder.require_same(settings)
        originals = source.without_copies()
        with decoders(originals, paths.address, out / "logs", reporter):
            audit = audit_source(source, cache, Scope(preprocessing, inspects=True), reporter)
        cohort = ExternalCohort.load(cache, audit, predictor, relation)
        checks = check_cohort(predictor, fingerprints, cohort, waivers, out)
        folder.claim(settings)
        (out / "report.html").unlink(missing_ok=True)
        audit.write(out, paths.command)
        if target:
            provenance = provenance_of(paths.command, listed)
            return score_regression(predictor, cohort, checks, target, out, provenance, reporter)

        predictions = predict_cohort(predictor, cohort, reporter)
        metrics = external_metrics(bundle, cohort, checks, predictions)
        write_predictions(out, cohort.table, predictions, BOTH_LEVELS)
        write_json(out / "metrics.json", metrics)

        notes = external_notes(bundle, cohort, checks)
        recipes = [member.recipe for member in bundle.index.members]
        every_note = notes + audit.summary["notes"]
        content = ReportContent(metrics, audit.summary, every_note, recipes, predictions)
        examples = data_examples(audit)
        examples["mistakes"] = worst_mistakes(audit.slices, cohort.table, predictions)
        write_report(out, content, Illustrations(examples), paths.command, source, prevalence)
    reporter.say(" ".join([headline(metrics), *notes]))
    reporter.say(f"Report: {out / 'report.html'}")
