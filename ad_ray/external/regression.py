"""Score a regression on another cohort, by the answers that it gives in use."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ad_ray.data.classes import Relation
from ad_ray.data.target import Target
from ad_ray.evaluation.regression.scores import Baselines, Estimates, describe_estimates
from ad_ray.external.checks import CohortChecks
from ad_ray.external.cohort import ExternalCohort
from ad_ray.external.scoring import SEED, ask_model, external_notes
from ad_ray.inference.answer import Answer
from ad_ray.inference.predictor import Predictor
from ad_ray.progress.reporter import Reporter
from ad_ray.report.page import Provenance
from ad_ray.report.regression import RegressionContent
from ad_ray.runs.outputs.examples import data_examples
from ad_ray.runs.regression.files import write_estimates, write_regression_report
from ad_ray.storage import Location, write_json


def relate_target(target: Target) -> Relation:
    """Return the relation of a regression to a cohort, each of which has a single class."""
    return Relation([target.label], {target.label: 0}, np.eye(1), [])


def score_regression(
    predictor: Predictor,
    cohort: ExternalCohort,
    checks: CohortChecks,
    target: Target,
    out: Location,
    provenance: Provenance,
    reporter: Reporter,
) -> None:
    """Answer for every visit and slice, write the scores and the report, and say the result."""
    bundle, audit, images = predictor.bundle, cohort.audit, cohort.audit.usable
    fitted = bundle.index.regression
    assert fitted
    target.require_varied(images)
    cohort = replace(cohort, visits=target.visits(images))
    answers, values = ask_model(predictor, cohort, reporter), target.values(images)
    first = [rows[0] for rows in cohort.rows_by_visit()]
    levels = {
        "subject": _estimates(cohort.subject[first], values[first], answers["subject"]),
        "slice": _estimates(cohort.subject, values, answers["slice"]),
    }
    ages, line = images["age"].to_numpy(float)[first], fitted.age_line
    by_age = line.at(ages) if line else np.full(len(first), np.nan)
    metrics = {
        "protocol": "external",
        "target": target.name,
        "model": bundle.id,
        "synthetic": audit.summary["synthetic"],
        "foreign_share": checks.foreign_share,
        "overlap_checked_by": checks.overlap_checked_by,
        **describe_estimates(levels, Baselines(np.full(len(first), fitted.mean), by_age), SEED),
    }
    write_estimates(out, images, target, levels)
    write_json(out / "metrics.json", metrics)
    notes = external_notes(bundle, cohort, checks)
    content = RegressionContent(
        metrics,
        audit.summary,
        notes + audit.summary["notes"],
        [member.recipe for member in bundle.index.members],
        levels["subject"],
        data_examples(audit),
    )
    reporter.say(" ".join([write_regression_report(out, content, provenance), *notes]))
    reporter.say(f"Report: {out / 'report.html'}")


def _estimates(subject: np.ndarray, values: np.ndarray, answers: Sequence[Answer]) -> Estimates:
    low, high = np.array([one.interval for one in answers]).T
    return Estimates(subject, values, np.array([one.value for one in answers]), (high - low) / 2)
