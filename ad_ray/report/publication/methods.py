"""A methods paragraph, written from what a run recorded of itself."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ad_ray.data.classes import control_class
from ad_ray.recipes.schema import Protocol, Recipe
from ad_ray.report.publication.models import describe_imbalance, describe_inputs, describe_model
from ad_ray.report.wording import count_scored, listing, on_adjustment

_SUBJECTS_FROM = {
    "table": "by the label table",
    "names": "by the files' names",
    "headers": "by the DICOM headers",
    "pixels": "by the similarity of their slices",
}


class Methods(NamedTuple):
    """The paragraph's parts, in order. Each is a few sentences, or empty."""

    data: str
    exclusions: str
    outcome: str
    preparation: str
    design: str
    models: str
    imbalance: str
    age: str
    answers: str
    statistics: str
    software: str

    @property
    def paragraph(self) -> str:
        return " ".join(filter(None, self))


def write_methods(
    metrics: dict[str, Any],
    audit: dict[str, Any],
    recipes: Sequence[Recipe],
    versions: dict[str, str],
) -> Methods:
    """Describe a run, given the content of its metrics.json and audit.json."""
    is_regression = "target" in metrics
    models = [
        f"{describe_inputs(one, 'volumes' in audit)} {describe_model(one, is_regression)}"
        for one in recipes
    ]
    libraries = ", ".join(f"{name} {versions[name]}" for name in ("torch", "scikit-learn"))
    return Methods(
        " ".join(_data(audit)),
        " ".join(_exclusions(audit)),
        " ".join(_outcome(metrics, audit)),
        " ".join(_preparation(audit)),
        " ".join(_design(metrics, audit, recipes)),
        " ".join(models),
        "" if is_regression else " ".join(map(describe_imbalance, recipes)),
        " ".join(_age(metrics)),
        " ".join(_answers(metrics, recipes)),
        " ".join(_statistics(metrics)),
        f"The scores were computed with ad-ray {versions['ad-ray']} ({libraries}) and the seed "
        f"{metrics['seed']}.",
    )


def _data(audit: dict[str, Any]) -> Iterator[str]:
    kind = "synthetic phantom" if audit["synthetic"] else "brain MRI"
    visits = (audit.get("cohort") or {}).get("everyone", {}).get("visits", 0)
    yield (
        f"We used {audit['images']:,} {kind} slices from "
        f"{count_scored({'count': visits or audit['people'], 'people': audit['people']})}, who "
        f"were told apart {_SUBJECTS_FROM[audit['people_from']['source']]}."
    )


def _exclusions(audit: dict[str, Any]) -> Iterator[str]:
    if not (flow := audit.get("flow")):
        return
    if not (left_out := flow["left_out"]):
        yield "No scan that was found was left out."
        return
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in left_out.items())
    yield f"Of {flow['scans']:,} scans found, {sum(left_out.values()):,} were left out ({reasons})."


def _outcome(metrics: dict[str, Any], audit: dict[str, Any]) -> Iterator[str]:
    if "target" in metrics:
        yield f"The outcome was the label table's {metrics['target']}, as a number."
        if metrics["protocol"] != "external":
            yield "It was standardised on each fold's training people."
    else:
        yield f"The answers were scored in the classes {listing(metrics['classes'])}."
    if days := audit.get("matching_days"):
        yield f"A scan with no rating of its own took the nearest one within {days} days."
    if metrics.get("shuffled"):
        yield "As a control, the outcomes were shuffled between the people."
    if "people" in metrics.get("subject", {}):
        yield (
            "Where a person's outcome or age changed, each visit was scored against its own "
            "outcome. Anyone else's scans were scored together."
        )


def _preparation(audit: dict[str, Any]) -> Iterator[str]:
    if not (volumes := audit.get("volumes")):
        yield "The scans were two-dimensional pictures, and were not stripped or registered here."
    elif volumes["chain"]:
        yield (
            f"The {volumes['used']:,} volumes were skull-stripped with deepbet's networks, "
            "corrected for bias field and registered affinely to the ICBM152 template, unless "
            f"ad-ray had prepared them before (version {volumes['chain']} of its chain). Automatic "
            f"quality control refused {volumes['refused'] or 'no'} more."
        )
    else:
        yield (
            f"The {volumes['used']:,} volumes were cut into slices as they were, without skull "
            "stripping or registration."
        )


def _design(
    metrics: dict[str, Any], audit: dict[str, Any], recipes: Sequence[Recipe]
) -> Iterator[str]:
    if metrics["protocol"] == "external":
        yield f"A finished model ({metrics['model']}) was scored without any refitting."
        checks = listing(metrics["overlap_checked_by"]) if metrics["overlap_checked_by"] else ""
        yield (
            f"A check by {checks} found none of these people in its training data."
            if checks
            else "Whether these people were in its training data was not checked."
        )
    elif metrics["protocol"] == Protocol.PAPER:
        yield from _papers_split(recipes[0])
        yield metrics["warning"]
    else:
        yield from _cross_validation(metrics, audit, recipes)


