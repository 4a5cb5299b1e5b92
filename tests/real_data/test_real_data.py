"""On the papers' 6,400 scans, where AD_RAY_TEST_DATA names their folder."""

from dataclasses import replace
from itertools import chain, pairwise
from statistics import mode

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import (
    encode,
    metrics_of,
    partition,
    recipe,
    refusal,
    share_accepted,
    tensor_for,
)
from scipy.special import softmax
from sklearn.metrics import roc_auc_score
from training_helpers import held_out_auc, size, train

from ad_ray import UserError, evaluate, load
from ad_ray.data.folds import Cohort
from ad_ray.data.formats.picture import decode
from ad_ray.data.identity.recovery import UnclearSubjectsError, recover_subjects
from ad_ray.data.identity.similarity import Likeness
from ad_ray.inference.input_check import InputCheck
from ad_ray.inference.layout import Layouts, layouts_of
from ad_ray.inference.one_subject import count_different
from ad_ray.inference.torch_member import TorchMember
from ad_ray.preprocessing.slicing import decode_slices
from ad_ray.preprocessing.steps import THUMBNAIL
from ad_ray.recipes.schema import Task
from ad_ray.runs.config import RunConfig
from ad_ray.runs.outputs.held_out import HeldOut
from ad_ray.storage import write_bytes
from ad_ray.training.age_sample import AgeSample
from ad_ray.training.checkpoints import serialize


@pytest.fixture(scope="module")
def truth(real_data):
    table = pd.read_csv(real_data / "kaggle-176.subjects.csv")
    images = [decode((real_data / "kaggle-176" / path).read_bytes()) for path in table["path"]]
    ages = pd.read_csv(real_data / "kaggle-176.labels.csv", index_col="path")["age"]
    age = table["path"].map(ages).astype(float)
    return table.assign(image=images, number=pd.factorize(table["subject"])[0], age=age)


def recover(rows):
    subjects = recover_subjects(
        Likeness(tensor_for(rows["image"], THUMBNAIL)), pd.factorize(rows["label"])[0]
    )
    return rows.assign(found=subjects.subject, is_piece=subjects.is_piece)


@pytest.fixture(scope="module")
def run(real_data, run_once):
    return run_once("kaggle", "run", real_data / "kaggle-176", "--set=epochs=1", "--folds=3")[0]


@pytest.mark.timeout(1200)
def test_the_main_job(run, truth):
    found = pd.read_csv(run / "predictions.csv")
    assert partition(found["path"], found["subject"]) == partition(truth["path"], truth["subject"])
    assert len(found) == 6400 and (found.groupby("subject")["fold"].nunique() == 1).all()
    assert 0.75 <= metrics_of(run)["subject"]["auc"] <= 0.9
    for level in ("subject", "slice"):
        assert abs(metrics_of(run)["ensemble"][level]["coverage"] - 0.9) < 0.05
    assert "200 of the 200 people in test/" in (run / "report.html").read_text("utf-8")


@pytest.mark.timeout(1200)
def test_adjusting_its_model_for_age_spares_the_healthy_old(run, truth):
    """The run had no ages, so the lines are fitted here. jobs/benchmarks/age.py has the rest."""
    held_out, predictor = HeldOut.load(run), load(run).predictor
    scored, rows = held_out.scored, truth.set_index("path").loc[held_out.table["path"]]
    first, fold, age = (
        scored.first_slices,
        held_out.table["fold"].to_numpy(),
        rows["age"].to_numpy(),
    )
    cohort = Cohort(scored.classes, scored.subject, scored.label[first], fold[first], seed=0)
    controls, logits = scored.label == 0, scored.logits[0].copy()
    own = np.empty((len(rows), cohort.folds, len(scored.classes)))
    settings = predictor.index.members[0].recipe.preprocessing
    own[controls] = predictor.runners[0](tensor_for(rows["image"][controls], settings))
    for number in range(cohort.folds):
        sample, test = AgeSample.of_fold(cohort, age, number), fold == number
        line = sample.fit_line(own[sample.controls.rows, number])
        logits[test] = line.adjust(logits[test], age[test])

    age, is_ill = age[first], ~controls[first]
    before, after = (
        1 - replace(scored, logits=one[None]).at("subject").probabilities[:, 0]
        for one in (scored.logits[0], logits)
    )
    older, healthy_old = age >= 60, ~is_ill & (age >= 80)
    assert np.mean(after[healthy_old] > 0.5) <= 0.45 < np.mean(before[healthy_old] > 0.5)
    assert np.mean(after[~is_ill & (age < 70)] > 0.5) <= 0.25 and np.mean(after[is_ill] > 0.5) > 0.5
    assert roc_auc_score(is_ill[older], after[older]) > roc_auc_score(is_ill[older], before[older])


