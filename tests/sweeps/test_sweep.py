"""`ad-ray sweep` on this machine, and the search behind it."""

import numpy as np
import pytest
import torch
from helpers import (
    SHORT_SWEEP,
    Page,
    ad_ray,
    early_refusal,
    metrics_of,
    on_own_disk,
    read_csv,
    recipe,
)
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from training_helpers import IMAGES

from ad_ray.data.folds import Cohort, assign_folds
from ad_ray.errors import UserError
from ad_ray.inference.bundle import load_bundle
from ad_ray.recipes.loading import with_changes
from ad_ray.recipes.search_space import parse_search_space
from ad_ray.runs.config import RunConfig
from ad_ray.runs.paths import RunPaths
from ad_ray.storage import write_bytes
from ad_ray.sweeps.search import Search
from ad_ray.training.checkpoints import FoldFiles
from ad_ray.training.imbalance import STRATEGIES
from ad_ray.training.protocols import subject_split
from ad_ray.workflows.sweep import run_sweep


def test_the_twelve_strategies_are_ranked_and_the_winner_is_scored_on_others(sweep):
    out, printed = sweep
    rows, metrics = read_csv(out / "trials.csv"), metrics_of(out)
    assert [row["imbalance"] for row in rows] == list(STRATEGIES)
    assert all((row["status"] == "failed") == bool(row["error"]) for row in rows)
    whole = [row for row in rows if row["status"] == "ok"]
    assert len(whole) >= 10 and len({row["auc"] for row in whole}) > 1

    (winner,) = (row for row in rows if row["winner"] == "True")
    assert float(winner["score"]) == pytest.approx(max(float(row["score"]) for row in whole))
    # VeryMildDemented has four subjects left to score.
    held_out = np.mean([metrics["subject"][f"recall_{c}"] for c in metrics["classes"][::2]])
    assert "leave out VeryMildDemented" in Page(out / "report.html").text
    assert float(winner["balanced_accuracy"]) == pytest.approx(held_out)
    gain, low, high = (
        float(winner[f"balanced_accuracy_gain{end}"]) for end in ("", "_low", "_high")
    )
    assert low <= gain <= high and gain == pytest.approx(
        held_out - float(rows[0]["balanced_accuracy"])
    )
    assert len(read_csv(out / "subjects.csv")) + metrics["sweep"]["ranking_people"] == 23
    for text in (printed, Page(out / "report.html").text):
        assert f"'{winner['imbalance']}' ranks first" in text and "no imbalance" not in text
        assert (": better than noise" in text) == (low > 0)


def test_the_winner_is_a_recipe_and_a_model(sweep):
    out, _ = sweep
    winner, (member,) = recipe(str(out / "winner.toml")), load_bundle(out).index.members
    other = {"description", "citation", "choices", "paper", "task"}
    assert winner.model_dump(exclude=other) == member.recipe.model_dump(exclude=other)
    assert (winner.task, winner.epochs, winner.paper.claim) == ("three-stage", 12, None)


def test_a_sweeps_folder_takes_no_other_settings(sweep, phantoms):
    command = "sweep", phantoms[0], "--labels", phantoms[1], *SHORT_SWEEP, "--out", sweep[0]
    assert "seed was 0, now 1" in early_refusal(*command, "--seed=1")
    assert "another command's results" in early_refusal("train", *command[1:])


SPACE = """
trials = 9
[space]
imbalance = ["none", "focal"]
recipe = ["cnn32", "tissue-linear"]
learning_rate = [1e-9, 1e-8, 1e-3, 1e30]
"""


def test_a_search_stops_weak_trials_and_survives_failed_ones(demo, tmp_path):
    (tmp_path / "space.toml").write_text(SPACE)
    settings = (
        "--recipe=cnn32",
        "--set=epochs=6",
        "--set=map_dropout=0",
        "--task=binary",
        "--folds=3",
    )
    search = "--space", tmp_path / "space.toml", "--parallel=1", "--out", tmp_path / "out"
    printed = ad_ray("sweep", demo[0] / "phantoms", *settings, *search).stderr
    rows = read_csv(tmp_path / "out" / "trials.csv")
    assert {row["status"] for row in rows} == {"ok", "stopped", "failed"}
    assert (rows[0]["imbalance"], rows[0]["status"]) == ("none", "ok")
    assert [row["recipe"] for row in rows].count("tissue-linear") == 1
    for row in rows:
        assert ("diverged" in row["error"]) == (row["learning_rate"] == "1e+30")
        stored = list((tmp_path / "out" / row["folder"]).glob("fold-?.safetensors"))
        assert len(stored) == int(row["folds"]) and (len(stored) == 3) == (row["status"] == "ok")
    assert "no imbalance to correct (30 and 30 people)" in printed
    assert len(list((tmp_path / "out" / "logs" / "ray").glob("worker-*.out"))) < len(rows)


