"""What a bundle and a report take from the data alone, and so can be made during training."""

import re
from typing import NamedTuple

import pandas as pd
from threadpoolctl import threadpool_limits

from ad_ray.data.preprocess import THUMBNAIL
from ad_ray.evaluation.embedding import embed, sample_people
from ad_ray.inference.input_check import InputCheck
from ad_ray.inference.roster import Roster
from ad_ray.pipeline.intake.audit import PIECE, PIXEL_NAME, Audit
from ad_ray.pipeline.outputs.exhibits import data_exhibits
from ad_ray.pipeline.plan import Plan
from ad_ray.pipeline.workshop import Workshop
from ad_ray.report.pictures import Illustrations, Views

_OURS = re.compile(rf"{PIXEL_NAME}\d{{3,}}")  # Every cohort's people get these names.


class Portrait(NamedTuple):
    input_check: bytes
    roster: bytes
    illustrations: Illustrations


def portray(plan: Plan, workshop: Workshop) -> Portrait:
    with threadpool_limits(1):  # More would only take turns with the workers.
        return _portray(plan, workshop)


def _portray(plan: Plan, workshop: Workshop) -> Portrait:
    cohort, rows = plan.cohort, sample_people(plan.cohort)
    check = InputCheck.fit(workshop.tensor(THUMBNAIL), cohort.person)
    points = embed(workshop.tensor(plan.recipes[0].preprocessing)[rows])
    views = Views(points, cohort.label[rows], cohort.person[rows])
    shown = Illustrations(data_exhibits(workshop.source, workshop.audit), views=views)
    return Portrait(check.to_bytes(), _roster(workshop.audit), shown)


def _roster(audit: Audit) -> bytes:
    """Whoever a table of folds leaves out can later be evaluated on."""
    images = audit.images
    used = images["left_out"].isin(["", PIECE]).to_numpy()
    names = {name for name in images["subject"][used] if not _OURS.fullmatch(name)}
    return Roster.fit(audit.likeness, pd.factorize(images["subject"])[0], used, names).to_bytes()
