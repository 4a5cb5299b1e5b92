"""An age reaches one adjusted model alike from the command line, Python, HTTP and the page."""

import json

import numpy as np
import pytest
from cohorts import run_here, write_study
from endpoint_helpers import POSTS, endpoint
from helpers import read_csv
from hypothesis import given
from hypothesis import strategies as st
from page_helpers import chromium, shown_probabilities, visit
from PIL import Image
from playwright.sync_api import expect
from pydicom import uid
from volume_helpers import dicom_bytes, dicom_slices

from ad_ray.cli.app import app
from ad_ray.errors import UserError
from ad_ray.inference.age_origin import given_age
from ad_ray.inference.predictor import Predictor
from ad_ray.preprocessing.chain_settings import ChainSettings
from ad_ray.preprocessing.t1.chain import CHAIN_VERSION

SUBJECT = "phantom-031"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"), disease=0.4)


@pytest.fixture(scope="module")
def model(study, tmp_path_factory):
    return run_here(study, tmp_path_factory.mktemp("run")).model


@pytest.fixture(scope="module")
def client(model):
    with endpoint(model.predictor) as client:
        yield client


@pytest.fixture
def command(model, capsys):
    def predict(*arguments):
        app(["predict", *map(str, (model.place, *arguments))], standalone_mode=False)
        return capsys.readouterr().out

    return predict


def form(files):
    return [("file", file.read_bytes()) for file in files]


def as_dicom(files, folder, patient="p1", **header):
    """Each picture as a DICOM file of its own."""
    folder.mkdir(exist_ok=True)
    for file in files:
        tags = dicom_slices(np.ones((2, 2, 2)), patient)[0]
        del tags.ImagePositionPatient, tags.ImageOrientationPatient, tags.PixelSpacing
        tags.set_pixel_data(np.asarray(Image.open(file), np.uint16), "MONOCHROME2", 16)
        tags.update({"SeriesInstanceUID": uid.generate_uid(), **header})
        (folder / f"{file.stem}.dcm").write_bytes(dicom_bytes(tags))
    return sorted(folder.iterdir())


def test_every_interface_gives_one_answer_for_one_age(study, model, client, command):
    files, risks = study.files(SUBJECT), []
    for age in (62.5, 85, None):
        answer = model.predict(files, age=age).model_dump()
        assert (answer["age"], answer["adjusted_for_age"]) == (age, bool(age))
        assert answer["age_from"] == (age and "given")
        row = json.loads(command(*files, "--person", "--json", *["--age", age] * bool(age)))
        assert row == {"files": list(map(str, files)), **answer}
        for where in ("params", "data"):
            reply = client.post("/v1/predict", files=form(files), **{where: {"age": age or ""}})
            assert reply.json() == answer
        risks.append(answer["decision"]["probability"])
    assert risks[0] > risks[1]  # The same atrophy says less in the old.
    (unadjusted,) = answer["notes"]
    assert "adjusted" in unadjusted and unadjusted in command(*files, "--person")
    assert "adjusted for age 85, as given" in command(*files, "--person", "--age", 85)
    assert "101" in " ".join(model.predict(files, age=101).notes)


def test_evidence_maps_are_for_the_same_age_everywhere(study, client, command, tmp_path):
    files = study.files(SUBJECT)
    row = json.loads(
        command(*files, "--person", "--age=62", "--json", "--explain", "--out", tmp_path)
    )
    same, other = (
        client.post(f"/v1/explain?slice=1&age={age}", files=form(files)).content for age in (62, 88)
    )
    assert (tmp_path / row["explanations"][1]).read_bytes() == same != other


def test_a_table_gives_each_subject_their_own_age(study, model, command, tmp_path):
    folders = [study.data / name for name in ("phantom-002", SUBJECT, "phantom-040")]
    (table := tmp_path / "ages.csv").write_text(
        f"Subject;Age\n{SUBJECT};80,5\nphantom-002;61\nphantom-040;\n"
    )
    for _ in range(2):  # The second replaces the first's file.
        command(*folders, "--labels", table, "--person", "--csv", tmp_path / "answers.csv")
    rows = read_csv(tmp_path / "answers.csv")
    assert [(row["subject"], row["age"], row["age_from"]) for row in rows] == [
        ("phantom-002", "61.0", "table"),
        (SUBJECT, "80.5", "table"),
        ("phantom-040", "", ""),
    ]
    for row, folder, age in zip(rows, folders, (61, 80.5, None), strict=True):
        assert float(row["risk"]) == pytest.approx(
            model.predict(folder, age=age).decision.probability, abs=1e-4
        )
    assert "ages.csv gives no age" in rows[2]["notice"]
    by_path = study.table.set_index("path")["age"]
    each = list(model.predict_each(folders, labels=study.labels))
    assert len(each) == 9
    assert all(row["age"] == by_path[row["file"].removeprefix(f"{study.data}/")] for row in each)
    with pytest.raises(UserError, match="not both"):
        command(*folders, "--labels", table, "--age", 70)


