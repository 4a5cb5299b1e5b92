"""`evaluate`: score a finished model on another labelled cohort."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mode
from typing import Any
from warnings import catch_warnings

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Scope, audit_source
from ad_ray.auditing.pixels import cached_pixels, decoders, sample_originals
from ad_ray.data.classes import control_class, relate_classes
from ad_ray.data.manifest import COVARIATES, fingerprint
from ad_ray.errors import UserError
from ad_ray.evaluation.ensemble import Answers, Ensemble
from ad_ray.evaluation.summary import describe_scoring
from ad_ray.inference.answer import Answer
from ad_ray.inference.bundle import ROSTER_FILE, Bundle
from ad_ray.inference.fingerprints import TrainingFingerprints
from ad_ray.inference.predictor import MOST_FOREIGN_SHARE, Predictor, Slice
from ad_ray.preprocessing.steps import THUMBNAIL
from ad_ray.progress.reporter import Reporter
from ad_ray.report.pictures import Illustrations
from ad_ray.report.verdicts import verdict
from ad_ray.runs.outputs.exhibits import data_exhibits
from ad_ray.runs.outputs.held_out import BOTH_LEVELS, HeldOut
from ad_ray.runs.outputs.presentation import Presentation
from ad_ray.runs.overlap import overlap_notes, require_strangers
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.run_folder import open_run_folder
from ad_ray.storage import write_json

_SEED = 0


@dataclass(frozen=True)
class Waivers:
    ids_coincide: bool = False
    ignore_input_check: bool = False
    overlap_unchecked: bool = False


def run_evaluation(
    predictor: Predictor, paths: RunPaths, waivers: Waivers, reporter: Reporter
) -> None:
    bundle = predictor.bundle
    if not (roster := bundle.roster) and not waivers.overlap_unchecked:
        raise UserError(
            f"The model came without its {ROSTER_FILE}, so its training people cannot be told from "
            "new ones. Give the run folder that it was trained in; for a run from 0.1.0, repeat "
            "its command first. To score it all the same, add --overlap-unchecked."
        )
    source, cache = paths.read_source(), paths.open_cache()
    relation = relate_classes(bundle.index.classes, source.images["label"].tolist())
    recipes = [member.recipe for member in bundle.index.members]
    settings = list(dict.fromkeys([THUMBNAIL, *(recipe.preprocessing for recipe in recipes)]))
    with open_run_folder(paths.out) as folder:
        out = folder.path
        own = {"command": "evaluate", "model": bundle.id, "data": fingerprint(source.images)}
        folder.require_same(own)
        with decoders(
            replace(source, copies=source.copies[:0]), paths.address, out / "logs", reporter
        ):
            audit = audit_source(source, cache, Scope(settings, inspects=True), reporter)
        table, rows = audit.usable, np.flatnonzero(audit.images["left_out"] == "")
        tensors = {one: cached_pixels(source, cache, one) for one in settings}
        compared = []
        if roster:
            known, thumbnails = TrainingFingerprints.from_bytes(roster), tensors[THUMBNAIL][rows]
            compared = require_strangers(known, table, thumbnails, waivers.ids_coincide, out)
        slices = [{one: tensor[row] for one, tensor in tensors.items()} for row in rows]
        subject = pd.factorize(table["subject"], sort=True)[0]
        to_everyone = predictor.objection_to_originals(sample_originals(source, table))
        foreign_share = _foreign_share(
            predictor, slices, subject, to_everyone, waivers.ignore_input_check
        )
        folder.claim(own)
        (out / "report.html").unlink(missing_ok=True)
        audit.write(out)

        label = table["label"].map(relation.of_label).to_numpy()
        answers = _answer(predictor, slices, subject, reporter)
        scored = _score(bundle, relation.classes, relation.of_answer, label, subject, answers)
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
            "overlap_checked_by": compared,
            "answers_by": "verdict",
            **scored.summarize(BOTH_LEVELS, _SEED),
            **held_out.subgroups(scored, _SEED),
            "baseline": scored.summarize_baseline(BOTH_LEVELS, _SEED),
        }
        if bundle.index.calibration and relation.classes == bundle.index.classes:
            metrics["ensemble"] = _describe_answers(scored, control_class(present) is not None)
        held_out.write_predictions(out, scored)
        write_json(out / "metrics.json", metrics)
        notes = [*_cautions(bundle, foreign_share), *relation.notes]
        notes += overlap_notes(compared, table["subject"].unique())
        shown = Presentation(paths.command, source, Illustrations(data_exhibits(source, audit)))
        all_notes = notes + audit.summary["notes"]
        shown.write(out, metrics, audit.summary, all_notes, recipes, table, scored)
    reporter.say(" ".join([verdict(metrics), *notes]))
    reporter.say(f"Report: {out / 'report.html'}")


def _foreign_share(
    predictor: Predictor,
    slices: Sequence[Slice],
    subject: np.ndarray,
    to_everyone: str,
    is_allowed: bool,
) -> float:
    objections: list[str] = []
    for rows in pd.Series(subject).groupby(subject).indices.values():
        own = [slices[row] for row in rows]
        to_all = predictor.objection_to_stack(own) or to_everyone
        objections += filter(None, (predictor.objection(one) or to_all for one in own))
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
    predictor: Predictor, slices: Sequence[Slice], subject: np.ndarray, reporter: Reporter
) -> dict[str, list[Answer]]:
    subjects = []
    by_row: dict[int, Answer] = {}
    with reporter.progress(f"Scoring {subject.max() + 1:,} people") as advance:
        for number, rows in pd.Series(subject).groupby(subject).indices.items():
            whole, each = predictor.predict_whole_and_each([slices[row] for row in rows])
            subjects.append(whole)
            by_row |= dict(zip(rows, each, strict=True))
            advance((number + 1) / (subject.max() + 1))
    return {"subject": subjects, "slice": [by_row[row] for row in range(len(slices))]}


def _score(
    bundle: Bundle,
    classes: list[str],
    of_answer: np.ndarray,
    label: np.ndarray,
    subject: np.ndarray,
    answers: dict[str, list[Answer]],
) -> Ensemble:
    """`of_answer` adds the model's classes up into the scored ones."""
    calibrations = bundle.index.calibration
    subjects, first = np.unique(subject, return_index=True)
    levels = {
        "subject": (label[first], subjects, calibrations.person if calibrations else None),
        "slice": (label, subject, calibrations.slice if calibrations else None),
    }
    scored_as = dict(zip(bundle.index.classes, of_answer.argmax(axis=1), strict=True))
    given = {
        level: Answers(
            labels,
            owners,
            np.array([[*a.probabilities.values()] for a in answers[level]]) @ of_answer,
            np.array([[c in (a.plausible or ()) for c in classes] for a in answers[level]]),
            np.array([scored_as[a.label] for a in answers[level]]),
            calibration,
        )
        for level, (labels, owners, calibration) in levels.items()
    }
    names = [member.recipe.name for member in bundle.index.members]
    return Ensemble(classes, label, subject, np.zeros((1, len(label), len(classes))), names, given)
