"""The TRIPOD+AI checklist (Collins et al., BMJ 2024, doi 10.1136/bmj-2023-078378), partly filled.

The numbers are the statement's. The words are ours, and do not replace it.
"""

from typing import Any, NamedTuple

from ad_ray.report.publication.methods import Methods
from ad_ray.report.wording import count_scored, listing

# For each item, its topic, and what is left for the author to write.
_ITEMS = {
    "1": ("Title", "Name the kind of study, the population and the outcome."),
    "2": ("Abstract", "Follow the statement's own checklist for abstracts."),
    "3a": ("Context", "Say why the model is needed, and which models exist."),
    "3b": ("Intended use", "Say who it is for, who would use it, and at what point of care."),
    "3c": ("Inequalities", "Say which groups are known to fare worse."),
    "4": ("Objectives", "Say what the study set out to do."),
    "5a": ("Source of data", "Name the cohort, why it was chosen, and whom it represents."),
    "5b": ("Dates", "Say when people were recruited and scanned."),
    "6a": ("Setting", "Say what kind of centres took part, how many, and where."),
    "6b": ("Eligibility", "Give the cohort's own criteria for taking part."),
    "6c": ("Treatments", "Name any treatment that could matter."),
    "7": ("Preparation", "Add whatever was done to the scans before ad-ray read them."),
    "8a": ("Outcome", "Say how and when it was assessed, and whether alike for every group."),
    "8b": ("Assessors of the outcome", "Say who made the assessments, and how they were trained."),
    "8c": ("Blinding", "Say whether the assessors had seen the scans."),
    "9a": ("Choice of predictors", "Say why these scans and features were chosen."),
    "9b": ("Predictors", "Give the scanners' field strengths and sequences."),
    "9c": ("Assessors of predictors", "Say whether anyone chose or judged scans by eye."),
    "10": ("Sample size", "Say how this size came about, and why it is enough."),
    "11": ("Missing data", "Add anyone who was removed before ad-ray read the data."),
    "12a": ("Use of the data", ""),
    "12b": ("Handling of predictors", ""),
    "12c": ("Model", "Say why this model was chosen, and what else was tried on these people."),
    "12d": ("Differences between sites", "Say how any such differences were handled."),
    "12e": ("Measures", ""),
    "12f": ("Updating", ""),
    "12g": ("Computing the predictions", ""),
    "13": ("Class imbalance", ""),
    "14": ("Fairness", "Say which other groups matter, and what was done for them."),
    "15": ("Output and threshold", ""),
    "16": ("Training and evaluation data", "Say how their settings and criteria differ."),
    "17": ("Ethics", "Name the approving body, and say how consent was given."),
    "18a": ("Funding", "Name the funders and their part."),
    "18b": ("Interests", "Declare each author's."),
    "18c": ("Protocol", "Say where it is, or that there is none."),
    "18d": ("Registration", "Give the register and number, or say that there is none."),
    "18e": ("Access to data", "Say how others can get the data."),
    "18f": ("Access to code", "Say where others can get ad-ray and your own scripts."),
    "19": ("Patients and the public", "Say how they took part, or that they did not."),
    "20a": ("Flow", "Add the steps before ad-ray read the data."),
    "20b": ("Characteristics", "Add the dates, treatments and other traits that matter."),
    "20c": ("Comparison of cohorts", "Set cohort.csv beside that of the training run."),
    "21": ("Numbers analysed", ""),
    "22": ("The model itself", "Say how others can get it, and on what terms."),
    "23a": ("Performance", ""),
    "23b": ("Performance by site", "Report it, if it was examined."),
    "24": ("Results of updating", ""),
    "25": ("Interpretation", "Weigh the results against the objectives and other studies."),
    "26": ("Limitations", "Discuss the sample, its size, and what may not carry over."),
    "27a": ("Poor input", "Say what users should do with a scan that is refused."),
    "27b": ("Users", "Say what users must do, and what they must know."),
    "27c": ("Next steps", "Say what should be studied next."),
}
_ONLY_DEVELOPMENT = ("9a", "12a", "12b", "12c", "15", "22", "27a", "27b")
_ONLY_EVALUATION = ("12f", "12g", "20c", "24")


class Item(NamedTuple):
    """A row of tripod-ai.csv."""

    item: str
    topic: str
    filled_by: str  # "run", "run and author", "author" or "not applicable".
    from_the_run: str
    for_the_author: str


def fill_checklist(
    metrics: dict[str, Any], audit: dict[str, Any], methods: Methods, headline: str
) -> list[Item]:
    """Return every item, with what the run knows of it."""
    is_external = metrics["protocol"] == "external"
    known, items = _known(metrics, audit, methods, headline), []
    for number, (topic, to_do) in _ITEMS.items():
        if number in (_ONLY_DEVELOPMENT if is_external else _ONLY_EVALUATION):
            items.append(Item(number, topic, "not applicable", "", ""))
            continue
        answer = known.get(number, "").strip()
        by = " and ".join(["run"] * bool(answer) + ["author"] * bool(to_do or not answer))
        items.append(Item(number, topic, by, answer, to_do))
    return items


def _known(
    metrics: dict[str, Any], audit: dict[str, Any], methods: Methods, headline: str
) -> dict[str, str]:
    groups = list(metrics.get("groups", {}))
    by_group = f"The report gives the scores by {listing(groups)}." if groups else ""
    by_site = "The report gives the scores of each site." * ("site" in groups)
    unchanged = "The model was not updated."
    return {
        "5a": methods.data,
        "6b": methods.exclusions,
        "7": methods.preparation,
        "8a": methods.outcome,
        "9b": methods.models,
        "10": methods.data,
        "11": methods.exclusions + " left-out.csv gives each reason." * bool(audit["left_out"]),
        "12a": methods.design,
        "12b": f"{methods.preparation} {methods.age} The report lists each recipe's steps.",
        "12c": f"{methods.models} {methods.design}",
        "12d": by_site,
        "12e": methods.statistics,
        "12f": unchanged,
        "12g": f"{methods.answers} {methods.software}",
        "13": f"{methods.imbalance} {methods.answers}"
        if methods.imbalance
        else "The outcome is a number, and has no classes.",
        "14": f"{methods.age} {by_group}",
        "15": methods.answers,
        "16": methods.design,
        "18f": f"{methods.software} The report gives the command.",
        "20a": "See flow.csv." * bool(audit.get("flow")),
        "20b": "See cohort.csv." * bool(audit.get("cohort")),
        "21": _numbers(metrics),
        "22": "model/ holds the recipes and the weights, and ad-ray predict applies them.",
        "23a": f"{headline} {by_group}",
        "23b": by_site,
        "24": unchanged,
        "27a": "The saved model refuses scans that are unlike those that it was trained on.",
    }


def _numbers(metrics: dict[str, Any]) -> str:
    scores = metrics.get("subject") or metrics["slice"]
    text = f"Scored: {count_scored(scores, 'people' if 'subject' in metrics else 'test images')}"
    if "target" not in metrics:
        counts = zip(metrics["classes"], map(sum, scores["confusion"]), strict=True)
        text += f" ({', '.join(f'{count:,} {name}' for name, count in counts)})"
    if sweep := metrics.get("sweep"):
        text += f". Set aside for tuning: {sweep['ranking_people']:,} people"
    return f"{text}."