@pytest.mark.parametrize(
    ("header", "age", "note"),
    [
        ({"PatientAge": "072Y"}, 72, ""),
        ({"PatientAge": "090Y"}, 90, "every older age"),
        ({"PatientAge": "000Y"}, None, "adjusted"),
        ({"PatientAge": "099Y"}, None, "adjusted"),
        ({"PatientAge": "054Y", "PatientBirthDate": "19700101"}, None, "adjusted"),
    ],
)
def test_a_headers_age_is_used_unless_one_is_given(
    study, model, client, tmp_path, header, age, note
):
    files = as_dicom(study.files(SUBJECT), tmp_path, **header)
    answer = model.predict(files)
    assert (answer.age, answer.age_from) == (age, age and "header")
    assert note in " ".join(answer.notes)
    assert client.post("/v1/predict", files=form(files)).json() == answer.model_dump()
    assert answer.probabilities == model.predict(files, age=age).probabilities
    stated = client.post("/v1/predict?age=65", files=form(files)).json()
    assert stated == model.predict(files, age=65).model_dump()
    assert (stated["age"], stated["age_from"]) == (65, "given")


def test_one_age_is_not_given_to_several_people(study, command, tmp_path):
    folders = [as_dicom(study.files(SUBJECT), tmp_path / name, name)[0].parent for name in "ab"]
    with pytest.raises(UserError, match="different people"):
        command(*folders, "--age", 70)


def test_an_impossible_age_is_an_error_everywhere(study, model, client, command):
    files = study.files(SUBJECT)
    for age in ("0", "-5", "720", "nan", "inf"):
        with pytest.raises(UserError, match="The age must"):
            command(*files, "--age", age)
        with pytest.raises(UserError, match="The age must"):
            model.predict(files, age=float(age))
    asked = [{"params": {"age": "720"}}, {"data": {"age": "old"}}, {"data": {"age": "7" * 999}}]
    for route in POSTS:
        for options in (*asked, {"params": {"age": 70}, "data": {"age": 71}}):
            reply = client.post(route, files=form(files), **options)
            assert reply.status_code == 422 and "age" in reply.json()["error"]


@given(st.text("0123456789.,-+e_ naif\0٣", max_size=6) | st.text(max_size=4))
def test_any_text_is_a_possible_age_or_none_or_an_error(text):
    try:
        years = given_age(text).years
    except UserError:
        return
    assert 0 < years <= 120 if text.strip() else years is None


def test_predict_asks_for_a_gpu_only_to_prepare_scans(study, command, tmp_path, monkeypatch):
    devices = []

    def watched(bundle, device):
        devices.append(device)
        return Predictor(bundle)

    monkeypatch.setattr("ad_ray.workflows.predict.Predictor", watched)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("ad_ray.training.gpus.missing_kernels", str)
    monkeypatch.setattr("ad_ray.inference.bundle.Bundle.chain", ChainSettings(CHAIN_VERSION))
    pictures = study.files(SUBJECT)[:1]
    scans = as_dicom(pictures, tmp_path)
    for arguments in (scans, [*scans, "--no-gpu"], pictures):
        command(*arguments)
    assert devices == ["cuda", "cpu", "cpu"]


def test_the_page_sends_the_age_and_says_which_it_used(study, model, tmp_path):
    files = study.files(SUBJECT)

    def expect_answer(age, text):
        expect(page.locator("#age-used")).to_contain_text(text)
        expected = model.predict(files, age=age).probabilities
        assert shown_probabilities(page) == pytest.approx([*expected.values()], abs=1e-4)

    with chromium() as browser, visit(browser, model.place) as (page, _):
        age = page.get_by_label("Age at the scan")
        expect(age).to_be_visible()
        page.set_input_files("#files", files)
        expect_answer(None, "Not adjusted for age")
        age.fill("720")
        age.press("Enter")
        expect(page.locator("#error")).to_contain_text("The age must")
        age.fill("84,5")
        page.get_by_role("button", name="Answer again").click()
        expect_answer(84.5, "age 84.5, as entered")
        page.set_input_files("#files", as_dicom(files, tmp_path, PatientAge="072Y"))
        expect(page.locator("#age-used")).to_contain_text("age 72, from the DICOM header")
        expect(age).to_be_empty()
        page.set_viewport_size({"width": 280, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
