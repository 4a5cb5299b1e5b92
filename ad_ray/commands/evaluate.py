"""`evaluate`: score a finished model on another labelled cohort."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mode
from typing import Any
from warnings import catch_warnings

import numpy as np
import pandas as pd

from ad_ray.data.classes import control_class, relate_classes
from ad_ray.data.layouts import is_study_id
from ad_ray.data.manifest import COVARIATES, fingerprint
from ad_ray.data.preprocess import THUMBNAIL
from ad_ray.errors import UserError, name_some
from ad_ray.evaluation.ensemble import Answers, Ensemble
from ad_ray.evaluation.summary import describe_scoring
from ad_ray.inference.answer import Answer
from ad_ray.inference.bundle import Bundle
from ad_ray.inference.predictor import MOST_FOREIGN_SHARE, Predictor, Slice
from ad_ray.inference.roster import Roster
from ad_ray.pipeline.intake.audit import Scope, audit_source
from ad_ray.pipeline.intake.pixels import cached_pixels, decoders
from ad_ray.pipeline.outputs.exhibits import data_exhibits
from ad_ray.pipeline.outputs.held_out import BOTH_LEVELS, HeldOut
from ad_ray.pipeline.outputs.presentation import Presentation
from ad_ray.pipeline.places import Places
from ad_ray.pipeline.reporter import Reporter
from ad_ray.pipeline.run_folder import open_run_folder
from ad_ray.report.pictures import Illustrations
from ad_ray.report.verdicts import verdict
from ad_ray.storage import Location, write_csv, write_json

_SEED = 0


@dataclass(frozen=True)
class Waivers:
    ids_coincide: bool = False
    ignore_input_check: bool = False


def run_evaluation(
    predictor: Predictor, places: Places, waivers: Waivers, reporter: Reporter
) -> None:
    bundle = predictor.bundle
    if not bundle.roster:
        raise UserError(
            "The model does not record whom it was trained on. Repeat its run's command, which "
            "adds that without training again."
        )
    source, cache = places.read_source(), places.open_cache()
    relation = relate_classes(bundle.index.classes, source.images["label"].tolist())
    recipes = [member.recipe for member in bundle.index.members]
    settings = list(dict.fromkeys([THUMBNAIL, *(recipe.preprocessing for recipe in recipes)]))
    with open_run_folder(places.out) as folder:
        out = folder.path
        own = {"command": "evaluate", "model": bundle.id, "data": fingerprint(source.images)}
        folder.require_same(own)
        with decoders(
            replace(source, copies=source.copies[:0]), places.address, out / "logs", reporter
        ):
            audit = audit_source(source, cache, Scope(settings, inspects=True), reporter)
        table, rows = audit.usable, np.flatnonzero(audit.images["left_out"] == "")
        tensors = {one: cached_pixels(source, cache, one) for one in settings}
        roster = Roster.from_bytes(bundle.roster)
        _require_strangers(roster, table, tensors[THUMBNAIL][rows], waivers.ids_coincide, out)
        slices = [{one: tensor[row] for one, tensor in tensors.items()} for row in rows]
        foreign_share = _foreign_share(predictor, slices, waivers.ignore_input_check)
        folder.claim(own)
        (out / "report.html").unlink(missing_ok=True)
        audit.write(out)

        person = pd.factorize(table["subject"], sort=True)[0]
        label = table["label"].map(relation.of_label).to_numpy()
        answers = _answer(predictor, slices, person, reporter)
        scored = _score(bundle, relation.classes, relation.of_answer, label, person, answers)
        table = table[["path", "subject", "slice", *COVARIATES]].assign(
            label=np.array(relation.classes)[label]
        )
        held_out = HeldOut(table, scored, BOTH_LEVELS, {})
        present = [relation.classes[index] for index in np.unique(label)]
        metrics: dict[str, Any] = {
            "protocol": "external",
            "model": bundle.id,
            "synthetic": audit.summary["synthetic"],
            **describe_scoring(relation.classes, _SEED),
            "auc_of": describe_scoring(present, _SEED)["auc_of"],
            "foreign_share": foreign_share,
            **scored.summarize(BOTH_LEVELS, _SEED),
            **held_out.subgroups(scored, _SEED),
            "baseline": scored.summarize_baseline(BOTH_LEVELS, _SEED),
        }
        if bundle.index.calibration and relation.classes == bundle.index.classes:
            metrics["ensemble"] = _describe_answers(scored, control_class(present) is not None)
        held_out.write_predictions(out, scored)
        write_json(out / "metrics.json", metrics)
        notes = [*_cautions(bundle, foreign_share), *relation.notes]
        shown = Presentation(places.command, source, Illustrations(data_exhibits(source, audit)))
        all_notes = notes + audit.summary["notes"]
        shown.write(out, metrics, audit.summary, all_notes, recipes, table, scored)
    reporter.say(" ".join([*notes, verdict(metrics)]))
    reporter.say(f"Report: {out / 'report.html'}")


def _require_strangers(
    roster: Roster, table: pd.DataFrame, thumbnails: np.ndarray, ids_coincide: bool, out: Location
) -> None:
    by_pixels = pd.Series(roster.knows_slices(thumbnails)).groupby(table["subject"]).any()
    is_certain = by_pixels | by_pixels.index.map(is_study_id).to_numpy(bool)
    by_name = roster.knows_names(by_pixels.index) & (is_certain | (not ids_coincide))
    known = by_pixels[by_pixels | by_name]
    if known.empty:
        (out / "trained-on.csv").unlink(missing_ok=True)
        return
    signs = known.map({True: "pixels", False: "ID"})
    write_csv(out / "trained-on.csv", ("subject", "recognised_by"), signs.items())
    may_coincide = not is_certain[known.index].any()
    advice = " If the two cohorts only number alike, add --ids-coincide." * may_coincide
    raise UserError(
        f"The model was trained on {len(known):,} of these {len(by_pixels):,} people, so their "
        f"scores would mean nothing: {name_some(known.index, 5)}. They are recognised by their "
        f"{' and '.join(sorted(set(signs)))}, and listed in {out / 'trained-on.csv'}. "
        f"Leave them out.{advice}"
    )


def _foreign_share(predictor: Predictor, slices: Sequence[Slice], is_allowed: bool) -> float:
    objections = list(filter(None, map(predictor.objection, slices)))
    if (share := len(objections) / len(slices)) > MOST_FOREIGN_SHARE and not is_allowed:
        raise UserError(
            f"The model refuses {share:.0%} of these slices, so a score would not describe it in "
            f"use: {mode(objections)}. Prepare the scans as its training data were. To score "
            "them all the same, add --ignore-input-check."
        )
    return share


def _cautions(bundle: Bundle, foreign_share: float) -> list[str]:
    unfit = "Do not rely on these scores: the model's input check refuses this cohort."
    return [
        *[unfit] * (foreign_share > MOST_FOREIGN_SHARE),
        *["The model was trained on phantoms."] * bundle.card["synthetic"],
        *["The model was trained on shuffled diagnoses."] * bundle.card["shuffled"],
    ]


def _describe_answers(scored: Ensemble, has_controls: bool) -> dict[str, Any]:
    with catch_warnings(action="ignore"):  # About the specificity, where there are no controls.
        facts = scored.describe()
    for level in () if has_controls else BOTH_LEVELS:
        facts[level]["decision"] = None
    return facts


def _answer(
    predictor: Predictor, slices: Sequence[Slice], person: np.ndarray, reporter: Reporter
) -> dict[str, list[Answer]]:
    people = []
    by_row: dict[int, Answer] = {}
    with reporter.progress(f"Scoring {person.max() + 1:,} people") as advance:
        for number, rows in pd.Series(person).groupby(person).indices.items():
            whole, each = predictor.predict_whole_and_each([slices[row] for row in rows])
            people.append(whole)
            by_row |= dict(zip(rows, each, strict=True))
            advance((number + 1) / (person.max() + 1))
    return {"subject": people, "slice": [by_row[row] for row in range(len(slices))]}


def _score(
    bundle: Bundle,
    classes: list[str],
    of_answer: np.ndarray,
    label: np.ndarray,
    person: np.ndarray,
    answers: dict[str, list[Answer]],
) -> Ensemble:
    """`of_answer` adds the model's classes up into the scored ones."""
    calibrations = bundle.index.calibration
    people, first = np.unique(person, return_index=True)
    levels = {
        "subject": (label[first], people, calibrations.person if calibrations else None),
        "slice": (label, person, calibrations.slice if calibrations else None),
    }
    given = {
        level: Answers(
            labels,
            owners,
            np.array([[*a.probabilities.values()] for a in answers[level]]) @ of_answer,
            np.array([[c in (a.plausible or ()) for c in classes] for a in answers[level]]),
            np.array([bool(a.decision and a.decision.positive) for a in answers[level]]),
            calibration,
        )
        for level, (labels, owners, calibration) in levels.items()
    }
    names = [member.recipe.name for member in bundle.index.members]
    return Ensemble(classes, label, person, np.zeros((1, len(label), len(classes))), names, given)
