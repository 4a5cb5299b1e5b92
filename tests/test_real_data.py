"""On the papers' 6,400 scans, where AD_RAY_TEST_DATA names their folder."""

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import (
    ad_ray,
    metrics_of,
    partition,
    recipe,
    share_accepted,
    tensor_for,
)
from training_helpers import held_out_auc, size, train

from ad_ray.data.decode import decode
from ad_ray.data.identity.people import UnclearPeopleError, recover_people
from ad_ray.data.identity.similarity import Likeness
from ad_ray.data.preprocess import THUMBNAIL
from ad_ray.inference.input_check import InputCheck
from ad_ray.pipeline.plan import Study
from ad_ray.recipes.schema import Task


@pytest.fixture(scope="module")
def truth(real_data):
    table = pd.read_csv(real_data / "kaggle-176.subjects.csv")
    images = [decode((real_data / "kaggle-176" / path).read_bytes()) for path in table["path"]]
    return table.assign(image=images, number=pd.factorize(table["subject"])[0])


def recover(rows):
    people = recover_people(
        Likeness(tensor_for(rows["image"], THUMBNAIL)), pd.factorize(rows["label"])[0]
    )
    return rows.assign(found=people.person, is_piece=people.is_piece)


@pytest.mark.timeout(1200)
def test_the_main_job(real_data, truth, tmp_path):
    ad_ray("run", real_data / "kaggle-176", "--set=epochs=1", "--folds=3", "--out", tmp_path)
    found = pd.read_csv(tmp_path / "predictions.csv")
    assert partition(found["path"], found["subject"]) == partition(truth["path"], truth["subject"])
    assert len(found) == 6400 and (found.groupby("subject")["fold"].nunique() == 1).all()
    assert 0.75 <= metrics_of(tmp_path)["subject"]["auc"] <= 0.9
    for level in ("subject", "slice"):
        assert abs(metrics_of(tmp_path)["ensemble"][level]["coverage"] - 0.9) < 0.05
    assert "200 of the 200 people in test/" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["tissue-linear", "best"])
def test_shuffled_diagnoses_score_at_chance(name, truth, tmp_path):
    """On four slices a person, at half their size, which still show the true diagnoses."""
    rows, chosen = truth[truth["slice"] % 8 == 4], recipe(name, *size(104, 88))
    scores = []
    for shuffled in (False, True):
        cohort = Study(shuffled=shuffled).make_cohort(rows, Task.BINARY)
        results = train(chosen, tmp_path / str(shuffled), list(rows["image"]), cohort, range(5))
        scores.append(held_out_auc(results, cohort))
    assert scores[0] > 0.68 and 0.38 < scores[1] < 0.62


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.assign(image=[cv2.resize(image, (128, 128)) for image in t["image"]]),
        lambda t: t[t["number"] % 5 == 0],
        lambda t: t[t["number"] % 20 == 3],
        lambda t: t[(t["number"] % 3 == 0) & (t["slice"] < 10 + t["number"] % 23)],
    ],
    ids=["resized", "40 people", "10 people", "uneven slice counts"],
)
def test_the_people_are_found_exactly(truth, change):
    rows = recover(change(truth).sample(frac=1, random_state=0))
    assert partition(rows["path"], rows["found"]) == partition(rows["path"], rows["subject"])
    assert not rows["is_piece"].any()


@pytest.mark.parametrize("seed", [100, 101])
def test_with_a_tenth_missing_nobody_is_merged_and_no_split_person_is_used_twice(truth, seed):
    rows = recover(truth.sample(frac=0.9, random_state=seed))
    assert (rows.groupby("found")["subject"].nunique() == 1).all()
    assert (rows.groupby("subject")["found"].nunique() > 1).sum() <= 6
    assert (rows[~rows["is_piece"]].groupby("subject")["found"].nunique() == 1).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.sample(frac=0.5, random_state=0),
        lambda t: t.sample(frac=0.7, random_state=0),
        lambda t: t[(t["number"] % 4 == 0) & ~t["slice"].between(13, 18)],
        lambda t: t[
            (t["number"] % 10 == 0) & ((t["number"] % 3 > 0) | ~t["slice"].between(12, 18))
        ],
    ],
    ids=[
        "half missing",
        "30% missing",
        "everyone's middle missing",
        "some people's middle missing",
    ],
)
def test_split_people_are_refused(truth, change):
    with pytest.raises(UnclearPeopleError):
        recover(change(truth))


@pytest.mark.parametrize("name", ["augmented-sample", "oasis-jpeg-sample"])
def test_sets_without_neighbouring_slices_are_refused(real_data, name):
    files = sorted((real_data / name).rglob("*.jpg"))
    images = [decode(file.read_bytes()) for file in files]
    with pytest.raises(UnclearPeopleError):
        recover_people(
            Likeness(tensor_for(images, THUMBNAIL)), np.array([f.parent.name for f in files])
        )


def test_the_input_check_takes_unseen_people_and_refuses_scans_with_skulls(real_data, truth):
    known, unseen = truth[truth["number"] % 2 == 0], truth[truth["number"] % 2 == 1]
    check = InputCheck.fit(tensor_for(known["image"], THUMBNAIL), known["number"].to_numpy())
    assert share_accepted(check, unseen["image"]) >= 0.99
    skulls = [decode(f.read_bytes()) for f in (real_data / "oasis-jpeg-sample").rglob("*.jpg")]
    assert share_accepted(check, skulls) <= 0.01
    assert share_accepted(check, map(np.rot90, skulls)) <= 0.01
    assert share_accepted(check, map(np.rot90, unseen["image"])) <= 0.01
