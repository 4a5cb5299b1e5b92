"""Whether a cohort holds subjects that a model was trained on, and how far that was checked."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from ad_ray.data.layouts import is_study_id, study_of
from ad_ray.errors import UserError, name_some
from ad_ray.inference.fingerprints import TrainingFingerprints
from ad_ray.storage import Location, write_csv

_KNOWN_OVERLAPS = (
    "The Kaggle set of 6,400 slices is 200 people of OASIS-1, and 85 of them are among the 150 of "
    "OASIS-2, under other IDs. OASIS-3 comes from the same centre."
)


def require_new_subjects(
    fingerprints: TrainingFingerprints,
    table: pd.DataFrame,
    thumbnails: np.ndarray,
    patient_ids: Mapping[str, str],
    ids_coincide: bool,
    out: Location,
) -> list[str]:
    """Refuse any subject that the model was trained on, and list them in trained-on.csv.

    Args:
        table: Has the `subject` of each of the `thumbnails`.
        patient_ids: By pseudonym, the IDs from DICOM headers, which are never shown.
        ids_coincide: Whether a common ID, such as sub-01, may be two different subjects.

    Returns:
        What was compared: "pixels", and "IDs" if the training subjects had any.
    """
    by_pixels = pd.Series(fingerprints.knows_slices(thumbnails)).groupby(table["subject"]).any()
    ids = by_pixels.index.map(lambda name: patient_ids.get(name, name))
    is_certain = by_pixels | ids.map(is_study_id).to_numpy(bool)
    is_named = fingerprints.knows_names(by_pixels.index) | fingerprints.knows_names(ids)
    by_name = is_named & (is_certain | (not ids_coincide))
    known = by_pixels[by_pixels | by_name]
    if known.empty:
        (out / "trained-on.csv").unlink(missing_ok=True)
        return ["pixels", *["IDs"] * bool(len(fingerprints.names))]
    signs = known.map({True: "pixels", False: "ID"})
    write_csv(out / "trained-on.csv", ("subject", "recognised_by"), signs.items())
    may_coincide = not is_certain[known.index].any()
    advice = " If the two cohorts only number alike, add --ids-coincide." * may_coincide
    raise UserError(
        f"The model was trained on {len(known):,} of these {len(by_pixels):,} people, so their "
        f"scores would mean nothing: {name_some(known.index, 5)}. They are recognised by their "
        f"{' and '.join(sorted(set(signs)))}, and listed in {out / 'trained-on.csv'}. "
        f"To score the others, add --exclude {out / 'trained-on.csv'} and choose another --out."
        f"{advice}"
    )


def overlap_notes(compared: list[str], subjects: Iterable[str]) -> list[str]:
    """Say how far the overlap was checked, and which public cohorts are known to overlap."""
    if compared:
        caution = (
            f"Nobody here matches a training person's {' or '.join(compared)}. That does not prove "
            "that they are new: another scan of a person, under another ID, can go unrecognised."
        )
    else:
        caution = (
            "Nobody was checked against the training people, as the model came without its roster. "
            "If it trained on any of them, these scores are too high."
        )
    studies = sorted(study for study in set(map(study_of, subjects)) if study.startswith("OASIS"))
    if not studies:
        return [caution, f"Some public cohorts are known to overlap. {_KNOWN_OVERLAPS}"]
    return [
        caution,
        f"This cohort has people of {' and '.join(studies)}, so it is no external test of a model "
        f"that trained on OASIS or on the Kaggle set. {_KNOWN_OVERLAPS}",
    ]
