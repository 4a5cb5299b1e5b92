"""Raw heads in training and in prediction. One small run serves all the tests that need one."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import heads
import numpy as np
import pytest
import torch
from helpers import STORED, Page, edited_bundle
from threadpoolctl import threadpool_limits
from volume_helpers import nifti_bytes, phantom_volume

import ad_ray
from ad_ray.auditing.chain_choice import needs_chain
from ad_ray.data.source import read_source
from ad_ray.errors import ForeignImageError
from ad_ray.inference.bundle import load_bundle
from ad_ray.preprocessing import slicing
from ad_ray.preprocessing.cache import Cache, make_shards
from ad_ray.preprocessing.t1.chain import CHAIN_VERSION
from ad_ray.runs.inputs import Inputs, choose_preparation
from ad_ray.runs.outputs.finished import combine_runs, read_finished_run
from ad_ray.runs.run_folder import RunFolder
from ad_ray.storage import write_bytes

pytestmark = pytest.mark.usefixtures("no_child")
SILENT = SimpleNamespace(progress=lambda _: nullcontext(lambda _: None), say=lambda _: None)
SIZE = "preprocessing.height=32", "preprocessing.width=32"
HEAD = "CN/p0.nii.gz"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    data = tmp_path_factory.mktemp("heads")
    for number, label in enumerate(["CN"] * 4 + ["AD"] * 2):
        head = heads.head(number, tilt=(3 * number, 0, 0), ventricles=4 * (label == "AD"))
        write_bytes(data / f"{label}/p{number}.nii.gz", heads.nifti_bytes(head))
    write_bytes(data / "AD/melon.nii.gz", heads.nifti_bytes(heads.not_a_head()))
    out = tmp_path_factory.mktemp("run")
    results = ad_ray.train(data, "tissue-linear", out, folds=2, overrides=SIZE, gpu=False)
    return SimpleNamespace(data=data, results=results, model=results.model)


def test_a_refused_scan_is_left_out_and_named(study):
    quality = study.results.table("quality").set_index("path")
    assert quality["status"].value_counts().to_dict() == {"ok": 6, "refused": 1}
    reason = quality["reason"]["AD/melon.nii.gz"]
    assert study.results.table("left-out").to_numpy().tolist() == [
        ["file", "AD/melon.nii.gz", f"as {reason}"]
    ]
    assert len(study.results.table("subjects")) == 6
    assert f"{reason}: AD/melon.nii.gz" in Page(study.results.report).text
    (row,) = study.model.predict_each(study.data / "AD/melon.nii.gz")
    assert row["error"] == reason and "label" not in row


def test_a_raw_head_gives_the_pixels_that_it_had_in_training(study, request):
    # As an actor has. More threads add in another order, which can move a voxel of the mask.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    request.addfinalizer(threadpool_limits(1, "blas").restore_original_limits)
    predictor, cache = study.model.predictor, Cache(study.results.path / "cache")
    assert study.model.card["chain"] == CHAIN_VERSION
    shards = make_shards(read_source(study.data, None), predictor.chain)
    (shard,) = (one for one in shards if one.scans[0].path == HEAD)
    slices = predictor.prepare_scan([(study.data / HEAD).read_bytes()])
    assert not slices.prepared.refusal
    for settings in slices[0]:
        trained = cache.tensor([shard], settings, shard.digests)
        np.testing.assert_array_equal([one[settings] for one in slices], trained)


def test_a_head_is_prepared_once_for_its_answer_and_its_maps(study, tmp_path, monkeypatch):
    calls, prepare = [], slicing.prepare_t1
    monkeypatch.setattr(slicing, "prepare_t1", lambda *given: calls.append(1) or prepare(*given))
    (row,) = ad_ray.api.predict(study.model.place, [study.data / HEAD], False, None, tmp_path).rows
    assert len(row["explanations"]) == 32 and len(calls) == 1


def test_evaluate_prepares_its_cohort_as_the_bundle_says(study, tmp_path):
    """Its training subjects are recognised by their pixels only if those are the same."""
    with pytest.raises(ad_ray.UserError, match=r"6 of these 6 people.* by their pixels,"):
        ad_ray.evaluate(study.model, study.data, tmp_path, cache=study.results.path / "cache")


def test_an_audit_prepares_nothing_and_shows_no_head(study, tmp_path, monkeypatch):
    monkeypatch.delattr("ad_ray.auditing.prepared_pixels.prepare_scans")
    report = ad_ray.audit(study.data, tmp_path).report
    page = report.read_text("utf-8")
    assert "since it has a face" in page and "data:image/png" not in page
    assert "since it has a face" not in study.results.report.read_text("utf-8")


def test_another_version_of_the_chain_is_refused(study, tmp_path):
    def edit(index):
        index["chain"]["version"] += 1

    model = ad_ray.load(edited_bundle(study.results.path / "model", tmp_path / "model", edit))
    with pytest.raises(ad_ray.UserError, match=f"needs version {CHAIN_VERSION + 1} of the prep"):
        model.predict(study.data / HEAD)


def test_runs_that_prepared_their_volumes_differently_make_no_ensemble(study):
    run = read_finished_run(study.results.path)
    index = run.bundle.index.model_copy(update={"chain": None})
    with pytest.raises(ad_ray.UserError, match="prepared their volumes differently"):
        combine_runs([run, replace(run, bundle=replace(run.bundle, index=index))], SILENT)


@pytest.mark.parametrize(
    ("bundle", "advice"),
    [
        *((old, "repeat its run's command") for old in ("run-1", "bundle-2", "bundle-3")),
        ("bundle-4", "train a model on raw scans"),
    ],
)
def test_a_bundle_without_a_chain_says_how_to_get_one(study, bundle, advice, tmp_path):
    model = ad_ray.load(STORED / bundle)
    with pytest.raises(ForeignImageError, match=advice):
        model.predictor.prepare_scan([(study.data / HEAD).read_bytes()])
    if load_bundle(STORED / bundle).index.format_version == 2:
        write_bytes(table := tmp_path / "t.csv", f"path,label\n{HEAD},NonDemented\n".encode())
        with pytest.raises(ad_ray.UserError, match=advice):
            ad_ray.evaluate(model, study.data, tmp_path / "out", labels=table)


def cohort_of(folder, contents):
    for number, content in enumerate(contents):
        write_bytes(folder / ("CN", "AD")[number % 2] / f"p{number}.nii.gz", content)
    return read_source(folder, None)


def test_only_stripped_and_aligned_volumes_on_one_grid_skip_the_chain(study, tmp_path):
    rng = np.random.default_rng(0)
    first, second = (np.pad(phantom_volume(c, rng), 8) for c in ("NonDemented", "MildDemented"))
    raw = (study.data / HEAD).read_bytes()
    prepared = study.model.predictor.prepare_scan([raw]).prepared.nifti_files()[0]
    cohorts = {
        "aligned": ([nifti_bytes(first), nifti_bytes(second, "PIL")], False),
        "shifted": ([nifti_bytes(first), nifti_bytes(np.roll(second, (4, 4), (0, 2)))], True),
        "two grids": ([nifti_bytes(first), nifti_bytes(second[:-1])], True),
        "one skull": ([nifti_bytes(first), nifti_bytes(second), raw], True),
        "only skulls": ([raw], True),
        "prepared": ([prepared], True),
    }
    for name, (contents, expected) in cohorts.items():
        assert needs_chain(cohort_of(tmp_path / name, contents), SILENT) == expected, name


@pytest.mark.parametrize(
    ("record", "uses_chain"), [("run-1/run.json", False), ("run-3.json", True)]
)
def test_a_resumed_run_keeps_its_way_of_cutting_volumes(study, record, uses_chain, tmp_path):
    write_bytes(tmp_path / "run.json", (STORED / record).read_bytes())
    inputs = Inputs(None, read_source(study.data, None), Cache(tmp_path), None, [])
    assert bool(choose_preparation(inputs, RunFolder(tmp_path), SILENT).cache.chain) == uses_chain
