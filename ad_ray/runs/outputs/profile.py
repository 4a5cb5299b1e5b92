"""What a bundle and a report take from the data alone, and so can be made during training."""

import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ad_ray.auditing.audit import PIECE, PIXEL_NAME, Audit
from ad_ray.data.folds import Cohort
from ad_ray.data.layouts import study_of
from ad_ray.evaluation.embedding import embed, sample_subjects
from ad_ray.inference.fingerprints import TrainingFingerprints
from ad_ray.inference.input_check import InputCheck
from ad_ray.inference.one_subject import typical_count
from ad_ray.preprocessing.chain_settings import ChainSettings
from ad_ray.preprocessing.steps import THUMBNAIL
from ad_ray.report.pictures import Example, Projections
from ad_ray.runs.outputs.examples import data_examples
from ad_ray.runs.outputs.outline import chain_for_pictures
from ad_ray.runs.plan import Plan

_GENERATED_NAME = re.compile(rf"{PIXEL_NAME}\d{{3,}}")  # These recur in every cohort.


@dataclass(frozen=True)
class DataProfile:
    """What is learnt from the training scans without training a network."""

    input_check: bytes
    fingerprints: bytes  # Of the training subjects, by which `evaluate` recognises them.
    training_data: dict[str, Any]  # For metrics.json and the model card.
    two_people_refused: float  # The share of two subjects' mixed slices that the check catches.
    chain: ChainSettings | None  # For the volumes that the model will be given.
    examples: dict[str, list[Example]]
    projections: Projections


@contextmanager
def profile_in_background(plan: Plan) -> Iterator[Future[DataProfile]]:
    """Run `profile_data` in a thread during the block, and wait for it at the end."""
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit(profile_data, plan)


def profile_data(plan: Plan) -> DataProfile:
    """Fit the input check and the fingerprints, describe the subjects, and choose examples."""
    with threadpool_limits(1):  # More would only take turns with the workers.
        data, cohort, audit = plan.data, plan.cohort, plan.data.audit
        slices = data.tensor(THUMBNAIL), cohort.subject
        check = InputCheck.fit(*slices, audit.slices.sample(audit.usable))
        rows = sample_subjects(cohort)
        points = embed(data.tensor(plan.recipes[0].preprocessing)[rows])
        return DataProfile(
            input_check=check.to_bytes(),
            fingerprints=_fingerprints(audit),
            training_data={
                **_describe_subjects(cohort, audit.usable),
                "skull": check.expects_skull,
                "slices_a_person": typical_count(slices[0], number_sessions(audit.usable)),
            },
            two_people_refused=check.one_subject.share_caught(*slices)
            if check.one_subject
            else 0.0,
            chain=data.chain or chain_for_pictures(audit, slices[0], number_sessions(audit.usable)),
            examples=data_examples(audit),
            projections=Projections(points, cohort.label[rows], cohort.subject[rows]),
        )


def number_sessions(images: pd.DataFrame) -> np.ndarray:
    """Number each row's session: its volume, or its subject's pictures from one visit."""
    volumes = images["path"].where(images["slice"] >= 0, "")
    return images.groupby(["subject", "visit", volumes]).ngroup().to_numpy()


def _describe_subjects(cohort: Cohort, images: pd.DataFrame) -> dict[str, Any]:
    """Ages are given as deciles, since the youngest or oldest age would be one subject's."""
    counts = cohort.count_subjects().tolist()
    ages = images["age"].astype(float).groupby(images["subject"]).min().dropna()
    return {
        "slices": len(images),
        "people": len(cohort.subject_label),
        **({"visits": len(cohort.visits.label)} if cohort.visits else {}),
        "classes": dict(zip(cohort.classes, counts, strict=True)),
        "ages": [round(age) for age in ages.quantile([0.1, 0.9])] if len(ages) else None,
        "sites": images["site"].replace("", None).nunique(),
        "studies": sorted(filter(None, set(map(study_of, images["subject"].unique())))),
    }


def _fingerprints(audit: Audit) -> bytes:
    """A subject whom a table of folds leaves out gets none, and so can be evaluated on later."""
    images = audit.images
    used = images["left_out"].isin(["", PIECE]).to_numpy()
    names = {name for name in images["subject"][used] if not _GENERATED_NAME.fullmatch(name)}
    return TrainingFingerprints.fit(
        audit.likeness, pd.factorize(images["subject"])[0], used, names
    ).to_bytes()
