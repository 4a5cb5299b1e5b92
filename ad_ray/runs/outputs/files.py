"""Write a scored run's files: its tables, scores, bundle and report."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ad_ray.data.limits import MAX_SLICES_A_REQUEST
from ad_ray.data.source import COVARIATES, Source, hash_table
from ad_ray.evaluation.ensemble import Ensemble
from ad_ray.evaluation.summary import Predictions
from ad_ray.inference.bundle import NOTICE, ROSTER_FILE, Calibrations, make_bundle
from ad_ray.report.page import Provenance, Report, ReportContent, render_report
from ad_ray.report.pictures import Illustrations
from ad_ray.runs.outputs.held_out import HeldOut
from ad_ray.runs.outputs.publication import write_publication
from ad_ray.runs.outputs.results import SHUFFLED_NOTE, RunDescription, TrainedRun
from ad_ray.runs.outputs.scoring import RunScores
from ad_ray.runs.run_folder import versions
from ad_ray.storage import Location, write_bytes, write_csv, write_json

REPEATS_FILE = "repeats.csv"
TABLES = {"slice": "predictions.csv", "subject": "subjects.csv"}
_WHOLE_SUBJECT = 0.75  # Of the slices that a training subject typically has.


def save_run(out: Location, run: TrainedRun, scores: RunScores) -> ReportContent:
    """Write everything but the report, and return what the report should say.

    Any earlier report is removed first, since a folder that has one counts as finished.
    """
    (out / "report.html").unlink(missing_ok=True)
    if scores.ensemble:
        run.held_out.save_logits(out)
    write_predictions(out, run.held_out.table, scores.reported, run.held_out.levels)
    _write_repeats(out, run.held_out, scores.repeats)
    write_json(out / "metrics.json", scores.metrics)
    write_bytes(out / ROSTER_FILE, run.fingerprints)
    calibration = _calibrations(scores.ensemble, run.description) if scores.ensemble else None
    age_calibration = None
    if scores.unadjusted:
        age_calibration = calibration
        calibration = _calibrations(scores.unadjusted, run.description)
    make_bundle(
        run.held_out.scored.classes,
        {member.recipe: member.weights for member in run.members},
        _model_card(run, scores),
        calibration,
        run.input_check,
        run.fingerprints,
        {member.recipe: member.typical_maps for member in run.members},
        run.chain,
        age_lines={member.recipe: member.age_lines for member in run.members},
        age_calibration=age_calibration,
    ).save(out / "model")
    return ReportContent(scores.metrics, run.audit, run.notes, run.recipes, scores.reported)


def write_predictions(
    out: Location, slices: pd.DataFrame, predictions: Predictions, levels: tuple[str, ...]
) -> None:
    """Write a CSV file for each level. `slices` has a row for each slice of `predictions`."""
    for level in levels:
        _write_table(out / TABLES[level], _prediction_table(slices, predictions, level))


def _write_repeats(out: Location, held_out: HeldOut, repeats: Sequence[Predictions]) -> None:
    if len(repeats) < 2:
        (out / REPEATS_FILE).unlink(missing_ok=True)
        return
    tables = {
        number: _prediction_table(rows.table, one, "subject")
        for number, (rows, one) in enumerate(zip(held_out.by_repeat(), repeats, strict=True))
    }
    _write_table(out / REPEATS_FILE, pd.concat(tables, names=["repeat"]).reset_index("repeat"))


def _prediction_table(slices: pd.DataFrame, predictions: Predictions, level: str) -> pd.DataFrame:
    # A subject's several rows need telling apart.
    kept = () if predictions.visits is None else ("visit", "age")
    dropped = [name for name in ("digest", "visit", *COVARIATES) if name not in kept]
    rows, classes = slices.drop(columns=dropped, errors="ignore"), predictions.classes
    if level == "subject":
        if "visit" in rows:  # A row for all of a subject's visits names none.
            is_one = rows["visit"].groupby(predictions.visit).transform("nunique") == 1
            rows = rows.assign(visit=rows["visit"].where(is_one, ""))
        rows = predictions.per_visit(rows).drop(columns=["path", "slice"])
    elif (rows["slice"] < 0).all():
        rows = rows.drop(columns="slice")
    shares = pd.DataFrame(predictions.at(level).probabilities, columns=classes).add_prefix("p_")
    last = rows.filter(["slice", "warning"])  # After the probabilities.
    table = rows.drop(columns=last.columns).join(shares).join(last)
    table["answer"] = np.array(classes)[predictions.predicted(level)]
    return table.sort_values(list(rows.columns))


def _write_table(path: Location, table: pd.DataFrame) -> None:
    cells = table.astype(object).where(table.notna(), "")
    write_csv(path, table.columns, cells.itertuples(index=False))


def write_report(
    out: Location,
    content: ReportContent,
    illustrations: Illustrations,
    command: str,
    source: Source | None = None,
    prevalence: Sequence[float] = (),
) -> None:
    """Write publication/ and the figures, and then report.html, which marks the folder as finished.

    Args:
        command: The command line that would repeat the result.
        source: The scans, if they were read. The report gives their fingerprint.
        prevalence: Those to give predictive values at, if not the usual ones.
    """
    publication, provenance = (
        write_publication(out, content, prevalence),
        provenance_of(command, source),
    )
    save_report(out, render_report(content, illustrations, provenance, publication))


def provenance_of(command: str, source: Source | None) -> Provenance:
    """Return what a report says of how to repeat it."""
    return Provenance(command, versions(), hash_table(source.images) if source else "")


def save_report(out: Location, report: Report) -> None:
    """Write a rendered report's figures, and then its page."""
    for name, figure in report.figures.items():
        write_bytes(out / "figures" / f"{name}.svg", figure.encode())
    write_bytes(out / "report.html", report.page.encode())


def whole_subject_slices(typical: float) -> int:
    """Return the fewest slices that count as a whole subject, who typically has this many."""
    return min(math.ceil(_WHOLE_SUBJECT * typical), MAX_SLICES_A_REQUEST)


def _calibrations(ensemble: Ensemble, description: RunDescription) -> Calibrations:
    typical = np.median(np.bincount(ensemble.visit))
    if description.training_data:
        typical = description.training_data["slices_a_person"]
    of_slice, of_subject = (ensemble.answers[level].calibration for level in ("slice", "subject"))
    assert of_slice and of_subject
    return Calibrations(
        slice=of_slice,
        person=of_subject,
        whole_person=whole_subject_slices(typical),
    )


def _model_card(run: TrainedRun, scores: RunScores) -> dict[str, Any]:
    if scores.ensemble:
        holds = "Each member's fold models, averaged; not a refit on everyone."
        how_scored = (
            "Cross-validated: each person was scored by models, weights and a calibration "
            "that were fitted to other people."
        )
    else:
        holds = "The one model trained on the paper's split."
        how_scored = "None: this model has not been scored on unseen people."
    paper = run.held_out.paper
    cautions = [paper.warning if paper else "", SHUFFLED_NOTE * run.description.shuffled]
    return {
        "notice": " ".join(filter(None, [NOTICE, *cautions])),
        "holds": holds,
        "scores": how_scored,
        "calibrated": bool(scores.ensemble),
        "members": [recipe.name for recipe in run.recipes],
        **scores.for_card,
    }
