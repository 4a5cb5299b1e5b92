from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ad_ray.data.folds import Cohort, assign_folds
from ad_ray.data.tables.splits import Splits
from ad_ray.errors import UserError
from ad_ray.runs.config import RunConfig


@given(
    counts=st.lists(st.integers(1, 15), min_size=2, max_size=4),
    folds=st.integers(2, 6),
    share=st.floats(0.01, 0.5),
    seed=st.integers(0, 99),
)
def test_people_never_cross_a_split(counts, folds, share, seed):
    rng = np.random.default_rng(seed)
    classes = [str(index) for index in range(len(counts))]
    labels = rng.permutation(np.arange(len(counts)).repeat(counts))
    subject = rng.permutation(np.arange(len(labels)).repeat(rng.integers(1, 5, len(labels))))
    cohort = Cohort(classes, subject, labels, assign_folds(labels, folds, seed), seed)
    try:
        cohort.require_enough_subjects(folds)
    except UserError:
        assume(False)

    scored = np.concatenate([cohort.held_out(fold) for fold in range(folds)])
    assert sorted(scored) == list(range(len(subject)))
    for fold in range(folds):
        parts = (*cohort.inner_split(fold, share), cohort.held_out(fold))
        assert all(len(part) for part in parts)
        assert sum(len(set(subject[part])) for part in parts) == len(labels)
        assert set(cohort.label[parts[0]]) == set(labels[cohort.training_subjects(fold)])
        assert len(set(cohort.label[parts[0]])) >= 2
    for label in range(len(counts)):
        assert np.ptp(np.bincount(cohort.subject_fold[labels == label], minlength=folds)) <= 1


def test_the_seed_decides_the_folds():
    labels = np.arange(40) % 2
    assert (assign_folds(labels, 5, 1) == assign_folds(labels, 5, 1)).all()
    assert (assign_folds(labels, 5, 1) != assign_folds(labels, 5, 2)).any()


def test_too_few_people_are_counted_in_the_error():
    cohort = Cohort(["CN", "AD"], np.arange(10), np.array([0] * 9 + [1]), np.arange(10) % 5, 0)
    with pytest.raises(UserError, match="9 CN, 1 AD"):
        cohort.require_enough_subjects(5)


def cohort_of(labels, sites, seed, given_folds=True, **own):
    """A subject has one to three rows, in no order."""
    rng = np.random.default_rng(seed)
    subjects = pd.DataFrame({"label": labels, "site": sites})
    subjects["subject"] = [f"Sub-{number}" for number in rng.permutation(len(labels))]
    rows = subjects.loc[rng.permutation(subjects.index.repeat(rng.integers(1, 4, len(labels))))]
    fold_of = dict(zip(subjects["subject"].str[4:], sites, strict=True))
    splits = Splits(Path("folds.csv"), {**fold_of, "absent": "unused"}) if given_folds else None
    rows = rows.reset_index(drop=True)
    return rows, RunConfig(folds=3, seed=seed, splits=splits, **own).make_cohort(rows, None)


SITES = st.lists(
    st.tuples(st.sampled_from(["AD", "CN", "MCI"]), st.sampled_from(["2", "10", "north"])),
    min_size=12,
    max_size=40,
)


@settings(max_examples=50)
@given(subjects=SITES, seed=st.integers(0, 99), shuffled=st.booleans())
def test_given_folds_are_kept_and_never_trained_on(subjects, seed, shuffled):
    try:
        rows, cohort = cohort_of(*zip(*subjects, strict=True), seed, shuffled=shuffled)
    except UserError:
        assume(False)
    assert sorted(cohort.fold_names) == sorted(set(rows["site"]))
    for fold, name in enumerate(cohort.fold_names):
        assert cohort.held_out(fold).tolist() == rows.index[rows["site"] == name].tolist()
        training, validation = cohort.inner_split(fold, 0.15)
        assert sorted([*training, *validation]) == rows.index[rows["site"] != name].tolist()
        assert len(validation) and not set(cohort.subject[training]) & set(
            cohort.subject[validation]
        )
        assert len(set(cohort.label[training])) >= 2


@settings(max_examples=50)
@given(subjects=SITES, seed=st.integers(0, 99), given_folds=st.booleans())
def test_ranking_people_are_neither_trained_on_nor_scored(subjects, seed, given_folds):
    try:
        rows, cohort = cohort_of(*zip(*subjects, strict=True), seed, given_folds)
        cohort = cohort.with_selection_set()
    except UserError:
        assume(False)
    ranking = cohort.ranking_rows
    scored = np.concatenate([cohort.held_out(fold) for fold in range(cohort.folds)])
    assert sorted([*ranking, *scored]) == list(rows.index) and len(set(cohort.label[ranking])) >= 2
    for fold in range(cohort.folds):
        training, validation = cohort.inner_split(fold, 0.15)
        assert validation.tolist() == ranking.tolist()
        parts = [set(rows["subject"][part]) for part in (training, ranking, cohort.held_out(fold))]
        assert all(parts) and sum(map(len, parts)) == len(subjects)
        if given_folds:
            assert set(rows["site"][cohort.held_out(fold)]) == {cohort.fold_names[fold]}


def test_the_shuffled_control_is_shuffled_under_given_folds_too():
    rows, cohort = cohort_of(["CN", "AD"] * 15, [*"abc"] * 10, 0, shuffled=True)
    assert 0.2 < np.mean(np.array(cohort.classes)[cohort.label] == rows["label"]) < 0.8


@pytest.mark.parametrize("sites", ["aaaaaaaa", "abababab", "aaaaaabb"])
def test_folds_that_leave_too_little_to_train_on_are_refused(sites):
    with pytest.raises(UserError, match="Holding out fold a"):
        cohort_of(["CN", "AD"] * 4, [*sites], 0)
