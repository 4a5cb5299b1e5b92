"""Phantom cohorts with ages and visits, and whole runs on them that start no Ray."""

from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

import ad_ray
from ad_ray.cli.app import app
from ad_ray.data.phantoms import ATROPHY, draw_head, mark_as_phantoms, write_slice
from ad_ray.distributed.capacity import Cluster, Node, WorkerResources
from ad_ray.process.caller import in_this_process
from ad_ray.training.cross_validation import cross_validate

CONTROL, PATIENT = "NonDemented", "MildDemented"
SMALL = "preprocessing.height=48", "preprocessing.width=40"
_YEARS_BETWEEN_VISITS = 2


class Study(NamedTuple):
    data: Path
    labels: Path
    table: pd.DataFrame  # The content of `labels`: path, label, subject, visit, age, sex, site.

    def files(self, subject, visit="ses-1"):
        rows = self.table[(self.table["subject"] == subject) & (self.table["visit"] == visit)]
        return [self.data / path for path in rows["path"]]


def write_study(
    folder,
    subjects=((CONTROL, 30), (PATIENT, 20)),
    *,
    slices=3,
    visits=1,
    converters=0,
    disease=1.0,
    ageing=0.05,
    control_ages=(55, 90),
    patient_ages=(60, 90),
    seed=0,
):
    """Writes `folder/data/SUBJECT/ses-N/*.jpg`, and their table as `folder/labels.csv`.

    Args:
        subjects: The number in each class, as a dict or as pairs.
        visits: How many each subject has, two years apart.
        converters: How many of the controls are patients at their last visit.
        disease: Multiplies each stage's atrophy, which is 1.8 for PATIENT. 0 for none.
        ageing: The atrophy that each year adds. 0 for none.
        control_ages, patient_ages: The ranges that the ages at the first visit are drawn from.
    """
    rng, data, rows = np.random.default_rng(seed), folder / "data", []
    mark_as_phantoms(data)
    labels = [label for label, count in dict(subjects).items() for _ in range(count)]
    converting = [n for n, label in enumerate(labels) if label == CONTROL][:converters]
    for number, first_label in enumerate(labels):
        first_age = rng.uniform(*(control_ages if first_label == CONTROL else patient_ages))
        subject, own_atrophy = f"phantom-{number:03d}", rng.normal(0, 0.35)
        sex, site = rng.choice(["F", "M"]), rng.choice(["north", "south"])
        for visit in range(1, visits + 1):
            label = PATIENT if number in converting and visit == visits else first_label
            age = round(first_age + _YEARS_BETWEEN_VISITS * (visit - 1), 1)
            atrophy = own_atrophy + disease * ATROPHY[label] + ageing * (age - 65)
            anatomy = np.random.default_rng([seed, number])  # The same at every visit.
            for level, image in enumerate(draw_head(atrophy, slices, anatomy)):
                path = f"{subject}/ses-{visit}/slice-{level:02d}.jpg"
                write_slice(data / path, image)
                rows.append((path, label, subject, f"ses-{visit}", age, sex, site))
    table = pd.DataFrame(rows, columns=["path", "label", "subject", "visit", "age", "sex", "site"])
    table.to_csv(folder / "labels.csv", index=False)
    return Study(data, folder / "labels.csv", table)


@contextmanager
def without_ray():
    """During the block, `ad_ray.run` and `.train` train in this process."""

    def train(jobs, *arguments):
        cross_validate(jobs, torch.device("cpu"), on_progress=arguments[-1])

    one_cpu = Cluster(embedded=True, nodes=(Node(cpus=1, gpus=0),))
    with (
        in_this_process(),
        # Any remote call would start a stock Ray by itself, which is not private.
        patch("ray.init", side_effect=AssertionError("This command needs a real Ray.")),
        patch("ad_ray.runs.workers.ray_session", return_value=nullcontext(one_cpu)),
        patch.object(Cluster, "current", return_value=one_cpu),
        patch(
            "ad_ray.distributed.reservation.reserve_workers", return_value=WorkerResources(1, 1, 0)
        ),
        patch("ad_ray.distributed.train.train", train),
    ):
        yield


def command_here(*arguments):
    """A command in this process, for a test of what it writes. It saves Ray's half a minute."""
    with without_ray():
        app(list(map(str, arguments)), standalone_mode=False)


def run_here(study, out, recipes=("tissue-linear",), overrides=(), **options):
    """`ad_ray.run` on a study, with small inputs and three folds. Returns its `Results`."""
    options = {"labels": study.labels, "folds": 3, "overrides": [*SMALL, *overrides], **options}
    with without_ray():
        return ad_ray.run(study.data, out, recipes, **options)
