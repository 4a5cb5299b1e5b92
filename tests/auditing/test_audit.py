import html
import re

import cv2
import numpy as np
import pytest
from helpers import Page, encode, partition, read_csv, recipe, write_table
from tracing_helpers import augmented

import ad_ray
from ad_ray.auditing.audit import Scope, audit_source
from ad_ray.data.folds import Cohort, assign_folds
from ad_ray.data.formats.picture import decode
from ad_ray.data.identity.duplicates import Pairs
from ad_ray.data.identity.tracing import TRACING
from ad_ray.data.phantoms import phantom_head
from ad_ray.data.source import read_source
from ad_ray.errors import UserError
from ad_ray.preprocessing.cache import Cache
from ad_ray.preprocessing.steps import preprocess
from ad_ray.progress.console import ConsoleReporter
from ad_ray.training.protocols import subject_split

pytestmark = pytest.mark.usefixtures("no_child")

SUBJECTS, SLICES = 12, 6
CLASSES = "NonDemented", "MildDemented"


@pytest.fixture(scope="module")
def heads():
    """All of one stage, so that only what a test plants can tell its classes apart."""
    rng = np.random.default_rng(0)
    return [phantom_head("NonDemented", SLICES, rng) for _ in range(40)]


def save(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)


def write_subjects(data, heads, folder=lambda subject, level: "train"):
    """Returns the true table."""
    rows = []
    for subject, head in enumerate(heads):
        for level, image in enumerate(head):
            path = f"{folder(subject, level)}/{CLASSES[subject % 2]}/{subject}x{level}.png"
            save(data / path, encode(image))
            rows.append((path, CLASSES[subject % 2], f"p{subject}"))
    return rows


def subjects_of(result):
    manifest = result.table("manifest")
    return partition(manifest["path"], manifest["subject"])


def advice_on(finding, report):
    """What the report says to do, right after the finding that has these words."""
    pairs = re.findall(
        r'<strong>([^<]*)</strong></p><p class="advice">([^<]*)', report.read_text("utf-8")
    )
    (advice,) = (advice for text, advice in pairs if finding in html.unescape(text))
    return html.unescape(advice)


def true_subjects(rows):
    return partition([row[0] for row in rows], [row[2] for row in rows])


@pytest.mark.parametrize("names", [("Axial", "T1_cor"), ("first", "second")])
def test_pictures_in_two_planes_are_refused_and_two_sizes_are_not(heads, tmp_path, names):
    def audit(folder, other):
        for subject, head in enumerate(heads[:SUBJECTS]):
            for name, image in zip(names, (head[0], other(head)), strict=True):
                path = f"{CLASSES[subject % 2]}/sub-{subject:02d}_{name}.png"
                save(tmp_path / folder / path, encode(image))
        source, cache = read_source(tmp_path / folder, None), Cache(tmp_path / "cache")
        return audit_source(source, cache, Scope(), ConsoleReporter())

    with pytest.raises(UserError, match=f"different planes.*{names[1]}.*give one plane"):
        audit("mixed", lambda head: np.pad(head[:, 52].repeat(8, axis=0), ((30, 10), (0, 0))))
    assert len(audit("resized", lambda head: cv2.resize(head[1], (90, 90))).usable) == 2 * SUBJECTS


def test_a_split_over_slices_is_counted_and_solved_by_neighbours(heads, tmp_path):
    rows = write_subjects(
        tmp_path / "data", heads[:11], lambda p, level: "test" if p < 7 and level == 2 else "train"
    )
    result = ad_ray.audit(tmp_path / "data", tmp_path / "out")
    found = result.audit
    assert subjects_of(result) == true_subjects(rows)
    assert (found["images"], found["people"], found["notes"]) == (66, 11, [])
    assert list(found["classes"].items()) == [
        ("NonDemented", {"people": 6, "images": 36}),
        ("MildDemented", {"people": 5, "images": 30}),
    ]
    assert found["overlap"] == {"test_people": 7, "also_in_train": 7, "folder": "test"}
    assert found["nearest_neighbour"] == {"accuracy": 1, "baseline": pytest.approx(4 / 7)}
    assert not any(found["duplicates"].values())
    assert "7 of the 7 people in test/ are also in train/" in Page(result.report).text
    assert "subject column of manifest.csv" in advice_on("split leaks", result.report)
    assert "split by person" in advice_on("closest training image", result.report)
    assert "2 findings need your attention" in Page(result.report).text


