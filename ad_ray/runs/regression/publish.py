"""The last stages of a regression, from its stored folds to its report."""

from typing import Any

import numpy as np

from ad_ray.evaluation.ensemble import members_for_slices
from ad_ray.evaluation.regression.cross_fitting import HeldOutValues
from ad_ray.evaluation.regression.fitted import Line, Regression
from ad_ray.evaluation.regression.scores import describe_estimates, summarize
from ad_ray.inference.bundle import NOTICE, ROSTER_FILE, make_bundle
from ad_ray.report.page import Provenance
from ad_ray.report.regression import RegressionContent
from ad_ray.runs.outputs.files import whole_subject_slices
from ad_ray.runs.outputs.profile import DataProfile
from ad_ray.runs.outputs.publish import load_fold_results, serialize_folds
from ad_ray.runs.plan import Plan
from ad_ray.runs.regression.files import write_estimates, write_regression_report
from ad_ray.runs.regression.protocol import RegressionProtocol
from ad_ray.runs.run_folder import versions
from ad_ray.storage import write_bytes, write_json

_CARD = {
    "notice": NOTICE,
    "holds": "Each member's fold models, averaged; not a refit on everyone.",
    "scores": "Cross-validated: each person was scored by models, weights and an interval that "
    "were fitted to other people.",
    "calibrated": True,
}


def publish_regression(plan: Plan, profile: DataProfile, command: str) -> str:
    """Score a trained regression, write its files and report, and return its headline."""
    protocol, cohort, audit, out = plan.protocol, plan.cohort, plan.data.audit, plan.folder.path
    assert isinstance(protocol, RegressionProtocol)
    results = load_fold_results(plan)
    slices = protocol.held_out_values([[f.logits.numpy() for f in own] for own in results.values()])
    held_out = {"subject": slices.per_visit(cohort.visit), "slice": slices}
    voters = {"subject": list(range(len(plan.recipes))), "slice": members_for_slices(plan.recipes)}
    levels = {level: rows.estimates(voters[level]) for level, rows in held_out.items()}
    fitted = _fit(protocol, profile, held_out, voters)
    metrics = {
        **_describe(plan, profile),
        **describe_estimates(levels, held_out["subject"].baselines(), cohort.seed),
    }
    members = _score_members(plan, held_out["subject"], fitted)
    for recipe, folds in results.items():
        members[recipe.name]["folds"] = [_without_accuracy(f.history.without_times) for f in folds]

    (out / "report.html").unlink(missing_ok=True)
    fold_names = np.array(cohort.fold_names or range(cohort.folds))
    write_estimates(out, audit.usable.assign(fold=fold_names[slices.fold]), protocol.target, levels)
    write_json(out / "metrics.json", {**metrics, "members": members})
    write_bytes(out / ROSTER_FILE, profile.fingerprints)
    make_bundle(
        [fitted.target],
        {recipe: serialize_folds(recipe, folds) for recipe, folds in results.items()},
        {**_CARD, "members": list(members), **metrics},
        None,
        profile.input_check,
        profile.fingerprints,
        chain=profile.chain,
        regression=fitted,
    ).save(out / "model")
    content = RegressionContent(
        {**metrics, "members": members},
        audit.summary,
        audit.summary["notes"],
        plan.recipes,
        levels["subject"],
        profile.examples,
    )
    # Unlike the hash of the source, whose labels are all the same, this one covers the values.
    provenance = Provenance(command, versions(), plan.settings["data"])
    return write_regression_report(out, content, provenance)


def _fit(
    protocol: RegressionProtocol,
    profile: DataProfile,
    held_out: dict[str, HeldOutValues],
    voters: dict[str, list[int]],
) -> Regression:
    """Fit the bundle's weights, intervals and baselines to all the subjects."""
    visits = held_out["subject"]
    return Regression(
        target=protocol.target.name,
        scalings=list(map(protocol.scaling, range(protocol.folds))),
        slice=held_out["slice"].fit_pool(voters["slice"]),
        person=visits.fit_pool(voters["subject"]),
        whole_person=whole_subject_slices(profile.training_data["slices_a_person"]),
        mean=visits.value.mean(),
        age_line=Line.fit(visits.age, visits.value),
    )


def _describe(plan: Plan, profile: DataProfile) -> dict[str, Any]:
    config = plan.config
    return {
        "protocol": config.protocol,
        "target": config.target,
        "synthetic": plan.data.audit.summary["synthetic"],
        "shuffled": False,
        "overrides": config.overrides,
        "folds": plan.protocol.folds,
        **({"splits": config.splits.file.name} if config.splits else {}),
        "training_data": profile.training_data,
        "two_people_refused": profile.two_people_refused,
    }


def _score_members(plan: Plan, visits: HeldOutValues, fitted: Regression) -> dict[str, Any]:
    return {
        recipe.name: {
            "subject": summarize(visits.subject, visits.value, own, plan.cohort.seed),
            "weight": weight,
        }
        for recipe, own, weight in zip(
            plan.recipes, visits.by_member, fitted.person.weights, strict=True
        )
    }


def _without_accuracy(history: dict[str, Any]) -> dict[str, Any]:
    """The loop records an accuracy, which means nothing here."""
    epochs = [{k: v for k, v in one.items() if k.endswith("_loss")} for one in history["epochs"]]
    return {**history, "epochs": epochs}
