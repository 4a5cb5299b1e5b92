"""`ad-ray prepare`: one real run on Ray, and then reruns on copies of it, which need none."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import heads
import nibabel
import numpy as np
import pytest
from helpers import ROOT, early_refusal, encode, read_csv, upload

import ad_ray
from ad_ray.auditing import preparation
from ad_ray.data.folders import list_files
from ad_ray.preprocessing.t1 import chain
from ad_ray.preprocessing.t1.template import AFFINE, SHAPE, load_template
from ad_ray.runs.lock import locked
from ad_ray.storage import locate, write_bytes
from ad_ray.workflows import prepare

pytestmark = pytest.mark.usefixtures("no_child")

FORMULA = "=cmd<b>_T1w.nii.gz"
PASSING = [FORMULA, "CN/one_T1w.nii.gz"]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The results are inside the scans' folder."""
    scans, head = tmp_path_factory.mktemp("raw"), heads.head(tilt=(10, 0, 5), spacing=3)
    content = heads.nifti_bytes(head)
    for name, file in {
        **dict.fromkeys(PASSING, content),
        "cut_T1w.nii.gz": content[:9000],
        "melon_T1w.nii.gz": heads.nifti_bytes(heads.not_a_head(spacing=3)),
        "CN/one_FLAIR.nii.gz": heads.nifti_bytes(heads.head(1, spacing=4)),
        "screenshot.png": encode(np.eye(64, dtype=np.uint8)),
    }.items():
        write_bytes(scans / name, file)
    program = ROOT / "tests" / "programs" / "prepare_on_ray.py"
    result = subprocess.run([sys.executable, program, scans, scans / "out"], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    found, said = json.loads(result.stdout), result.stderr.decode()
    return SimpleNamespace(scans=scans, out=scans / "out", head=head, said=said, **found)


@pytest.fixture
def scans(first, tmp_path, monkeypatch):
    """A copy of the finished run, less its damaged file. Nothing may be prepared a second time."""
    copy = shutil.copytree(first.scans, tmp_path / "raw", ignore=shutil.ignore_patterns("logs"))
    record = copy / "out" / ".prepared.json"
    record.write_text(record.read_text().replace(str(first.scans), str(copy)))
    (copy / "cut_T1w.nii.gz").unlink()
    monkeypatch.setattr(prepare, "ray_session", lambda *_: pytest.fail("Ray was started"))
    monkeypatch.setattr(chain, "prepare_t1", lambda *_: pytest.fail("the cache was not used"))
    return copy


def quality(out):
    return ad_ray.Results(out).table("quality").set_index("path")


def outputs(out):
    files = (file for name in ("prepared", "masks") for file in (out / name).rglob("*.nii.gz"))
    return {file.relative_to(out).as_posix(): file.read_bytes() for file in files}


def test_every_t1_scan_has_a_row_and_the_rest_are_left_out(first):
    table = quality(first.out)
    assert table["status"].to_dict() == {
        **dict.fromkeys(PASSING, "ok"),
        **dict.fromkeys(["cut_T1w.nii.gz", "melon_T1w.nii.gz"], "refused"),
    }
    assert "damaged" in table.loc["cut_T1w.nii.gz", "reason"]
    assert table.loc["melon_T1w.nii.gz", "reason"] in first.said
    assert set(outputs(first.out)) == {*table.loc[PASSING, "prepared"], *table.loc[PASSING, "mask"]}
    assert read_csv(first.out / "quality.csv")[0]["path"] == f"'{FORMULA}"
    left_out = {row["name"] for row in read_csv(first.out / "left-out.csv")}
    assert left_out == {"CN/one_FLAIR.nii.gz", "screenshot.png"}


def test_the_files_open_elsewhere_and_are_on_the_right_grids(first):
    row = quality(first.out).loc["CN/one_T1w.nii.gz"]
    assert row["prepared"] == "prepared/CN/one_T1w.nii.gz"
    prepared, mask = (nibabel.load(first.out / row[column]) for column in ("prepared", "mask"))
    assert prepared.shape == SHAPE and mask.shape == first.head.voxels.shape
    np.testing.assert_allclose(prepared.affine, AFFINE)
    np.testing.assert_allclose(mask.affine, first.head.affine)
    template = load_template()
    pair = prepared.get_fdata()[template.brain], template.voxels[template.brain]
    assert np.corrcoef(*pair)[0, 1] > 0.6


def test_the_actors_give_their_cpus_back(first):
    assert first.has_every_cpu_back


def test_an_item_that_crashes_or_exhausts_memory_stops_no_other(first):
    assert dict(first.results[:3]) == {
        "first": repr(b"first cpu\0"),
        "refused": repr("a reason"),
        "last": repr(b"last cpu\0"),
    }
    assert dict(first.results[3:]) == {"crashes": "None", "too large": "None"}


def test_a_rerun_rewrites_nothing_and_does_not_read_its_own_results(first, scans):
    def times():
        return [(scans / "out" / name).stat().st_mtime_ns for name in outputs(first.out)]

    before = times()
    table = ad_ray.prepare(scans, scans / "out").table("quality").set_index("path")
    assert table.equals(quality(first.out).drop("cut_T1w.nii.gz")) and times() == before
    assert not [path for path in list_files(scans)[0] if path.startswith("out/")]
    assert all(path.startswith("prepared/") for path in list_files(scans / "out")[0])


def test_what_an_interruption_left_missing_or_short_is_written_from_the_cache(first, scans):
    out = scans / "out"
    for name in ("quality.csv", "report.html", "masks/CN/one_T1w_mask.nii.gz"):
        (out / name).unlink()
    next(out.glob("prepared/*.nii.gz")).write_bytes(b"short")
    assert ad_ray.prepare(scans, out).report.is_file()
    assert outputs(out) == outputs(first.out)


def test_the_folder_follows_scans_that_are_renamed_or_replaced(scans):
    (mine := scans / "out" / "prepared" / "mine.nii.gz").write_bytes(b"the user's own")
    (scans / "CN" / "one_T1w.nii.gz").rename(scans / "two_T1w.nii.gz")
    shutil.copy(scans / "melon_T1w.nii.gz", scans / FORMULA)
    ad_ray.prepare(scans, scans / "out")
    assert set(outputs(scans / "out")) == {
        *("prepared/two_T1w.nii.gz", "masks/two_T1w_mask.nii.gz"),
        mine.relative_to(scans / "out").as_posix(),
    }


def test_an_unfinished_update_leaves_no_table_of_the_earlier_scans(scans, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(prepare, "write_quality", interrupt)
    (scans / FORMULA).unlink()
    with pytest.raises(KeyboardInterrupt):
        ad_ray.prepare(scans, scans / "out")
    assert not {"quality.csv", "report.html"} & {file.name for file in (scans / "out").iterdir()}


def test_an_archive_on_s3_is_prepared_into_s3(first, scans, s3, tmp_path):
    shutil.make_archive(tmp_path / "upload" / "raw", "zip", scans, "CN")
    archive = upload(s3, tmp_path / "upload", "prepare") + "/raw.zip"
    out = locate("s3://bucket/prepare-out")
    ad_ray.prepare(archive, out, cache=scans / "out" / "cache")
    name = quality(out).loc["CN/one_T1w.nii.gz", "prepared"]
    assert (out / name).read_bytes() == (first.out / name).read_bytes()


def test_a_single_scan_is_prepared_without_ray(first, tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "ray_session", lambda *_: pytest.fail("Ray was started"))
    ad_ray.prepare(first.scans / "CN" / "one_T1w.nii.gz", tmp_path, gpu=False)
    own, actors = quality(tmp_path).loc["one_T1w.nii.gz"], quality(first.out).loc[FORMULA]
    assert own["status"] == "ok" and own["score"] == pytest.approx(actors["score"], abs=0.01)


@pytest.mark.parametrize("error", [MemoryError(), ZeroDivisionError("by zero")], ids=repr)
def test_if_no_scan_could_be_prepared_the_command_fails_and_caches_nothing(
    error, first, tmp_path, monkeypatch
):
    def fail(*_):
        raise error

    monkeypatch.setattr(chain, "prepare_t1", fail)
    message = early_refusal("prepare", first.scans / FORMULA, "--out", tmp_path, "--no-gpu")
    assert message.startswith("No scan could be prepared")
    assert quality(tmp_path).loc[FORMULA, "reason"] in message
    assert not list(tmp_path.glob("cache/*.shard"))


def test_a_scan_that_does_not_fit_the_gpu_is_prepared_on_the_cpu(first, tmp_path, monkeypatch):
    import torch

    def prepare_t1(scan, device):
        raise torch.OutOfMemoryError if device == "cuda" else ad_ray.errors.BadImageError(device)

    monkeypatch.setattr(chain, "prepare_t1", prepare_t1)
    monkeypatch.setattr(preparation, "own_device", lambda *_: "cuda")
    assert early_refusal("prepare", first.scans / FORMULA, "--out", tmp_path).endswith(": cpu")


@pytest.mark.parametrize(
    "files",
    [
        {"quality.csv": "mine"},
        {"prepared/scan.nii.gz": "mine"},
        {"run.json": '{"format_version": 2, "settings": null}', "report.html": "an audit's"},
        {"run.json": '{"format_version": 2, "settings": {"command": "run"}}'},
    ],
    ids=["table", "scans", "audit", "run"],
)
def test_a_folder_with_other_results_is_left_as_it_is(files, first, tmp_path):
    for name, text in files.items():
        write_bytes(tmp_path / name, text.encode())
    assert "hoose another" in early_refusal("prepare", first.scans, "--out", tmp_path)
    found = (file for file in tmp_path.rglob("*") if file.is_file())
    assert {file.relative_to(tmp_path).as_posix(): file.read_text() for file in found} == files


def test_results_are_not_lost_to_other_scans_or_commands(first, scans, phantoms):
    out = scans / "out"
    assert "holds the prepared scans of" in early_refusal("prepare", scans / "CN", "--out", out)
    assert "overwritten" in early_refusal("prepare", out / "prepared", "--out", out)
    assert "folder of the scans" in early_refusal("prepare", scans, "--out", scans)
    assert "does not exist" in early_refusal("prepare", scans / "typo", "--out", out)
    assert "choose another" in early_refusal("audit", phantoms[0], "--out", out)
    assert "another command's" in early_refusal("run", phantoms[0], "--out", out)
    with locked(out):
        assert "Another ad-ray command" in early_refusal("prepare", scans, "--out", out)
    assert outputs(out) == outputs(first.out)
