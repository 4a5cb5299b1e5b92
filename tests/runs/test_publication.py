"""publication/: the cohort, the flow, predictive values, the methods and the checklist."""

import json
import shutil
from importlib.metadata import version
from unittest.mock import patch

import pandas as pd
import pytest
from cohorts import CONTROL, PATIENT, run_here, write_study
from helpers import Page, read_csv, recipe

from ad_ray.errors import UserError
from ad_ray.report.publication.content import compose_publication
from ad_ray.runs.outputs.publication import save_publication
from ad_ray.runs.run_folder import open_run_folder, versions

UNRATED, SITE = "phantom-039", "<b>=north"
OPTIONS = {"where": ["age>=58"], "task": "binary"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """It has a subject with no rating, a file with no row, and ages that --where leaves out."""
    folder = tmp_path_factory.mktemp("publication")
    study = write_study(folder, {CONTROL: 34, PATIENT: 10}, slices=2, visits=2, converters=2)
    shutil.copy(study.files("phantom-000")[0], study.data / "stray.jpg")
    table = study.table
    table["mmse"] = table["label"].map({CONTROL: 29, PATIENT: 21})
    table.loc[table["subject"] == "phantom-040", "mmse"] = -1
    table.loc[table["subject"] == UNRATED, "label"] = ""
    table["site"] = table["site"].replace("north", SITE)
    table.to_csv(study.labels, index=False)
    return study


@pytest.fixture(scope="module")
def run(study):
    with patch("ad_ray.evaluation.intervals.RESAMPLES", 100):
        return run_here(study, study.data.parent / "out", prevalence=[0.2, 0.025], **OPTIONS)


@pytest.fixture(scope="module")
def used(study):
    return study.table[(study.table["label"] != "") & (study.table["age"] >= 58)]


def compose(run, metrics=(), audit=(), recipes=("tissue-linear",), without=()):
    """The publication of the run as if it had recorded something else."""
    metrics = {k: v for k, v in (run.metrics | dict(metrics)).items() if k not in without}
    audit = json.loads((run.path / "audit.json").read_bytes()) | dict(audit)
    return compose_publication(metrics, audit, [*map(recipe, recipes)], versions(), "Headline.")


def assert_adds_up(steps):
    """Within a unit, each total is the one before, less what was taken away."""
    for unit in ("scans", "people"):
        first, *taken, last = (int(number) for _, number, own in steps if own == unit)
        assert all(number < 0 for number in taken) and first + sum(taken) == last


def test_the_cohort_is_described_by_the_runs_classes(run, used):
    table = pd.read_csv(run.path / "publication/cohort.csv", index_col=0, dtype=str)
    assert list(table) == [CONTROL, "Demented", "All"]
    groups = used[used["label"] == CONTROL], used[used["label"] == PATIENT], used
    for name, rows in zip(table, groups, strict=True):
        first, column = rows.sort_values("age").drop_duplicates("subject"), table[name]
        assert [column["People"], column["Visits"]] == [str(len(first)), str(len(rows) // 2)]
        ages = first["age"]
        assert column["Age in years, mean (SD)"] == f"{ages.mean():.1f} ({ages.std():.1f})"
        assert column[f"Site: {SITE}"].startswith(f"{(first['site'] == SITE).sum()} (")
    assert table["Demented"]["MMSE, mean (SD)"] == "21.0 (0.0)"
    assert table["Demented"]["MMSE, unknown"].startswith("1 (")
    assert f"Site: {SITE}" in Page(run.report).text


def test_the_flow_accounts_for_every_file(run, study, used):
    steps = [tuple(row.values()) for row in read_csv(run.path / "publication/flow.csv")]
    assert_adds_up(steps)
    numbers = {step: int(number) for step, number, _ in steps}
    assert numbers["Image files found"] == len(list(study.data.rglob("*.jpg")))
    assert numbers["Left out, having no row in labels.csv"] == -1
    assert numbers["Left out, having no rating in labels.csv"] == -4
    too_young = sum(number for step, number in numbers.items() if "--where age>=58" in step)
    assert too_young == -(study.table["age"] < 58).sum() < 0
    assert numbers["People scored"] == used["subject"].nunique()
    assert numbers["Visits scored"] == len(run.table("subjects")) == len(used) // 2


def test_predictive_values_are_at_the_given_prevalences_and_of_the_reported_answers(run):
    values = pd.read_csv(run.path / "publication/predictive-values.csv")
    assert values["prevalence"].tolist() == [0.025, 0.2] and "2.5%" in Page(run.report).text
    answers = run.table("subjects").query("label == 'Demented'")["answer"]
    assert values["sensitivity"][0] == pytest.approx((answers == "Demented").mean())
    assert "prevalence" not in (run.path / "run.json").read_text()


def test_the_report_leads_with_the_matched_auc_and_sets_the_unadjusted_model_beside(run):
    text, matched = Page(run.report).text, run.metrics["subject"]["auc_age_matched"]
    assert text.index(f"within 3 years) is {matched:.2f}") < text.index("Over all ages")
    assert "The model is adjusted for age." in text and "Gain over unadjusted" in text
    assert (run.path / "publication/methods.txt").read_text("utf-8").strip() in text


SWEEP = {"ranking_people": 9, "trials": [{}] * 4, "names": ["none", "focal"], "winner": 1}
UNADJUSTED = {"adjusted": False, "reason": "No ages were known."}
PAPER = {
    "protocol": "paper",
    "warning": "It leaks.",
    "overlap": {"test_people": 30, "synthetic_test_rows": 5},
    "age_adjustment": UNADJUSTED,
}
CHAIN = {"used": 80, "refused": 3, "chain": 1}


@pytest.mark.parametrize(
    ("changes", "said", "unsaid"),
    [
        ({}, ["3-fold", "at random", "48×40", "--where age>=58"], ["template", "validation."]),
        ({"metrics": {"splits": "sites.csv"}}, ["taken from sites.csv"], ["at random"]),
        ({"metrics": {"repeats": {"count": 4}}}, ["run 4 times"], []),
        ({"metrics": {"shuffled": True}}, ["shuffled"], []),
        ({"metrics": {"age_adjustment": UNADJUSTED}}, ["No ages were known."], ["controls"]),
        ({"audit": {"volumes": CHAIN}}, ["ICBM152", "refused 3"], ["pictures"]),
        ({"audit": {"volumes": CHAIN | {"chain": None}}}, ["as they were"], ["ICBM152"]),
        (
            {"recipes": ["tissue-linear", "small-cnn"]},
            ["up to 8 epochs with Adam", "small-cnn kept 15%", "weighted"],
            ["own probabilities"],
        ),
        (
            {
                "metrics": {"sweep": SWEEP, "answers_by": "likeliest class"},
                "recipes": ["small-cnn"],
            },
            ["9 people were set aside", "4 trials", "trial, “focal”", "without calibration"],
            ["15%", "prevalence"],
        ),
        (
            {"metrics": PAPER, "recipes": ["cnn32"], "without": ["subject", "age"]},
            ["It leaks.", "whoever they came from"],
            ["cross-validation", "age-matched", "predictive"],
        ),
        (
            {"metrics": {"protocol": "external", "model": "abc", "overlap_checked_by": []}},
            ["without any refitting", "was not checked"],
            ["cross-validation", "other folds"],
        ),
        (
            {"metrics": {"target": "mmse", "stated_coverage": 0.9}, "without": ["classes", "age"]},
            ["mmse", "ridge regression", "90% conformal"],
            ["AUC", "class", "logistic", "predictive"],
        ),
    ],
)
def test_the_methods_say_what_was_done_and_nothing_else(run, changes, said, unsaid):
    methods = compose(run, **changes).methods
    methods += "" if changes else (run.path / "publication/methods.txt").read_text("utf-8")
    assert [words for words in said if words not in methods] == []
    assert [words for words in unsaid if words in methods.replace("cross-validation.", "")] == []
    assert version("ad-ray") in methods


def test_the_flow_adds_up_under_a_sweep_and_a_papers_split(run):
    scored = run.metrics["subject"] | {"people": run.metrics["subject"]["people"] - 9}
    assert_adds_up(compose(run, {"sweep": SWEEP, "subject": scored}).flow)
    assert_adds_up(compose(run, PAPER, without=["subject", "age"]).flow)


def test_every_item_of_the_checklist_is_the_runs_or_the_authors(run):
    items = {row["item"]: row for row in read_csv(run.path / "publication/tripod-ai.csv")}
    assert len(items) == 52 and {int(key.rstrip("abcdefg")) for key in items} == {*range(1, 28)}
    for row in items.values():
        assert bool(row["from_the_run"]) == ("run" in row["filled_by"])
        assert bool(row["for_the_author"]) == ("author" in row["filled_by"])
    assert [items[key]["filled_by"] for key in ("17", "23a", "24")] == [
        *("author", "run", "not applicable")
    ]
    assert "age-matched AUC" in items["23a"]["from_the_run"]


def test_an_earlier_releases_audit_gives_what_it_can(run):
    files = compose(run, audit={"cohort": None, "flow": None}).files
    assert set(files) == {"methods.txt", "tripod-ai.csv"}


def test_a_file_that_the_user_wrote_or_edited_is_kept(run, tmp_path):
    folder = tmp_path / "publication"
    folder.mkdir()
    (folder / "cohort.csv").write_text("From before")
    with pytest.raises(UserError, match="already holds publication"), open_run_folder(tmp_path):
        pass
    assert save_publication(tmp_path, compose(run)).kept == ["cohort.csv"]
    (folder / "tripod-ai.csv").write_text("My answers")
    for _ in range(2):
        kept = save_publication(tmp_path, compose(run, {"shuffled": True})).kept
        assert kept == ["cohort.csv", "tripod-ai.csv"]
        assert [(folder / name).read_text() for name in kept] == ["From before", "My answers"]
    assert "shuffled" in (folder / "methods.txt").read_text("utf-8")
