"""From members' held-out logits to the tables, the scores, the bundle and the report."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ad_ray.data.decode import MAX_FILES_A_REQUEST
from ad_ray.evaluation.ensemble import Ensemble, fit_ensemble
from ad_ray.inference.bundle import NOTICE, ROSTER_FILE, Calibrations, make_bundle
from ad_ray.recipes.schema import Recipe
from ad_ray.report.verdicts import verdict
from ad_ray.runs.outputs.held_out import HeldOut
from ad_ray.runs.outputs.presentation import Presentation
from ad_ray.storage import Location, write_bytes, write_json

_SHUFFLED = "A control: the diagnoses were shuffled between the people, and mean nothing."
_WHOLE_SUBJECT = 0.75  # Of the slices that a training subject typically has.


@dataclass(frozen=True)
class Trained:
    """A member, with each fold's serialised weights and its history."""

    recipe: Recipe
    weights: list[bytes]
    histories: list[dict[str, Any]]
    typical_maps: bytes | None


@dataclass(frozen=True)
class Background:
    """What is known of the data and the run, apart from the members."""

    facts: dict[str, Any]
    audit: dict[str, Any]
    input_check: bytes
    roster: bytes
    sweep: dict[str, Any] | None = None


def publish(
    out: Location,
    members: list[Trained],
    held_out: HeldOut,
    background: Background,
    presentation: Presentation,
) -> str:
    """Returns the verdict. The report is written last, so a folder that has it is whole."""
    (out / "report.html").unlink(missing_ok=True)
    scored, levels, facts = held_out.scored, held_out.levels, {**background.facts, **held_out.facts}
    recipes, seed = [member.recipe for member in members], facts["seed"]
    own = [scored.member(index).summarize(levels, seed) for index in range(len(members))]
    facts["baseline"] = scored.summarize_baseline(levels, seed)

    ensemble, served = None, own[0]
    if "subject" in levels:
        ensemble = fit_ensemble(scored, held_out.table["fold"].to_numpy(), recipes)
        served, facts["ensemble"] = ensemble.summarize(levels, seed), ensemble.describe()
        held_out.save_logits(out)
    # A paper's row and a sweep's trial measure an imbalance strategy, which a threshold would undo.
    reported, scores, facts["answers_by"] = scored, own[0], "likeliest class"
    if ensemble and len(members) > 1:
        reported, scores, facts["answers_by"] = ensemble, served, "verdict"
        best = int(np.argmax([one["subject"]["auc"] for one in own]))
        facts["ensemble"]["best_member"] = ensemble.beside(best, seed)
    elif ensemble and not (recipes[0].citation or background.sweep):
        reported = ensemble.with_probabilities_of(scored)
        scores, facts["answers_by"] = reported.summarize(levels, seed), "verdict"

    held_out.write_predictions(out, reported)
    metrics = {
        **facts,
        **scores,
        **held_out.subgroups(reported, seed),
        **({"sweep": background.sweep} if background.sweep else {}),
        **({"calibrated": served} if served is not scores else {}),
        "training": {"steps": sum(h["steps"] for member in members for h in member.histories)},
        "members": {
            member.recipe.name: {**one, "folds": member.histories}
            for member, one in zip(members, own, strict=True)
        },
    }
    write_json(out / "metrics.json", metrics)
    write_bytes(out / ROSTER_FILE, background.roster)
    make_bundle(
        scored.classes,
        {member.recipe: member.weights for member in members},
        _card({**facts, **served, "answers_by": "verdict"}, recipes),
        _calibrations(ensemble, facts) if ensemble else None,
        background.input_check,
        background.roster,
        {member.recipe: member.typical_maps for member in members},
    ).save(out / "model")

    notes = [_SHUFFLED] * facts["shuffled"] + background.audit["notes"]
    notes += background.sweep["notes"] if background.sweep else []
    notes += small_class_notes(facts["too_few_people"])
    presentation = presentation.with_galleries(reported, ensemble)
    presentation.write(out, metrics, background.audit, notes, recipes, held_out.table, reported)
    return verdict(metrics)


def small_class_notes(subjects: dict[str, int]) -> list[str]:
    merges = {"ModerateDemented": "merge it with --task three-stage, or "}
    return [
        f"{name} has {count} {'person' if count == 1 else 'people'}, too few to score on its own. "
        f"It is kept, but its scores mean little; {merges.get(name, '')}add people."
        for name, count in subjects.items()
    ]


def _calibrations(ensemble: Ensemble, facts: dict[str, Any]) -> Calibrations:
    typical = np.median(np.bincount(ensemble.subject))
    if data := facts.get("training_data"):  # An ensemble of earlier releases' runs has none.
        typical = data["slices_a_person"]
    of_slice, of_subject = (ensemble.answers[level].of_everyone for level in ("slice", "subject"))
    assert of_slice and of_subject
    return Calibrations(
        slice=of_slice,
        person=of_subject,
        whole_person=min(math.ceil(_WHOLE_SUBJECT * typical), MAX_FILES_A_REQUEST),
    )


def _card(facts: dict[str, Any], recipes: list[Recipe]) -> dict[str, Any]:
    if by_subjects := "ensemble" in facts:
        holds = "Each member's fold models, averaged; not a refit on everyone."
        scores = (
            "Cross-validated: each person was scored by models, weights and a calibration "
            "that were fitted to other people."
        )
    else:
        holds = "The one model trained on the paper's split."
        scores = "None: this model has not been scored on unseen people."
    cautions = [facts.get("warning", ""), _SHUFFLED * facts["shuffled"]]
    return {
        "notice": " ".join(filter(None, [NOTICE, *cautions])),
        "holds": holds,
        "scores": scores,
        "calibrated": by_subjects,
        "members": [recipe.name for recipe in recipes],
        **facts,
    }