@pytest.mark.slow
def test_a_trial_can_be_data_parallel(sweep, phantoms, tmp_path):
    (tmp_path / "space.toml").write_text('space.imbalance = ["none"]')
    data = phantoms[0], "--labels", phantoms[1], "--cache", sweep[0] / "cache"
    search = "--space", tmp_path / "space.toml", "--workers=2", "--no-gpu"
    ad_ray("sweep", *data, *SHORT_SWEEP, *search, "--out", tmp_path / "out")
    (two,), one = read_csv(tmp_path / "out" / "trials.csv"), read_csv(sweep[0] / "trials.csv")[0]
    assert two["folder"] == one["folder"]
    ours, theirs = (
        FoldFiles(out / one["folder"], 1).load_result() for out in (tmp_path / "out", sweep[0])
    )
    np.testing.assert_allclose(ours.logits.softmax(1), theirs.logits.softmax(1), atol=0.05)
    assert "size 2" in (tmp_path / "out" / "logs" / "driver.log").read_text()


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ("space.epoch = [1]", "no key of cnn32"),
        ('space.imbalance = ["smoot"]', "smoot"),
        ("trials = 2\nspace.dropout = { low = 0, high = 1.5 }", "dropout"),
        ("trials = 2\nspace.epochs = { low = 4, high = 2e1 }", "epochs"),
    ],
)
def test_a_value_that_cannot_train_is_refused_before_any_work(phantoms, tmp_path, space, cause):
    (tmp_path / "space.toml").write_text(space)
    with pytest.raises(UserError, match=cause):
        run_sweep(
            RunPaths(phantoms[0], tmp_path / "out"),
            RunConfig(["cnn32"]),
            tmp_path / "space.toml",
            1,
            None,
        )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ("trails = 3\nspace.epochs = [1]", "unknown key 'trails'"),
        ("space.dropout = { low = 0, high = 0.5 }", "number of trials"),
        ("trials = 2\nspace.dropout = { low = 0, high = 0.5, log = true }", "above 0"),
        ("space.preprocessing.height = [32]", "preprocessing"),
        ("space.epochs = []", "at least 1"),
        (f"space.epochs = {[*range(40)]}\nspace.patience = {[*range(40)]}", "combinations"),
        ("space = [", "TOML"),
    ],
)
def test_a_bad_search_space_is_named(space, cause):
    with pytest.raises(UserError, match=cause):
        parse_search_space("space.toml", space.encode())


@given(
    counts=st.tuples(st.integers(8, 40), st.integers(4, 20), st.integers(1, 9)),
    seed=st.integers(0, 99),
)
def test_ranking_people_only_ever_validate_and_everyone_else_is_scored_once(counts, seed):
    label = np.repeat(range(3), counts)
    subject = np.arange(len(label)).repeat(2)
    cohort = Cohort(
        [*"abc"], subject, label, assign_folds(label, 3, seed), seed
    ).with_selection_set()
    ranking, scored = cohort.ranking_rows, []
    for fold in range(cohort.folds):
        for chosen in (CNN, LINEAR):
            split = subject_split(chosen, cohort, IMAGES, fold)
            assert np.array_equal(split.validation, ranking)
            assert sorted([*split.training, *split.test, *ranking]) == list(range(len(subject)))
        scored += list(split.test)
    assert sorted([*scored, *ranking]) == list(range(len(subject)))
    assert (2 in cohort.label[ranking]) == (counts[2] > 2)


CNN, LINEAR = recipe("cnn32"), recipe("tissue-linear")


def test_a_resumed_search_keeps_its_trials_repeats_none_and_learns_from_them(tmp_path):
    space = parse_search_space("", b"trials = 40\nspace.dropout = { low = 0, high = 0.9 }")

    def resume():
        return Search(space, lambda point: with_changes(CNN, point), tmp_path / "trials.json", 0)

    def finish(search, trial):
        trial.status, trial.fold_scores = "ok", [1 - abs(trial.point.get("dropout", 0) - 0.7)]
        write_bytes(tmp_path / trial.key / "fold-0.safetensors", b"")
        search.finish(trial)

    first = resume()
    for _ in range(20):
        finish(first, first.propose())
    interrupted, second = first.propose(), resume()
    assert second.trials == first.trials and second.left == 21
    later = []
    while trial := second.propose():
        finish(second, trial)
        later.append(trial.point["dropout"])
    assert later[0] == interrupted.point["dropout"] and len(set(later)) == 21
    assert np.median(np.abs(np.array(later[1:9]) - 0.7)) < 0.1 and resume().left == 0
    (tmp_path / second.trials[3].key / "fold-0.safetensors").unlink()
    assert resume().propose().key == second.trials[3].key


def test_a_full_disk_ends_the_sweep_with_its_cause_and_keeps_whole_folds(sweep, phantoms, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    keep = "sh", "-c", f'"$@"; status=$?; cp -r {disk}/trials {tmp_path}; exit $status', "--"
    data = phantoms[0], "--labels", phantoms[1], "--cache", sweep[0] / "cache"
    result = ad_ray(
        "sweep",
        *data,
        *SHORT_SWEEP,
        "--no-gpu",
        "--out",
        disk,
        check=False,
        prefix=[*on_own_disk(disk, "3m"), *keep],
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "No space left on device" in result.stderr.splitlines()[-1]
    kept = list(tmp_path.glob("trials/*/fold-?.safetensors"))
    assert kept and "failed" not in result.stderr
    for file in kept:
        whole = load_file(sweep[0] / file.relative_to(tmp_path))
        torch.testing.assert_close(load_file(file), whole, rtol=0, atol=0)
