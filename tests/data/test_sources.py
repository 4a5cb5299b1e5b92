"""Folders, label tables and class names."""

import unicodedata

import pytest
from helpers import read_csv
from hypothesis import given
from hypothesis import strategies as st

from ad_ray.data import classes, folders
from ad_ray.data.source import read_source
from ad_ray.data.tables.labels import read_label_table
from ad_ray.errors import UserError
from ad_ray.recipes.schema import Task
from ad_ray.storage import write_bytes, write_csv

TABLE = "path,label,subject\nx/a.jpg,CN,007\nx/é.png,AD,s2\n"


def make(root, *paths):
    for path in paths:
        write_bytes(root / path, path.encode())
    return root


def rows(source, *columns):
    return sorted(source.images[list(columns)].itertuples(index=False, name=None))


@pytest.fixture
def with_table(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return read_source(tmp_path / "data", tmp_path / "t.csv")

    make(tmp_path / "data", "x/a.jpg", "x/é.png")
    return read


@pytest.mark.parametrize(("prefix", "split"), [("", ""), ("Test/", "test"), ("w/train/", "train")])
def test_class_folders(tmp_path, prefix, split):
    make(tmp_path, f"{prefix}Non_Demented/1.JPG", f"{prefix}Very mild Dementia/2.png")
    make(tmp_path, ".DS_Store", f"{prefix}Non_Demented/._1.JPG", "__MACOSX/a/b.jpg", "Thumbs.db")
    source = read_source(tmp_path, None)
    assert rows(source, "label", "split") == [("NonDemented", split), ("VeryMildDemented", split)]
    assert source.notes == source.left_out == []


def test_unread_scans_are_named(tmp_path):
    source = read_source(make(tmp_path, "a/1.jpg", "a/2.bmp"), None)
    assert source.left_out == [("file", "a/2.bmp", "being in no format that is read")]


def test_a_link_loop_lists_each_file_once(tmp_path):
    (make(tmp_path, "a/1.jpg") / "a" / "loop").symlink_to(tmp_path)
    assert folders.list_files(tmp_path)[0] == ["a/1.jpg"]


@pytest.mark.parametrize(
    ("paths", "cause"),
    [(["a/1.jpg", "2.jpg"], "no class folder: 2.jpg"), (["a/p/1.jpg", "b/q/1.jpg"], "unclear")],
)
def test_unclear_layouts_are_refused(tmp_path, paths, cause):
    with pytest.raises(UserError, match=cause):
        read_source(make(tmp_path, *paths), None)


def test_too_many_images_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "MAX_IMAGES", 1)
    with pytest.raises(UserError, match="limit"):
        read_source(make(tmp_path, "a/1.jpg", "a/2.jpg"), None)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " , "),
        "My study\n\n" + TABLE.replace("path,label", "Path,LABEL") + ",,\n\n",
        TABLE.replace("x/", ".\\x\\"),
        unicodedata.normalize("NFD", TABLE),
        "age,subject,path,label\n70,007,x/a.jpg,CN\n,s2,x/é.png,AD\n",
    ],
)
def test_tables_as_people_save_them(with_table, text):
    source = with_table(text)
    expected = [("x/a.jpg", "CN", "007"), ("x/é.png", "AD", "s2")]
    assert rows(source, "path", "label", "subject") == expected
    assert source.notes == source.left_out == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE.replace("label,subject", "a,b"), "columns label, and path or subject"),
        (TABLE.replace("s2", ""), "line 3: the subject is missing"),
        (TABLE.replace("s2", "007"), "Every scan is left out: 007, having conflicting labels"),
        (TABLE.replace("007", "S2"), "also written"),
        (TABLE + "x/a.jpg,CN,008\n", "listed again"),
        (TABLE.replace("AD", "AD,early"), "more cells"),
        (TABLE.replace("x/", "y/"), "No path"),
    ],
)
def test_ambiguous_tables_are_refused(with_table, text, cause):
    with pytest.raises(UserError, match=cause):
        with_table(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_excels_other_encodings_are_read(with_table, encoding):
    assert rows(with_table(TABLE, encoding), "path") == [("x/a.jpg",), ("x/é.png",)]


def test_unmatched_files_and_rows_are_named(with_table):
    source = with_table(TABLE.replace("a.jpg", "gone.jpg"))
    assert rows(source, "path") == [("x/é.png",)]
    assert [one[:2] for one in source.left_out] == [
        ("file", "x/a.jpg"),
        ("row", "x/gone.jpg (line 2)"),
    ]


@pytest.mark.parametrize(
    ("text", "reason"),
    [(TABLE.replace("AD", "n/a"), "no rating"), (TABLE + "x/é.png,CN,s2\n", "conflicting labels")],
)
def test_unrated_and_conflicting_rows_are_left_out_and_named(with_table, text, reason):
    source = with_table(text)
    assert rows(source, "path") == [("x/a.jpg",)]
    assert source.left_out == [("file", "x/é.png", f"having {reason} in t.csv")]


def test_rows_that_a_manifest_left_out_stay_out(with_table):
    source = with_table("path,label,subject,left_out\nx/a.jpg,CN,1,\nx/é.png,CN,2,stray\n")
    assert rows(source, "path") == [("x/a.jpg",)]


def test_one_file_under_two_people_is_a_leak(with_table, tmp_path):
    (tmp_path / "data/x/é.png").write_bytes((tmp_path / "data/x/a.jpg").read_bytes())
    with pytest.raises(UserError, match="same file"):
        with_table(TABLE)


@given(subject=st.text("=+-@',;\"ab1", min_size=2))
def test_our_csv_holds_no_formula_and_reads_back(tmp_path_factory, subject):
    table = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_csv(table, ["subject", "path", "label"], [(subject, "a.jpg", "AD")])
    assert read_csv(table)[0]["subject"][0] not in "=+-@"
    assert read_label_table(table).entries[0].subject == subject


def test_the_task_is_the_finest_with_a_person_in_every_fold():
    stages = ["NonDemented", "VeryMildDemented", "MildDemented", "ModerateDemented"]

    def task(*counts):
        return classes.finest_task(
            [s for s, n in zip(stages, counts, strict=True) for _ in range(n)], 5
        )

    assert task(9, 9, 9, 5) == Task.FOUR_STAGE
    assert task(100, 70, 28, 2) == Task.THREE_STAGE
    assert task(9, 9, 2, 2) == Task.BINARY
    merged = classes.apply_task(stages, Task.THREE_STAGE)
    assert classes.ordered(merged) == [*stages[:2], "MildOrModerateDemented"]
    assert classes.ordered(reversed(stages)) == stages


def test_other_classes_are_kept():
    labels = classes.standard_names(["AD", "AD", "ad", "AD.", "\uff21\uff24", "MCI", "CN"])
    assert classes.ordered(labels) == ["CN", "AD", "MCI"]
    assert classes.finest_task(labels, 2) is None
    with pytest.raises(UserError, match="cannot be made"):
        classes.apply_task(labels, Task.BINARY)