def test_a_split_over_people_is_clean(heads, tmp_path):
    write_subjects(
        tmp_path / "data", heads[:20], lambda subject, _: ("train", "val")[subject >= 10]
    )
    result = ad_ray.audit(tmp_path / "data", tmp_path / "out")
    assert result.audit["overlap"] == {
        "test_people": 10,
        "also_in_train": 0,
        "folder": "validation",
    }
    assert result.audit["nearest_neighbour"]["accuracy"] < 0.8
    assert "leaks" not in Page(result.report).text


def test_duplicates_are_paired_with_their_originals_and_join_their_people(heads, tmp_path):
    data = tmp_path / "data"
    rows = write_subjects(data, heads[:SUBJECTS])
    image = heads[0][1]
    copies = {
        "same.png": (1, encode(image)),
        "same-pixels.tif": (2, encode(heads[0][2], "TIFF")),
        "saved-again.jpg": (3, encode(heads[0][3], "JPEG", quality=75)),
        "resized.jpg": (4, encode(cv2.resize(heads[0][4], (128, 128)), "JPEG", quality=75)),
    }
    pairs = set()
    for name, (level, content) in copies.items():
        save(data / (path := f"test/NonDemented/{name}"), content)
        pairs.add(frozenset([path, rows[level][0]]))
        rows.append((path, "NonDemented", "p0"))
    result = ad_ray.audit(data, tmp_path / "out")
    assert result.audit["duplicates"] == {
        **{"exact": 2, "near": 2},
        **{"across_people": 0, "across_classes": 0, "across_splits": 4},
    }
    listed = read_csv(result.path / "duplicates.csv")
    assert {frozenset([row["path"], row["other_path"]]) for row in listed} == pairs
    assert subjects_of(result) == true_subjects(rows)


@pytest.mark.parametrize("step, is_clear", [(1, True), (5, False)])
def test_a_whole_set_saved_twice_has_the_people_of_one_copy(heads, tmp_path, step, is_clear):
    data = tmp_path / "data"
    rows = write_subjects(data, [head[::step] for head in heads[:SUBJECTS]])
    for path, label, subject in list(rows):
        save(data / f"{path}.jpg", encode(decode((data / path).read_bytes()), "JPEG", quality=85))
        rows.append((f"{path}.jpg", label, subject))
    if is_clear:
        assert subjects_of(ad_ray.audit(data, tmp_path / "out")) == true_subjects(rows)
    else:
        with pytest.raises(UserError, match="cannot be told apart"):
            ad_ray.audit(data, tmp_path / "out")


def test_slices_of_one_volume_are_not_duplicates():
    pairs = Pairs(np.array([0, 1, 2, 2]), np.array([1, 2, 3, 4]), np.ones(4))
    across = pairs.between(np.array(["a", "a", "b", "b", "c"]))
    assert (across.one.tolist(), across.count_repeats(5)) == ([1, 2], 2)


def test_a_picture_under_two_names_is_reported_and_stops_training(heads, tmp_path):
    data = tmp_path / "data"
    rows = write_subjects(data, heads[:SUBJECTS])
    save(data / "again.jpg", encode(heads[0][0], "JPEG"))
    table = write_table(tmp_path / "labels.csv", [*rows, ("again.jpg", "MildDemented", "p1")])
    result = ad_ray.audit(data, tmp_path / "out", labels=table)
    repeats = result.audit["duplicates"]
    assert (repeats["near"], repeats["across_people"], repeats["across_classes"]) == (1, 1, 1)
    assert "who may be one" in Page(result.report).text
    assert "duplicates.csv" in advice_on("0 exact and 1 near", result.report)
    assert "one name in --labels" in advice_on("under two people", result.report)
    assert "Look up the diagnosis" in advice_on("under two classes", result.report)
    with pytest.raises(UserError, match=r"again\.jpg.* are the same picture"):
        audit_to_train(data, table, result)