@pytest.mark.timeout(1200)
def test_its_model_answers_raw_scans(run, real_data):
    """A few of the checks in jobs/benchmarks/raw_answers.py."""
    model, raw = load(run), real_data / "raw-t1"
    labels = pd.read_csv(real_data / "kaggle-176.labels.csv").query("subject == 'OAS1_0001'")
    of_slices = model.predict(real_data / "kaggle-176" / path for path in labels["path"])
    of_head = model.predict(raw / "OAS1_0001_MR1/orig.mgz")
    assert abs(of_head.decision.probability - of_slices.decision.probability) <= 0.12
    assert not model.predict(raw / "ixi/t1/IXI132-HH-1415_T1.nii.gz").decision.positive
    fruit, cut = model.predict_each(raw / "fruit.nii.gz", raw / "thick-slices/position-3.nii.gz")
    assert "brain" in fruit["error"] and "cut off" in cut["error"]


@pytest.mark.timeout(1200)
def test_its_model_takes_slices_with_the_front_at_the_top(
    run, real_data, truth, tmp_path, no_child
):
    model, rows = load(run), truth[truth["subject"].isin(truth.groupby("label")["subject"].first())]
    for row in rows.itertuples():
        file = tmp_path / "data" / row.label / f"{row.Index}.png"
        write_bytes(file, encode(row.image[::-1].copy()))
    upright = model.predict(real_data / "kaggle-176" / row.path)
    assert model.predict(file).probabilities == upright.probabilities
    with pytest.raises(UserError, match="trained on 4 of these 4"):
        evaluate(model, tmp_path / "data", tmp_path / "out")


@pytest.mark.parametrize("name", ["tissue-linear", "best"])
def test_shuffled_diagnoses_score_at_chance(name, truth, tmp_path):
    """On four slices a subject, at half their size, which still show the true diagnoses."""
    rows, chosen = truth[truth["slice"] % 8 == 4], recipe(name, *size(104, 88))
    scores = []
    for shuffled in (False, True):
        cohort = RunConfig(shuffled=shuffled).make_cohort(rows, Task.BINARY)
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
    with pytest.raises(UnclearSubjectsError):
        recover(change(truth))


@pytest.mark.parametrize("name", ["augmented-sample", "oasis-jpeg-sample"])
def test_sets_without_neighbouring_slices_are_refused(real_data, name):
    files = sorted((real_data / name).rglob("*.jpg"))
    images = [decode(file.read_bytes()) for file in files]
    with pytest.raises(UnclearSubjectsError):
        recover_subjects(
            Likeness(tensor_for(images, THUMBNAIL)), np.array([f.parent.name for f in files])
        )


@pytest.fixture(scope="module")
def halves(truth):
    """An input check of half the subjects, and each other subject's slices from the bottom up."""
    known, unseen = truth[truth["number"] % 2 == 0], truth[truth["number"] % 2 == 1]
    check = InputCheck.fit(tensor_for(known["image"], THUMBNAIL), known["number"].to_numpy())
    subjects = [np.stack(own["image"]) for _, own in unseen.sort_values("slice").groupby("number")]
    return InputCheck.from_bytes(check.to_bytes()), subjects


def pictures_in(folder):
    return [decode(file.read_bytes()) for file in sorted(folder.rglob("*.jpg"))]


def test_the_input_check_takes_unseen_people_and_refuses_scans_with_skulls(real_data, halves):
    check, unseen = halves[0], np.concatenate(halves[1])
    assert share_accepted(check, unseen) >= 0.99
    skulls = pictures_in(real_data / "oasis-jpeg-sample")
    assert share_accepted(check, skulls) <= 0.01
    assert share_accepted(check, map(np.rot90, skulls)) <= 0.01
    assert share_accepted(check, map(np.rot90, unseen)) <= 0.01