def _papers_split(recipe: Recipe) -> Iterator[str]:
    paper = recipe.paper
    yield {
        "random": f"After any resampling, a random {paper.test_share:.0%} of the slices were set "
        "aside for testing, whoever they came from.",
        "folders": "The data's train/ folder was used for training, and its test/ folder for "
        "testing.",
        "originals": "The model trained on augmented copies, and was tested on their originals.",
    }[paper.split]
    if not recipe.needs_whole_subject:
        yield (
            "Some of the training slices were kept for validation."
            if paper.validation_share
            else "The test slices also served for validation."
        )


def _cross_validation(
    metrics: dict[str, Any], audit: dict[str, Any], recipes: Sequence[Recipe]
) -> Iterator[str]:
    if sweep := metrics.get("sweep"):
        yield (
            f"First, {sweep['ranking_people']:,} people were set aside. They served for validation "
            f"and to rank {len(sweep['trials'])} trials by balanced accuracy, and were not scored. "
            f"The scores are those of the winning trial, “{sweep['names'][sweep['winner']]}”."
        )
    folds = f"drawn at random and stratified by {'outcome' if 'target' in metrics else 'class'}"
    folds = f"taken from {metrics['splits']}" if metrics.get("splits") else folds
    yield (
        f"We scored {count_scored(metrics['subject'])} by {metrics['folds']}-fold cross-validation "
        f"over people, with the folds {folds}. All of a person's scans were in one fold."
    )
    if repeats := metrics.get("repeats"):
        yield (
            f"The cross-validation was run {repeats['count']} times with different folds. Unless "
            "they are called means over the repeats, the scores are those of the first."
        )
    for recipe in () if sweep else recipes:
        if share := recipe.validation_share:
            yield f"{recipe.name} kept {share:.0%} of each fold's training people for validation."
    on_slices = [recipe.name for recipe in recipes if not recipe.needs_whole_subject]
    if on_slices and (audit.get("copies") or {}).get("traced"):
        yield (
            f"{listing(on_slices)} also trained on the data's augmented copies of the training "
            "people."
        )


def _age(metrics: dict[str, Any]) -> Iterator[str]:
    adjustment = metrics.get("age_adjustment") or {}
    yield on_adjustment(metrics)
    if how := adjustment.get("how"):
        yield how
    if adjustment.get("adjusted") and (unknown := metrics.get("age", {}).get("unknown")):
        rows = "visits" if "people" in metrics["subject"] else "people"
        yield f"No age was known for {unknown:,} of the {rows}; their answers are unadjusted."


def _answers(metrics: dict[str, Any], recipes: Sequence[Recipe]) -> Iterator[str]:
    if "subject" not in metrics:
        yield "Each slice was answered with its likeliest class."
        return
    unit = "visit" if "people" in metrics["subject"] else "person"
    if metrics["protocol"] == "external":
        yield f"Each {unit} was answered from all the slices, as the saved model answers in use."
        return
    if "target" in metrics:
        yield f"Predictions were averaged over each {unit}'s slices."
        if len(recipes) > 1:
            yield "Each fold's models were combined with weights fitted to the other folds."
        yield (
            f"Each prediction has a {metrics['stated_coverage']:.0%} conformal interval, from the "
            "absolute errors in the other folds."
        )
        return
    yield f"Logits were averaged over each {unit}'s slices."
    if metrics["answers_by"] != "verdict":
        yield "The answer was the likeliest class, without calibration."
        return
    if len(recipes) > 1:
        yield "Each fold's models were weighted and calibrated on the other folds' predictions."
    else:
        yield "The AUC is of the model's own probabilities."
        yield "Each fold's answers came from a calibration on the other folds' predictions."
    if (control := control_class(metrics["classes"])) is None:
        yield "The answer was the likeliest class."
    else:
        yield (
            f"The answer was {metrics['classes'][control]} unless the probability of anything else "
            "exceeded its prevalence in those other folds."
        )


def _statistics(metrics: dict[str, Any]) -> Iterator[str]:
    if "target" in metrics:
        yield (
            "We report the mean absolute error, the root mean squared error, R² and the "
            "correlation, beside those of the training mean"
            f"{' and of age alone' * bool(metrics.get('age_alone'))}."
        )
    else:
        yield (
            f"We report the AUC ({metrics['auc_of']}), accuracy, balanced accuracy, Cohen's κ and "
            "Matthews' correlation, with ROC, precision–recall and calibration curves."
        )
    age = metrics.get("age", {})
    if "matched" in age.get("auc", {}):
        yield (
            f"The age-matched AUC counts only pairs within {age['within_years']} years of each "
            "other, and was compared with that of age alone on the same resamples."
        )
    intervals = metrics["intervals"]
    yield (
        f"The {intervals['confidence']:.0%} intervals are percentiles of "
        f"{intervals['resamples']:,} bootstrap resamples of the people, without refitting."
    )
    if "subject" in metrics and control_class(metrics.get("classes", [])) is not None:
        shares = "false alarms and sensitivity by age, and for the " * ("false_alarms" in age)
        yield f"For the {shares}predictive values, they come from Jeffreys posteriors instead."