def audit_to_train(data, table, result):
    scope = Scope(copies_for=())
    cache = Cache(result.path / "cache")
    return audit_source(read_source(data, table), cache, scope, ConsoleReporter())


@pytest.mark.parametrize("planted", [None, "image size", "file size", "age"])
def test_a_shortcut_is_found_only_where_it_is_planted(heads, tmp_path, planted):
    rng, lines = np.random.default_rng(0), ["path,label,subject,age"]
    for subject, head in enumerate(heads):
        clue = planted if subject % 2 else None
        # The same number of pixels, stored whole, takes the same number of bytes.
        size = (104, 88) if clue == "image size" else (88, 104)
        padding = bytes(rng.integers(500) + 2000 * (clue == "file size"))
        content = encode(cv2.resize(head[0], size), "TIFF") + padding
        save(tmp_path / "data" / f"{subject}.tif", content)
        age = rng.integers(60, 75) + 15 * (clue == "age")
        lines.append(f"{subject}.tif,{CLASSES[subject % 2]},p{subject},{age}")
    (table := tmp_path / "labels.csv").write_text("\n".join(lines))
    result = ad_ray.audit(tmp_path / "data", tmp_path / "out", labels=table)
    found = {clue: one["is_shortcut"] for clue, one in result.audit["shortcuts"].items()}
    assert found == {clue: clue == planted for clue in ("image size", "file size", "age")}
    text = Page(result.report).text
    assert ("guessed from" in text) == bool(planted) != ("No finding needs" in text)
    assert "Not shown" not in text and "“No clear sign” means that" in text
    if planted:
        remedy = {"image size": "same sources", "file size": "same settings", "age": "missing ages"}
        assert remedy[planted] in advice_on(f"guessed from {planted}", result.report)


@pytest.mark.parametrize("subjects", [1, 3, 20])
def test_unclear_people_give_a_report_and_then_an_error(heads, tmp_path, subjects):
    data, out = tmp_path / "data", tmp_path / "out"
    write_subjects(data, [head[:1] for head in heads[:subjects]])
    save(data / "test/NonDemented/again.png", encode(heads[0][0]))
    with pytest.raises(UserError, match=r"cannot be told apart.*--labels"):
        ad_ray.audit(data, out)
    text = Page(out / "report.html").text
    assert f"{subjects + 1} images of people who cannot be told apart" in text and "1 exact" in text
    assert "--labels TABLE" in advice_on("No split", out / "report.html")
    assert ("None could be looked for" in text) == (subjects < 10)
    assert [row["subject"] for row in read_csv(out / "manifest.csv")] == [""] * (subjects + 1)


def test_a_folder_without_classes_gets_people_and_no_scores(heads, tmp_path):
    for subject, head in enumerate(heads[:SUBJECTS]):
        for level, image in enumerate(head):
            folder = "train" if level else "test"
            save(tmp_path / "data" / folder / f"{subject}x{level}.png", encode(image))
    found = ad_ray.audit(tmp_path / "data", tmp_path / "out").audit
    assert found["people"] == found["overlap"]["also_in_train"] == SUBJECTS
    assert not found["nearest_neighbour"] and not found["shortcuts"]


def test_names_stay_text(heads, tmp_path):
    data, rows = tmp_path / "data", []
    for subject, head in enumerate(heads[:SUBJECTS]):
        for suffix in ("png", "tiff"):
            save(data / (path := f"=cmd<script>{subject}.{suffix}"), encode(head[0], suffix))
            rows.append((path, ("=cmd", "<script>")[subject % 2], f'@"><script>{subject}'))
    save(data / "=cmd<script>.png", encode(heads[-1][0]))
    result = ad_ray.audit(data, tmp_path / "<script>", labels=write_table(tmp_path / "t.csv", rows))
    page = Page(result.report)
    assert "script" not in page.tags and "=cmd<script>.png" in page.text
    for name in ("manifest.csv", "duplicates.csv", "left-out.csv"):
        cells = [cell for row in read_csv(result.path / name) for cell in row.values()]
        assert any(cell.startswith("'=cmd") for cell in cells)
        assert not any(cell.startswith(("=", "@")) for cell in cells)
    assert subjects_of(result) == true_subjects(rows)


