"""`best` and the default `run` beside `tissue-linear`, on unseen subjects, over several fold seeds.

TABLE is the label table, with ages. `run` is the whole command. The others are the product's own
training without Ray, so that the backbone's one pass serves every seed. FOLDER keeps the work, so
an interrupted script goes on.

python jobs/benchmarks/accuracy.py DATA TABLE FOLDER [--seeds 2 3 4 5 6]
"""

import argparse
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ad_ray.auditing.pixels import cached_pixels
from ad_ray.data.source import read_source
from ad_ray.evaluation.intervals import Bootstrap
from ad_ray.evaluation.summary import LogitPredictions
from ad_ray.models.pretrained import Pretrained
from ad_ray.preprocessing.cache import Cache
from ad_ray.recipes.loading import load_recipes
from ad_ray.runs.config import RunConfig
from ad_ray.runs.outputs.held_out import HeldOut
from ad_ray.training.checkpoints import FoldFiles
from ad_ray.training.cross_validation import FoldTrainer, Job
from ad_ray.training.protocols import subject_split

RESAMPLING_SEED = 0  # One for all, so that every model meets the same resamples of the subjects.
PAIRS = {"run": "its tissue-linear", "best": "tissue-linear"}


def of_run(data: Path, table: Path, folder: Path, seed: int) -> Iterator[tuple[str, Bootstrap]]:
    out = folder / f"run-{seed}"
    if not (out / "report.html").exists():
        options = (
            f"--labels={table}",
            f"--seed={seed}",
            f"--cache={folder / 'cache'}",
            f"--out={out}",
        )
        subprocess.run([sys.executable, "-m", "ad_ray", "run", data, *options], check=True)
    held_out, subjects = HeldOut.load(out), pd.read_csv(out / "subjects.csv")
    scored = held_out.scored
    label, subject, alone = scored.member(0).at("subject")
    together = subjects.sort_values("subject").filter(like="p_").to_numpy()
    for name, shares in (("run", together), (PAIRS["run"], alone)):
        yield name, Bootstrap.of(scored.classes, label, subject, shares, RESAMPLING_SEED)
    old = held_out.table["age"].groupby(scored.subject).min().to_numpy() >= 60
    rows = label[old], subject[old], together[old]
    yield "run, aged 60 or more", Bootstrap.of(scored.classes, *rows, RESAMPLING_SEED)


def of_recipe(
    data: Path, folder: Path, name: str, seeds: list[int]
) -> Iterator[tuple[str, Bootstrap]]:
    (recipe,), source = (
        load_recipes([name]),
        read_source(data, folder / f"run-{seeds[0]}/manifest.csv"),
    )
    images = cached_pixels(source, Cache(folder / "cache"), recipe.preprocessing)
    trainer = FoldTrainer(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    weights = Pretrained(None).of(recipe)
    for seed, title in ((s, t) for s in seeds for t in (name, f"{name}, shuffled")):
        cohort = RunConfig(seed=seed, shuffled=title != name).make_cohort(
            source.images, recipe.task
        )
        splits = {fold: subject_split(recipe, cohort, images, fold) for fold in range(cohort.folds)}
        job = Job(recipe, 2, seed, images, splits, folder / f"{title}-{seed}", weights)
        logits = np.empty((1, len(images), 2))
        for fold, split in splits.items():
            if not (files := FoldFiles(job.checkpoints, fold)).result.exists():
                trainer.train(job, fold, lambda *_: None)
            logits[0, split.test] = files.load_result().logits.numpy()
        scored = LogitPredictions(cohort.classes, cohort.label, cohort.subject, logits)
        yield title, Bootstrap.of(cohort.classes, *scored.at("subject"), RESAMPLING_SEED)


def mean_of(seeds: list[Bootstrap]) -> Bootstrap:
    return Bootstrap(
        {"auc": float(np.mean([one.scores["auc"] for one in seeds]))},
        {"auc": np.mean([one.resamples["auc"] for one in seeds], axis=0)},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[2, 3, 4, 5, 6])
    options, found = parser.parse_args(), defaultdict(list)
    places = options.data, options.folder
    parts = [of_run(options.data, options.table, options.folder, seed) for seed in options.seeds]
    parts += [of_recipe(*places, name, options.seeds) for name in ("tissue-linear", "best")]
    for name, resampled in (pair for part in parts for pair in part):
        found[name].append(resampled)
    for name, seeds in found.items():
        mean, each = mean_of(seeds), [f"{one.scores['auc']:.3f}" for one in seeds]
        print(f"{name}: AUC {mean.scores['auc']:.3f} {np.round(mean.intervals()['auc'], 3)}", *each)
    for ours, theirs in PAIRS.items():
        gain, interval = mean_of(found[ours]).gain_over(mean_of(found[theirs]), "auc")
        print(f"{ours} less {theirs}: {gain:+.4f} {np.round(interval, 4)}")


if __name__ == "__main__":
    main()
