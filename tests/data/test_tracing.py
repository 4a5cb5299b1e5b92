import numpy as np
import pandas as pd
import pytest
from tracing_helpers import SHAPE, augmented

from ad_ray.data.formats.picture import decode
from ad_ray.data.identity.tracing import TRACING, UNTRACED, trace
from ad_ray.data.phantoms import phantom_head
from ad_ray.preprocessing.steps import preprocess

SUBJECTS, SLICES = 20, 6
SUBJECT = np.arange(SUBJECTS).repeat(SLICES)


@pytest.fixture(scope="module")
def originals():
    rng = np.random.default_rng(0)
    slices = np.concatenate([phantom_head("MildDemented", SLICES, rng) for _ in range(SUBJECTS)])
    return np.stack([preprocess(image, TRACING) for image in slices])


@pytest.fixture(scope="module")
def copies(originals):
    rng = np.random.default_rng(1)
    return np.stack([augmented(image, rng) for image in originals])


def test_copies_are_traced_to_their_own_slices_in_any_order(copies, originals):
    progress = []
    rows = trace(copies, originals, SUBJECT, progress.append)
    traced = rows != UNTRACED
    assert traced.mean() >= 0.97
    assert (rows == np.arange(len(rows)))[traced].all()
    assert progress == sorted(progress) and (progress[0], progress[-1]) == (0, 1)
    assert (trace(copies[::-3], originals, SUBJECT) == rows[::-3]).all()


@pytest.mark.parametrize("kept", [1, SLICES, 10 * SLICES])
def test_copies_of_absent_people_are_untraced(copies, originals, kept):
    rows = trace(copies[10 * SLICES :], originals[:kept], SUBJECT[:kept])
    assert (rows == UNTRACED).all()


def test_a_copy_that_fits_two_people_is_untraced(copies, originals):
    twice = np.concatenate([originals, originals[:SLICES]])
    rows = trace(copies[:SLICES], twice, np.append(SUBJECT, [SUBJECTS] * SLICES))
    assert (rows == UNTRACED).all()


@pytest.mark.filterwarnings("error")
def test_images_without_a_brain_match_nothing(copies, originals):
    blanks = [np.full(SHAPE, level) for level in (0, 128, 255)]
    noise = np.random.default_rng(2).integers(0, 256, (5, *SHAPE))
    junk = np.stack([*blanks, *noise, 255 * np.eye(*SHAPE)]).astype(np.uint8)
    with_blanks = np.concatenate([originals, junk[:3]])
    assert (trace(junk, with_blanks, np.append(SUBJECT, [SUBJECTS] * 3)) == UNTRACED).all()
    assert (trace(copies[:3], junk[:3], np.arange(3)) == UNTRACED).all()


def test_empty_input(copies, originals):
    rows = trace(copies[:0], originals, SUBJECT)
    assert rows.shape == (0,) and rows.dtype.kind == "i"
    assert trace(copies[:2], originals[:0], SUBJECT[:0]).tolist() == [UNTRACED] * 2


def test_real_copies_get_their_class_or_nothing_if_it_is_absent(real_data):
    def read(files):
        return np.stack([preprocess(decode(file.read_bytes()), TRACING) for file in files])

    table = pd.read_csv(real_data / "kaggle-176.subjects.csv")
    table = table[table["label"].isin(["MildDemented", "ModerateDemented"])]
    files = sorted(real_data.glob("augmented-sample/*/*.jpg"))[::14]
    labels = np.array([file.parent.name for file in files])
    originals = read(real_data / "kaggle-176" / path for path in table["path"])

    rows = trace(read(files), originals, pd.factorize(table["subject"])[0])
    traced = rows != UNTRACED
    assert traced[np.isin(labels, table["label"])].mean() >= 0.97
    assert (table["label"].to_numpy()[rows] == labels)[traced].all()
