"""A model's answers for another cohort, as it gives them in use, and their scores."""

from typing import Any
from warnings import catch_warnings

import numpy as np

from ad_ray.data.classes import control_class
from ad_ray.evaluation.beside_age import with_age_metrics
from ad_ray.evaluation.ensemble import Answers, CalibratedPredictions
from ad_ray.evaluation.subgroups import subgroup_metrics
from ad_ray.evaluation.summary import BOTH_LEVELS, describe_scoring
from ad_ray.external.ages import age_notes, describe_adjustment
from ad_ray.external.checks import CohortChecks
from ad_ray.external.cohort import ExternalCohort
from ad_ray.external.overlap import overlap_notes
from ad_ray.inference.answer import Answer
from ad_ray.inference.bundle import Bundle
from ad_ray.inference.predictor import MOST_FOREIGN_SHARE, Predictor
from ad_ray.progress.reporter import Reporter

SEED = 0


def predict_cohort(
    predictor: Predictor, cohort: ExternalCohort, reporter: Reporter
) -> CalibratedPredictions:
    """Answer for every subject and every slice, in the classes that model and cohort share."""
    index, answers = predictor.bundle.index, ask_model(predictor, cohort, reporter)
    # `of_answer` adds the model's classes up into the scored ones.
    classes, of_answer = cohort.relation.classes, cohort.relation.of_answer
    scored_as = dict(zip(index.classes, of_answer.argmax(axis=1), strict=True))
    first = [rows[0] for rows in cohort.rows_by_visit()]
    fitted = index.calibration_for(has_age=cohort.table["age"].notna().any())
    levels = {
        "subject": (cohort.label[first], cohort.subject[first], fitted.person if fitted else None),
        "slice": (cohort.label, cohort.subject, fitted.slice if fitted else None),
    }
    by_level = {
        level: Answers(
            label,
            subject,
            np.array([[*a.probabilities.values()] for a in answers[level]]) @ of_answer,
            np.array([[c in (a.plausible or ()) for c in classes] for a in answers[level]]),
            np.array([scored_as[a.label] for a in answers[level]]),
            calibration,
        )
        for level, (label, subject, calibration) in levels.items()
    }
    names = [member.recipe.name for member in index.members]
    return CalibratedPredictions(
        classes, cohort.label, cohort.subject, names, by_level, visits=cohort.visits
    )


def external_metrics(
    bundle: Bundle, cohort: ExternalCohort, checks: CohortChecks, predictions: CalibratedPredictions
) -> dict[str, Any]:
    """Return the content of metrics.json."""
    classes = predictions.classes
    present = [classes[index] for index in np.unique(cohort.label)]
    metrics = {
        "protocol": "external",
        "model": bundle.id,
        "synthetic": cohort.audit.summary["synthetic"],
        **describe_scoring(classes, SEED),
        "auc_of": describe_scoring(present, SEED)["auc_of"],
        "foreign_share": checks.foreign_share,
        "overlap_checked_by": checks.overlap_checked_by,
        "age_adjustment": describe_adjustment(bundle, cohort),
        "answers_by": "verdict",
        **predictions.summarize(BOTH_LEVELS, SEED),
        **subgroup_metrics(predictions, cohort.table, SEED),
        "baseline": predictions.summarize_baseline(BOTH_LEVELS, SEED),
    }
    if bundle.index.calibration and classes == bundle.index.classes:
        metrics["ensemble"] = _describe_answers(predictions, control_class(present) is not None)
    return with_age_metrics(metrics, predictions, cohort.table, SEED)


def external_notes(bundle: Bundle, cohort: ExternalCohort, checks: CohortChecks) -> list[str]:
    """Return what a reader of the scores should be warned of."""
    unfit = "Do not rely on these scores: the model's input check refuses this cohort."
    return [
        *[unfit] * (checks.foreign_share > MOST_FOREIGN_SHARE),
        *["The model was trained on phantoms."] * bundle.card["synthetic"],
        *["The model was trained on shuffled diagnoses."] * bundle.card["shuffled"],
        *cohort.relation.notes,
        *age_notes(bundle, cohort),
        *overlap_notes(checks.overlap_checked_by, cohort.table["subject"].unique()),
    ]


def ask_model(
    predictor: Predictor, cohort: ExternalCohort, reporter: Reporter
) -> dict[str, list[Answer]]:
    """Return, by level, the answer for each visit and for each slice."""
    groups, subjects = cohort.rows_by_visit(), []
    by_row: dict[int, Answer] = {}
    with reporter.progress(f"Scoring {cohort.subject.max() + 1:,} people") as advance:
        for rows in groups:
            slices, age = [cohort.slices[row] for row in rows], cohort.table["age"][rows[0]]
            whole, each = predictor.predict_whole_and_each(slices, None if np.isnan(age) else age)
            subjects.append(whole)
            by_row |= dict(zip(rows, each, strict=True))
            advance(len(subjects) / len(groups))
    return {"subject": subjects, "slice": [by_row[row] for row in range(len(cohort.slices))]}


def _describe_answers(predictions: CalibratedPredictions, has_controls: bool) -> dict[str, Any]:
    with catch_warnings(action="ignore"):  # About the specificity, where there are no controls.
        described = predictions.describe()
    for level in () if has_controls else BOTH_LEVELS:
        described[level]["decision"] = None
    return described
