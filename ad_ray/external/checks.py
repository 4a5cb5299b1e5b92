"""Refuse a cohort that a model was trained on, or that it would refuse in use."""

from dataclasses import dataclass
from statistics import mode

import numpy as np

from ad_ray.data.inventory import load_scan
from ad_ray.data.source import Source
from ad_ray.errors import BadImageError, UserError
from ad_ray.external.cohort import ExternalCohort
from ad_ray.external.overlap import require_new_subjects
from ad_ray.inference.bundle import ROSTER_FILE, Bundle
from ad_ray.inference.fingerprints import TrainingFingerprints
from ad_ray.inference.predictor import MOST_FOREIGN_SHARE, Predictor
from ad_ray.preprocessing.steps import THUMBNAIL
from ad_ray.storage import Location


@dataclass(frozen=True)
class Waivers:
    """The checks that the user has switched off, named as the options are."""

    ids_coincide: bool = False
    ignore_input_check: bool = False
    overlap_unchecked: bool = False


@dataclass(frozen=True)
class CohortChecks:
    """What the checks found in a cohort that passed them."""

    overlap_checked_by: list[str]  # "pixels", "IDs", both or neither.
    foreign_share: float  # Of the slices, those that the model's input check refuses.


def require_fingerprints(bundle: Bundle, waivers: Waivers) -> TrainingFingerprints | None:
    """Return the training subjects' fingerprints. They may be missing only with a waiver."""
    if content := bundle.roster:
        return TrainingFingerprints.from_bytes(content)
    if waivers.overlap_unchecked:
        return None
    raise UserError(
        f"The model came without its {ROSTER_FILE}, so its training people cannot be told from "
        "new ones. Give the run folder that it was trained in; for a run from 0.1.0, repeat "
        "its command first. To score it all the same, add --overlap-unchecked."
    )


def require_preparable(predictor: Predictor, source: Source, waivers: Waivers) -> None:
    """Refuse volumes that the model cannot prepare as its training data was prepared."""
    if waivers.ignore_input_check and not predictor.chain:
        return
    volumes = [scan for scan in source.without_copies().scans.values() if scan.slices > 1]
    # With a chain, only its version can be wrong, which any one volume shows.
    for scan in volumes[:1] if predictor.chain else volumes:
        try:
            loaded = load_scan(source.root, scan)
        except BadImageError:  # The audit names every such file.
            continue
        if objection := predictor.objection_to_volume(loaded):
            raise UserError(f"{source.root / scan.path}: {objection}.")


def check_cohort(
    predictor: Predictor,
    fingerprints: TrainingFingerprints | None,
    cohort: ExternalCohort,
    waivers: Waivers,
    out: Location,
) -> CohortChecks:
    """Make both checks. Any training subjects that are found are listed in a file in `out`."""
    compared = []
    if fingerprints is not None:
        thumbnails = np.stack([one[THUMBNAIL] for one in cohort.slices])
        patient_ids = cohort.audit.source.patient_ids
        compared = require_new_subjects(
            fingerprints, cohort.table, thumbnails, patient_ids, waivers.ids_coincide, out
        )
    objections = _objections(predictor, cohort)
    share = len(objections) / len(cohort.slices)
    if share > MOST_FOREIGN_SHARE and not waivers.ignore_input_check:
        raise UserError(
            f"The model refuses {share:.0%} of these slices, so a score would not describe it in "
            f"use: {mode(objections)}. Prepare the scans as its training data were. To score "
            "them all the same, add --ignore-input-check."
        )
    return CohortChecks(compared, share)


def _objections(predictor: Predictor, cohort: ExternalCohort) -> list[str]:
    """The input check's reason for each slice that it refuses."""
    originals = cohort.audit.slices.sample(cohort.audit.usable)
    to_cohort = predictor.objection_to_originals(originals)
    objections: list[str] = []
    for rows in cohort.rows_by_visit():
        slices = [cohort.slices[row] for row in rows]
        to_subject = predictor.objection_to_stack(slices) or to_cohort
        objections += filter(None, (predictor.objection(one) or to_subject for one in slices))
    return objections
