import cv2
import numpy as np
import pytest
from helpers import partition, phantom_cohort, tensor_for

from ad_ray.data.people import UnclearPeopleError, recover_people
from ad_ray.data.preprocess import THUMBNAIL
from ad_ray.data.similarity import Likeness

SLICES = 24


@pytest.fixture(scope="module")
def heads():
    images, cohort = phantom_cohort(people=30, slices=SLICES)
    return images, cohort.person, cohort.label, np.arange(len(images)) % SLICES


def recover(heads, rows):
    images, person, label, _ = heads
    return recover_people(Likeness(tensor_for(images[rows], THUMBNAIL)), label[rows]), person[rows]


def assert_exact(people, truth):
    rows = range(len(truth))
    assert partition(rows, people.person) == partition(rows, truth)
    assert not people.is_piece.any()


def test_the_order_of_files_changes_nothing(heads):
    order = np.random.default_rng(0).permutation(len(heads[0]))
    people, truth = recover(heads, order)
    assert_exact(people, truth)
    np.testing.assert_array_equal(people.person, recover(heads, slice(None))[0].person[order])


def test_resized_copies(heads):
    images, person, label, _ = heads
    resized = [cv2.resize(image, (128, 128)) for image in images]
    assert_exact(recover_people(Likeness(tensor_for(resized, THUMBNAIL)), label), person)


def test_few_people_and_few_slices(heads):
    _, person, _, level = heads
    assert_exact(*recover(heads, person < 6))
    assert_exact(*recover(heads, level < 9))


def test_exact_copies_join_their_person(heads):
    assert_exact(*recover(heads, np.tile(np.arange(10 * SLICES), 2)))


def test_a_stray_part_of_a_person_is_set_aside(heads):
    _, person, _, level = heads
    kept = (person != 3) | (level < 3) | (level > 8)
    people, truth = recover(heads, kept)
    np.testing.assert_array_equal(people.is_piece, (truth == 3) & (level[kept] < 3))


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
    with pytest.raises(UnclearPeopleError, match="--labels"):
        recover(heads, keep(heads[3]))
