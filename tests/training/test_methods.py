"""What a training method is given, and what every method must offer."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import recipe
from training_helpers import COHORT, IMAGES, SMALL, job_for, quick

from ad_ray.data.source import COVARIATES
from ad_ray.data.split import Split, Synthetic
from ad_ray.errors import UserError
from ad_ray.recipes.loading import builtin_names
from ad_ray.recipes.schema import Recipe
from ad_ray.training.checkpoints import History
from ad_ray.training.cross_validation import cross_validate
from ad_ray.training.dataset import Covariates, covariates_of_rows
from ad_ray.training.duration import Workload, estimate_seconds
from ad_ray.training.methods import method_of
from ad_ray.training.protocols import UNTRACED, subject_split
from ad_ray.training.recipe_check import check_recipe

UNEVEN = replace(COHORT, subject_label=COHORT.subject_label * (np.arange(30) < 20))


def covariates_of(subject):
    """Values that tell which subject a row is of."""
    sex, site = np.array(["F", "M"])[subject % 2], np.char.add("site-", subject.astype(str))
    return {"age": 60.0 + subject, "sex": sex, "site": site, "scanner": np.char.upper(site)}


def dataset_given_to_fit(job, monkeypatch):
    given = []

    def fit(self, network, dataset, context):
        given.append(dataset)
        return History()

    monkeypatch.setattr(type(method_of(job.recipe)), "fit", fit)
    cross_validate([job], torch.device("cpu"), lambda *_: None)
    (dataset,) = given
    return dataset


def test_every_kind_of_recipe_has_a_method_of_its_own():
    pairs = {(type(one), type(method_of(one))) for one in map(recipe, builtin_names())}
    schemas, methods = zip(*pairs, strict=True)
    assert set(schemas) == set(get_args(Recipe)) and len(set(methods)) == len(pairs) == 2


def test_a_method_gets_every_covariate_of_the_manifest():
    assert list(Covariates._fields) == list(COVARIATES)


@pytest.mark.parametrize("strategy", ["none", "smote", "random-over", "minority-augmentation"])
def test_covariates_reach_a_method_row_for_row(strategy, tmp_path, monkeypatch):
    """Each image is filled with its subject's number, so the inputs tell whose row it is."""
    chosen, copies = recipe("cnn32", f"imbalance={strategy}"), np.arange(30)[::-1].repeat(2)
    subject = np.concatenate([UNEVEN.subject, copies])
    images = np.broadcast_to(subject[:, None, None], (len(subject), 32, 32)).astype(np.uint8)
    split = subject_split(chosen, UNEVEN, images, 0, copies)
    # As in a manifest from which rows were left out, the index is not the position.
    table = pd.DataFrame(covariates_of(UNEVEN.subject), index=np.arange(len(IMAGES))[::-1] * 2)
    job = replace(job_for(recipe("cnn32"), tmp_path), recipe=chosen, images=images)
    dataset = dataset_given_to_fit(replace(job, splits={0: split}, covariates=table), monkeypatch)

    every_subject = np.concatenate([subject, subject[split.synthetic.parent]])
    assert (len(every_subject) > len(subject)) == (strategy != "none")
    np.testing.assert_equal(dataset.covariates._asdict(), covariates_of(every_subject))
    np.testing.assert_array_equal(dataset.targets, UNEVEN.subject_label[every_subject])
    # SMOTE's neighbours are the same subject's, so only augmentation changes a pixel.
    exact = np.concatenate([np.ones(len(subject), bool), ~split.synthetic.augmented])
    ages_by_pixel = 60 + dataset.inputs[:, 16, 16].numpy()
    np.testing.assert_array_equal(dataset.covariates.age[exact], ages_by_pixel[exact])


def test_fixed_features_and_their_altered_copies_have_the_same_rows(tmp_path, monkeypatch):
    table = pd.DataFrame(covariates_of(COHORT.subject))
    job = replace(job_for(recipe("tissue-linear", *SMALL), tmp_path), covariates=table)
    dataset = dataset_given_to_fit(job, monkeypatch)
    np.testing.assert_equal(dataset.covariates._asdict(), covariates_of(COHORT.subject))
    assert dataset.inputs.shape == dataset.altered.features.shape == (len(IMAGES), 3 * 5 * 4)


def test_a_copy_has_only_the_covariates_on_which_its_subjects_originals_agree():
    originals = pd.DataFrame(
        {"age": [70, 72, 80, np.nan], "sex": ["F", "F", "M", ""], "site": ["a", "b", "a", "c"]}
    ).assign(scanner="")
    subject, none = np.array([0, 0, 1, 2, 0, 1, 2, UNTRACED]), np.arange(0)
    synthetic = Synthetic(np.array([1, 5]), np.array([2, 0]), np.full(2, 0.3), np.zeros(2, bool))
    age, sex, site, _ = covariates_of_rows(
        originals, Split(*[none] * 3, subject, subject, synthetic)
    )
    np.testing.assert_array_equal(age, [70, 72, 80, np.nan, np.nan, 80, np.nan, np.nan, 72, 80])
    assert sex.tolist() == ["F", "F", "M", "", "F", "M", "", "", "F", "M"]
    assert site.tolist() == ["a", "b", "a", "c", "", "a", "c", "", "b", "a"]


def test_a_job_without_covariates_gives_unknown_ones(tmp_path, monkeypatch):
    age, sex, site, _ = dataset_given_to_fit(
        job_for(recipe("cnn32"), tmp_path), monkeypatch
    ).covariates
    assert np.isnan(age).sum() == len(IMAGES) and [*sex] == [*site] == [""] * len(IMAGES)


@pytest.mark.parametrize("override", ["network=cnn32", "paper.split=originals"])
def test_the_logistic_method_refuses_what_it_cannot_fit(override):
    with pytest.raises(UserError, match="needs network 'tissue-linear', and original images"):
        check_recipe(recipe("tissue-linear", override))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cnn32", 260 * 12 / 13),  # Rows × epochs / batch size.
        ("bio-ad", 100 / 16 + 260 * 15 / 16),  # Also the images' one pass through the backbone.
        ("tissue-linear", 100 / 32),
    ],
)
def test_the_estimate_counts_a_second_for_each_batch_that_takes_one(name, expected, monkeypatch):
    def one_second(work, device):
        work()
        return 1

    for module in ("duration", "methods.gradient"):
        monkeypatch.setattr(f"ad_ray.training.{module}.seconds_per_call", one_second)
    workload = Workload(quick(name), classes=2, images=100, training_rows=260)
    assert estimate_seconds([workload], torch.device("cpu")) == pytest.approx([expected])
