"""Cohorts whose subjects have several visits, each with its own label and age."""

import numpy as np
import pandas as pd
import pytest
from helpers import recipe
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ad_ray.data.tables.splits import Splits
from ad_ray.data.visit_rows import number_visits
from ad_ray.errors import UserError
from ad_ray.recipes.schema import Protocol, Task
from ad_ray.runs.config import RunConfig
from ad_ray.training.protocols import subject_split

STAGES = "NonDemented", "VeryMildDemented", "MildDemented"
COURSES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=4), min_size=8, max_size=24)
OVERSAMPLING = recipe("cnn32", "imbalance=random-over")


def images_of(courses):
    """Two slices of each visit, in no order. A course has the stage at each of its visits."""
    rows = [
        (f"s{subject:02d}", f"v{visit}", STAGES[stage], 60.0 + visit)
        for subject, course in enumerate(courses)
        for visit, stage in enumerate(course)
    ]
    table = pd.DataFrame(rows * 2, columns=["subject", "visit", "label", "age"])
    return table.sample(frac=1, random_state=0, ignore_index=True)


def cohort_of(courses, **options):
    try:
        return RunConfig(folds=3, **options).make_cohort(images_of(courses), None)
    except UserError:
        assume(False)


@settings(max_examples=25)
@given(COURSES, st.integers(0, 2), st.booleans())
def test_no_subject_is_in_two_folds_or_on_two_sides_of_one(courses, repeat, shuffled):
    cohort = cohort_of(courses, shuffled=shuffled).repeated(repeat)
    images = np.zeros((len(cohort.subject), 2, 2), np.uint8)
    splits = [subject_split(OVERSAMPLING, cohort, images, fold) for fold in range(3)]
    assert sorted(np.concatenate([one.test for one in splits])) == list(range(len(images)))
    for one in splits:
        sides = [one.subjects_in(rows) for rows in (one.training, one.validation, one.test)]
        assert sorted(np.concatenate(sides)) == list(range(len(courses)))
        assert pd.Series(one.label).groupby(one.visit).nunique().max() == 1


@settings(max_examples=25)
@given(COURSES)
def test_each_image_keeps_its_own_label(courses):
    cohort, images = cohort_of(courses), images_of(courses)
    assert np.array(cohort.classes)[cohort.label].tolist() == images["label"].tolist()
    by_class = images.groupby("label")["subject"].nunique()[cohort.classes]
    assert cohort.count_subjects().tolist() == by_class.tolist()


def test_a_sweep_sets_whole_subjects_aside():
    cohort = cohort_of([[0, 0], [0, 1, 1], [1]] * 10).with_selection_set()
    aside = set(cohort.subject[cohort.ranking_rows])
    assert len(aside) == 6
    for fold in range(3):
        training, _ = cohort.inner_split(fold, 0.15)
        assert not aside & {*cohort.subject[training], *cohort.subject[cohort.held_out(fold)]}


def test_a_cohort_in_which_everyone_converts_can_be_trained():
    cohort = RunConfig(folds=3).make_cohort(images_of([[0, 2]] * 6), Task.BINARY)
    assert cohort.count_subjects().tolist() == [6, 6]
    assert np.bincount(cohort.subject_fold).tolist() == [2, 2, 2]


def test_shuffled_labels_follow_neither_the_subject_nor_their_time_nor_their_number_of_visits():
    courses = [[0, 0, 0, 0]] * 200 + [[0, 0, 1]] * 200 + [[1]] * 200
    images = images_of(courses)
    label = pd.Series(RunConfig(shuffled=True).make_cohort(images, None).label)
    visits = images.groupby("subject")["visit"].transform("nunique")
    for clue in (images["label"] != STAGES[0], visits):
        assert abs(label.corr(clue.astype(float))) < 0.15
    assert abs(label[visits == 3].corr(images["age"])) < 0.1


def test_visits_are_told_apart_only_where_a_label_or_an_age_changes():
    images = images_of([[0, 0], [1, 1], [0, 1]]).assign(age=np.nan)
    assert number_visits(images[images["subject"] != "s02"]) is None
    found = images.assign(number=number_visits(images)).groupby("subject")["number"].unique()
    assert found.map(sorted).tolist() == [[0], [1], [2, 3]]
    assert len(set(number_visits(images_of([[0, 0], [1, 1], [0, 1]])))) == 6


def test_an_augmented_copy_has_its_own_visits_label():
    cohort = cohort_of([[0, 1]] * 9)
    rows = np.arange(len(cohort.subject))
    doubled = cohort.with_copies(cohort.subject[rows], cohort.visit[rows])
    assert doubled.label.tolist() == cohort.label.tolist() * 2


def test_each_repeat_has_other_folds_that_no_neighbouring_seed_shares():
    images = images_of([[0], [1]] * 20)
    cohorts = [RunConfig(seed=seed).make_cohort(images, None) for seed in (0, 1)]
    folds = {tuple(one.repeated(n).subject_fold) for one in cohorts for n in range(3)}
    assert len(folds) == 6 and tuple(cohorts[0].subject_fold) in folds


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"protocol": Protocol.PAPER}, "--protocol paper"),
        ({"splits": Splits(None, {})}, "--splits"),
    ],
)
def test_repeats_are_refused_where_the_folds_are_fixed(options, cause):
    with pytest.raises(UserError, match=cause):
        RunConfig(repeats=2, **options)
