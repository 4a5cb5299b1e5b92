"""What a bundle and a report take from the data alone, and so can be made during training."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ad_ray.auditing.audit import PIECE, PIXEL_NAME, Audit
from ad_ray.auditing.pixels import sample_originals
from ad_ray.data.layouts import study_of
from ad_ray.evaluation.embedding import embed, sample_subjects
from ad_ray.inference.fingerprints import TrainingFingerprints
from ad_ray.inference.input_check import InputCheck
from ad_ray.inference.one_subject import typical_count
from ad_ray.preprocessing.steps import THUMBNAIL
from ad_ray.report.pictures import Illustrations, Views
from ad_ray.runs.outputs.exhibits import data_exhibits
from ad_ray.runs.plan import Plan
from ad_ray.runs.workshop import Workshop

_OURS = re.compile(rf"{PIXEL_NAME}\d{{3,}}")  # Every cohort's subjects get these names.


class Portrait(NamedTuple):
    input_check: bytes
    roster: bytes
    illustrations: Illustrations
    facts: dict[str, Any]  # For the scores' file and the model's card.


def portray(plan: Plan, workshop: Workshop) -> Portrait:
    with threadpool_limits(1):  # More would only take turns with the workers.
        return _portray(plan, workshop)


def _portray(plan: Plan, workshop: Workshop) -> Portrait:
    cohort, rows = plan.cohort, sample_subjects(plan.cohort)
    subjects = workshop.tensor(THUMBNAIL), cohort.subject
    check = InputCheck.fit(*subjects, sample_originals(workshop.source, workshop.audit.usable))
    points = embed(workshop.tensor(plan.recipes[0].preprocessing)[rows])
    views = Views(points, cohort.label[rows], cohort.subject[rows])
    shown = Illustrations(data_exhibits(workshop.source, workshop.audit), views=views)
    data = {**_describe_subjects(plan, workshop.audit.usable), "skull": check.expects_skull}
    facts = {
        "training_data": {**data, "slices_a_person": typical_count(*subjects)},
        "two_people_refused": check.one_subject.share_caught(*subjects)
        if check.one_subject
        else 0.0,
    }
    return Portrait(check.to_bytes(), _roster(workshop.audit), shown, facts)


def _describe_subjects(plan: Plan, images: pd.DataFrame) -> dict[str, Any]:
    """Deciles, since the youngest or oldest age would be one subject's."""
    counts = np.bincount(plan.cohort.subject_label).tolist()
    ages = images["age"].astype(float).groupby(images["subject"]).min().dropna()
    return {
        "slices": len(images),
        "people": sum(counts),
        "classes": dict(zip(plan.cohort.classes, counts, strict=True)),
        "ages": [round(age) for age in ages.quantile([0.1, 0.9])] if len(ages) else None,
        "sites": images["site"].replace("", None).nunique(),
        "studies": sorted(filter(None, set(map(study_of, images["subject"].unique())))),
    }


def _roster(audit: Audit) -> bytes:
    """Whoever a table of folds leaves out can later be evaluated on."""
    images = audit.images
    used = images["left_out"].isin(["", PIECE]).to_numpy()
    names = {name for name in images["subject"][used] if not _OURS.fullmatch(name)}
    return TrainingFingerprints.fit(
        audit.likeness, pd.factorize(images["subject"])[0], used, names
    ).to_bytes()
