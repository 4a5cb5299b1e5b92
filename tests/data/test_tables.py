"""Label and fold tables give the same rows however they were saved, or name what is wrong."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from ad_ray.data.tables import cells
from ad_ray.data.tables.labels import read_label_table
from ad_ray.data.tables.splits import read_splits
from ad_ray.errors import UserError

NAMES = st.text("abé,;\"' 01", max_size=5).map("p{}x".format).filter(lambda n: "  " not in n)
RATINGS = {"0": "NonDemented", "0.5": "VeryMildDemented", "0,5": "VeryMildDemented", "": ""}


def workbook(rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


@st.composite
def saved(draw, header, rows):
    spell = draw(st.sampled_from([str, str.upper, str.title, " {} ".format]))
    order = draw(st.permutations(range(len(header))))
    lines = [[row[column] for column in order] for row in [list(map(spell, header)), *rows]]
    for place in draw(st.lists(st.integers(0, len(lines)), max_size=2)):
        lines.insert(place, [""] * draw(st.integers(0, 4)))
    lines = [["Our study, 2020; final"]] * draw(st.integers(0, 2)) + lines
    if not (delimiter := draw(st.sampled_from([",", ";", "\t", ""]))):
        return workbook(lines)
    csv.writer(
        text := io.StringIO(),
        delimiter=delimiter,
        lineterminator=draw(st.sampled_from(["\n", "\r\n", "\r"])),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    ).writerows(lines)
    return text.getvalue().encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    file = tmp_path_factory.mktemp("tables") / "table"

    def file_of(content):
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return file_of


@settings(max_examples=60)
@given(st.dictionaries(NAMES, st.sampled_from(list(RATINGS)), min_size=1, max_size=5), st.data())
def test_labels_however_they_were_saved(file_of, ratings, data):
    rows = [(name, rating, "71,5") for name, rating in ratings.items()]
    table = read_label_table(file_of(data.draw(saved(["subject id", "cdr", "age"], rows))))
    assert [(entry.subject, entry.label, entry.age) for entry in table.entries] == [
        (name, RATINGS[rating], 71.5) for name, rating in ratings.items()
    ]


@settings(max_examples=40)
@given(st.lists(NAMES, min_size=2, max_size=6, unique=True), st.data())
def test_folds_however_they_were_saved(file_of, names, data):
    folds = {name: f"site {number % 3}" for number, name in enumerate(names)}
    content = data.draw(saved(["participant_id", "fold"], list(folds.items())))
    assert read_splits(file_of(content)).fold_of == folds


@settings(max_examples=60)
@given(st.booleans(), st.integers(0, 10**4), st.binary(max_size=4), st.integers(0, 4))
def test_damage_is_read_or_refused(file_of, excel, place, inserted, removed):
    rows = [["subject", "cdr", "fold"], ["a", "0", "1"], ["b", "0.5", "2"]]
    content = workbook(rows) if excel else "\n".join(map(",".join, rows)).encode()
    place %= len(content)
    file = file_of(content[:place] + inserted + content[place + removed :])
    try:
        assert len(read_label_table(file).entries) <= 2 + len(inserted)
        assert len(read_splits(file).names) >= 2
    except UserError as error:
        assert str(file) in str(error)


@pytest.mark.parametrize("other", ["7", "7.0", "sub-007"])
def test_a_person_is_one_person_under_any_spelling(file_of, other):
    file = file_of(f"subject,label,fold\n007,AD,1\n{other},AD,2\n")
    with pytest.raises(UserError, match=f"line 3: subject '{other}' is also written '007'"):
        read_label_table(file)
    with pytest.raises(UserError, match="is in the folds 1 and 2"):
        read_splits(file)


def test_a_fold_is_one_fold_under_any_spelling(file_of):
    assert read_splits(file_of("subject,fold\na,10\nb,10.0\nc,2\nd,02\n")).names == ["2", "10"]
    assert read_splits(file_of("subject,fold\na,St\xa0L\nb,st l\nc,Z\n")).names == ["St L", "Z"]


def test_ages_are_read_or_named(file_of):
    table = read_label_table(file_of("subject,cdr,age\na,5E-01,\uff17\uff11\nb,0,60-65\n"))
    assert (table.entries[0].label, table.entries[0].age) == ("VeryMildDemented", 71)
    assert "'60-65'" in table.notes[0]


@pytest.mark.parametrize("cell", ["n/a", "#REF!", "<NA>", " "])
def test_a_missing_label_is_no_class(file_of, cell):
    assert read_label_table(file_of(f"subject,label\na,{cell}\n")).entries[0].label == ""


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('subject,label\na,"AD\nb,CN\n', "line 2: the label holds .* not closed"),
        ("subject,label\na,AD\0\n", "line 2: the label holds the character"),
        ("subject,label\n", "no rows"),
        ("subject,cdr\na,0.3\n", "line 2: CDR '0.3'"),
        ("subject,label,Label\na,AD,CN\n", "two 'label' columns"),
        (b"\xd0\xcf\x11\xe0", "old or a locked Excel"),
    ],
)
def test_refusals(file_of, content, cause):
    with pytest.raises(UserError, match=cause):
        read_label_table(file_of(content))


@pytest.mark.parametrize("limit", ["_MOST_ROWS", "_MOST_CELLS"])
@pytest.mark.parametrize("excel", [False, True])
def test_too_many_rows_or_cells_are_refused(file_of, monkeypatch, limit, excel):
    monkeypatch.setattr(cells, limit, 3)
    rows = [["subject", "label"], *([name, "AD"] for name in "abc")]
    with pytest.raises(UserError, match="which is the limit"):
        read_label_table(file_of(workbook(rows) if excel else "\n".join(map(",".join, rows))))


@pytest.mark.parametrize("site", ["祷凤韭军", "\u22124", "ÄÖÜß"])
def test_utf_8_is_never_taken_for_another_encoding(file_of, site):
    assert read_label_table(file_of(f"subject,label,site\na,AD,{site}\n")).entries[0].site == site