def test_copies_are_traced_and_train_only_with_their_person(heads, tmp_path):
    data, rng, origin = tmp_path / "data", np.random.default_rng(0), {}
    rows = write_subjects(data, heads[:SUBJECTS], lambda *_: "OriginalDataset")

    def add_copy(name, label, image):
        path = f"AugmentedAlzheimerDataset/{label}/{name}.jpg"
        save(data / path, encode(augmented(preprocess(image, TRACING), rng), "JPEG", quality=90))
        return path

    for person in range(SUBJECTS):
        for level in (1, 4):
            copy = add_copy(rng.bytes(4).hex(), CLASSES[person % 2], heads[person][level])
            origin[copy] = rows[person * SLICES + level][0]
    stranger = add_copy("stranger", "NonDemented", heads[-1][0])
    misfiled = add_copy("misfiled", "MildDemented", heads[0][0])

    result = ad_ray.audit(data, tmp_path / "out")
    assert result.audit["images"] == len(rows)
    assert result.audit["copies"] == {"images": 26, "traced": 25, "in_another_class": 1}
    assert "never test on a copy" in advice_on("26 augmented copies", result.report)
    assert "left-out.csv" in advice_on("left out: 2", result.report)
    reasons = dict(result.table("left-out")[["name", "reason"]].to_numpy())
    assert reasons.keys() == {stranger, misfiled}
    assert "cannot be traced" in reasons[stranger] and "another class" in reasons[misfiled]
    manifest = result.table("manifest").set_index("path")
    assert manifest["copy_of"].dropna().to_dict() == origin

    audit = audit_to_train(data, None, result)
    names, first, person = np.unique(audit.usable["subject"], True, True)
    label = audit.usable["label"].map(CLASSES.index).to_numpy()[first]
    cohort = Cohort(list(CLASSES), person, label, assign_folds(label, 3, 0), 0)
    copies = np.searchsorted(names, audit.copies["subject"])
    truth = {path: subject for path, _, subject in rows}
    owner = np.array(
        [truth[origin.get(p, p)] for p in [*audit.usable["path"], *audit.copies["path"]]]
    )
    images = np.zeros((len(owner), 8, 8), np.uint8)
    for fold in range(3):
        split = subject_split(recipe("small-cnn"), cohort, images, fold, copies)
        scored = np.concatenate([split.validation, split.test])
        assert len(split.validation) and scored.max() < len(rows)
        allowed = np.flatnonzero(~np.isin(owner, owner[scored]))
        assert set(split.origin[split.training]) == set(allowed) and allowed.max() >= len(rows)


def test_real_slices_saved_again_are_duplicates_and_their_neighbours_are_not(real_data, tmp_path):
    table = read_csv(real_data / "kaggle-176.subjects.csv")
    subjects = sorted({row["subject"] for row in table})[::20]
    sizes, expected = [(176, 208), (128, 128), (224, 224)], set()
    for number, row in enumerate(row for row in table if row["subject"] in subjects):
        content = (real_data / "kaggle-176" / row["path"]).read_bytes()
        pair = [f"{row['label']}/{number}{ending}.jpg" for ending in ("", "b")]
        save(tmp_path / "data" / pair[0], content)
        again = cv2.resize(decode(content), sizes[number % 3])
        save(tmp_path / "data" / pair[1], encode(again, "JPEG", quality=60))
        expected.add(frozenset(pair))
    result = ad_ray.audit(tmp_path / "data", tmp_path / "out")
    listed = read_csv(result.path / "duplicates.csv")
    assert {frozenset([row["path"], row["other_path"]]) for row in listed} == expected
    assert result.audit["people"] == len(subjects)
