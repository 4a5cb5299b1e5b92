import cv2
import numpy as np
import pytest
from helpers import partition, phantom_cohort, tensor_for

from ad_ray.data.identity import neighbours
from ad_ray.data.identity.recovery import UnclearSubjectsError, recover_subjects
from ad_ray.data.identity.similarity import Likeness
from ad_ray.preprocessing.steps import THUMBNAIL

SLICES = 24


@pytest.fixture(scope="module")
def heads():
    images, cohort = phantom_cohort(subjects=30, slices=SLICES)
    return images, cohort.subject, cohort.label, np.arange(len(images)) % SLICES


def recover(heads, rows):
    images, subject, label, _ = heads
    return recover_subjects(Likeness(tensor_for(images[rows], THUMBNAIL)), label[rows]), subject[
        rows
    ]


def assert_exact(subjects, truth):
    rows = range(len(truth))
    assert partition(rows, subjects.subject) == partition(rows, truth)
    assert not subjects.is_piece.any()


def test_the_order_of_files_changes_nothing(heads):
    order = np.random.default_rng(0).permutation(len(heads[0]))
    subjects, truth = recover(heads, order)
    assert_exact(subjects, truth)
    np.testing.assert_array_equal(subjects.subject, recover(heads, slice(None))[0].subject[order])


def test_resized_copies(heads):
    images, subject, label, _ = heads
    resized = [cv2.resize(image, (128, 128)) for image in images]
    assert_exact(recover_subjects(Likeness(tensor_for(resized, THUMBNAIL)), label), subject)


def test_few_people_and_few_slices(heads):
    _, subject, _, level = heads
    assert_exact(*recover(heads, subject < 6))
    assert_exact(*recover(heads, level < 9))


def test_exact_copies_join_their_person(heads):
    assert_exact(*recover(heads, np.tile(np.arange(10 * SLICES), 2)))


def test_a_stray_part_of_a_person_is_set_aside(heads):
    _, subject, _, level = heads
    kept = (subject != 3) | (level < 3) | (level > 8)
    subjects, truth = recover(heads, kept)
    np.testing.assert_array_equal(subjects.is_piece, (truth == 3) & (level[kept] < 3))


@pytest.mark.parametrize(
    "keep",
    [
        lambda level: np.random.default_rng(0).random(len(level)) < 0.5,
        lambda level: level == 5,
        lambda level: level % 6 == 0,
        lambda level: np.arange(len(level)) < 3,
    ],
    ids=["half missing", "one slice each", "distant slices", "three images"],
)
def test_unclear_groupings_are_refused(heads, keep):
    with pytest.raises(UnclearSubjectsError, match="--labels"):
        recover(heads, keep(heads[3]))


@pytest.fixture
def index(monkeypatch):
    """Searches about a twentieth of the cells, as for 64,000 slices."""

    def use():
        monkeypatch.setattr(neighbours, "_MOST_EXACT", 100)
        monkeypatch.setattr(neighbours, "_CELLS_SEARCHED", 3)

    return use


def test_the_index_finds_the_neighbours_that_the_exact_search_does(heads, index):
    vectors = Likeness(tensor_for(heads[0], THUMBNAIL)).signatures.individual
    _, exact = neighbours.search(vectors, vectors, 2)
    index()
    values, rows = neighbours.search(vectors, vectors, 17)
    assert np.mean([set(a) <= set(b) for a, b in zip(exact, rows, strict=True)]) > 0.97
    found, true = values > -1, np.take_along_axis(vectors @ vectors.T, rows, 1)
    np.testing.assert_allclose(values[found], true[found], atol=1e-5)
    assert all(len(set(row[real])) == real.sum() for row, real in zip(rows, found, strict=True))


def test_people_are_recovered_through_the_index(heads, index):
    index()
    assert_exact(*recover(heads, slice(None)))