def test_each_kind_of_real_scan_is_refused_for_its_own_cause(real_data, halves):
    def commonest(images):
        return mode(map(halves[0].objection, tensor_for(images, THUMBNAIL)))

    for plane in ("coronal", "sargital"):
        assert "another plane" in commonest(pictures_in(real_data / "oasis-1-previews" / plane))
    assert "upside down" in commonest(halves[1][0][:, ::-1].copy())
    assert "more blurred" in commonest([cv2.GaussianBlur(s, (0, 0), 2) for s in halves[1][0]])
    heads = sorted((real_data / "raw-t1/ixi").rglob("IXI*_T1.nii.gz"))
    assert len(heads) == 20
    for head in heads:
        slices = decode_slices([head.read_bytes()])
        assert share_accepted(halves[0], slices) == 0 and "has a skull" in commonest(slices)
    for slices, has_skull in (
        ((decode_slices([h.read_bytes()]) for h in heads[:8]), True),
        (halves[1], False),
    ):
        layouts = Layouts.fit(layouts_of(tensor_for([*chain(*slices)], THUMBNAIL)))
        assert InputCheck(layouts, {}, None, None).expects_skull == has_skull  # As in format 2.
    unregistered = sorted((real_data / "raw-t1/stripped").glob("*.nii.gz"))
    stacks = [tensor_for(decode_slices([file.read_bytes()]), THUMBNAIL) for file in unregistered]
    assert ["not aligned" in halves[0].objection_to_stack(stack) for stack in stacks] == [True] * 4


def test_two_people_are_told_from_one_however_few_of_their_slices_come(halves):
    check, rng = halves[0].one_subject, np.random.default_rng(0)
    subjects = [tensor_for(slices, THUMBNAIL) for slices in halves[1]]
    singles = [own[rng.permutation(32)[:count]] for own in subjects for count in (2, 4, 8, 16, 32)]
    assert np.mean([check.strangers(own) is not None for own in singles]) <= 0.01
    for one, other in pairwise(subjects):
        for parts in ((one, other), (one[:16], other[:16]), (one[::2], other[1::2])):
            assert check.strangers(np.concatenate(parts))
    assert {count_different(own) for own in subjects} == {32}


@pytest.mark.parametrize("name", ["tissue-linear", "small-cnn"])
def test_gamma_hardly_moves_the_risk_of_unseen_people(name, truth, halves, tmp_path):
    rows = truth[truth["number"] % 2 == 0]
    chosen, cohort = recipe(name), RunConfig().make_cohort(rows, Task.BINARY)
    (result,) = train(chosen, tmp_path, list(rows["image"]), cohort)
    member = TorchMember(chosen, 2, [serialize(result.weights)])
    sample = AgeSample.of_fold(cohort, rows["age"].to_numpy(), 0)
    controls = tensor_for(rows["image"].iloc[sample.controls.rows], chosen.preprocessing)
    line = sample.fit_line(member(controls)[:, 0])
    ages = truth[truth["number"] % 2 == 1].groupby("number")["age"].first()

    def risk_and_share_answered(gamma):
        """The risk is a pair: as it is, and adjusted for age."""
        table = (255 * (np.arange(256) / 255) ** gamma).round().astype(np.uint8)
        subjects = [table[slices[::4]] for slices in halves[1]]
        tensors = (tensor_for(slices, chosen.preprocessing) for slices in subjects)
        logits = np.stack([member(slices).mean(axis=(0, 1)) for slices in tensors])
        risks = softmax([logits, line.adjust(logits, ages)], axis=2)[..., 1].mean(axis=1)
        return risks, np.mean([share_accepted(halves[0], one) == 1 for one in subjects])

    usual, _ = risk_and_share_answered(1)
    for risk, answered in map(risk_and_share_answered, (0.8, 1.25)):
        assert abs(risk - usual).max() <= 0.04 and answered >= 0.95


def test_a_cohort_of_unaligned_heads_is_known_for_that(real_data):
    files = sorted((real_data / "oasis-jpeg-sample").rglob("*.jpg"))
    thumbnails = tensor_for(pictures_in(real_data / "oasis-jpeg-sample"), THUMBNAIL)
    subject = pd.factorize(pd.Series([file.name[:9] for file in files]))[0]
    check = InputCheck.fit(thumbnails, subject)
    assert check.expects_skull and check.one_subject.share_caught(thumbnails, subject) < 0.5


def test_pictures_in_three_planes_are_refused(real_data, tmp_path):
    data, table = real_data / "oasis-1-previews", real_data / "oasis-1/oasis_cross-sectional.csv"
    for labels in ((), ("--labels", table)):
        assert "different planes" in refusal("audit", data, *labels, "--out", tmp_path)
