"""Read finished runs back from their folders, and combine their members."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import AUDIT_FILES
from ad_ray.errors import UserError
from ad_ray.inference.bundle import ROSTER_FILE, Bundle, load_bundle
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.schema import Protocol
from ad_ray.runs.outputs.held_out import LOGITS_FILE, HeldOut, Repeat
from ad_ray.runs.outputs.results import RunDescription, TrainedMember, TrainedRun
from ad_ray.storage import Location


@dataclass(frozen=True)
class FinishedRun:
    """What a run folder holds, in memory."""

    path: Location
    metrics: dict[str, Any]
    bundle: Bundle
    held_out: HeldOut


def run_folder_of(path: Location) -> Location:
    """Return the path, or the folder around it if it is a model/ folder."""
    return path.absolute().parent if (path / "bundle.json").is_file() else path


def read_metrics(path: Location) -> dict[str, Any]:
    """Return the content of metrics.json. The folder must hold a classifier's finished results."""
    if not all((path / name).is_file() for name in ("metrics.json", "report.html")):
        raise UserError(f"{path} is not a finished run: give the --out of run, train or ensemble.")
    metrics = _read_json(path / "metrics.json")
    if not isinstance(metrics, dict):
        raise damaged(path / "metrics.json")
    if "target" in metrics:
        raise UserError(
            f"{path} is a regression on {metrics['target']}, and this command takes only "
            "classifiers."
        )
    return metrics


def damaged(what: object) -> UserError:
    """Return the error for a file of a run folder that cannot be read."""
    return UserError(f"{what} is damaged; repeat that run's command to write it again.")


def read_finished_run(path: Location) -> FinishedRun:
    """Read a run folder, or the one around a model/ folder. It must have out-of-fold logits."""
    path = run_folder_of(path)
    metrics, bundle = read_metrics(path), load_bundle(path)
    if metrics["protocol"] == Protocol.PAPER:
        raise UserError(
            f"{path} was trained under --protocol paper, so it has no predictions for unseen "
            "people to weigh it by. Train it without that option."
        )
    missing = [name for name in (LOGITS_FILE, *AUDIT_FILES) if not (path / name).is_file()]
    if missing := missing + [ROSTER_FILE] * (not bundle.roster):
        raise UserError(
            f"{path} has no {missing[0]}. Repeat that run's command, which writes it without "
            "training again."
        )
    return FinishedRun(path, metrics, bundle, HeldOut.load(path))


def newest_of(runs: Sequence[FinishedRun]) -> FinishedRun:
    """Return the first run with the latest bundle format, whose input check is the fullest."""
    return max(runs, key=lambda run: run.bundle.index.format_version)


def combine_runs(runs: Sequence[FinishedRun], reporter: Reporter) -> TrainedRun:
    """Return one run with every distinct member. Runs on other data or folds are refused."""
    base = newest_of(runs)
    for run in runs:
        _require_comparable(base, run)
    members, sources = _distinct_members(runs, reporter)
    overrides = list(dict.fromkeys(one for run in runs for one in run.metrics["overrides"]))
    input_check, fingerprints = base.bundle.input_check, base.bundle.roster
    assert input_check and fingerprints  # A bundle with fingerprints also has a check.
    return TrainedRun(
        replace(RunDescription.from_metrics(base.metrics), overrides=overrides),
        members,
        _combine_logits(base.held_out, sources, reporter),
        _read_json(base.path / "audit.json"),
        input_check,
        fingerprints,
        base.bundle.chain,
    )


def _combine_logits(
    base: HeldOut, sources: Sequence[tuple[HeldOut, int]], reporter: Reporter
) -> HeldOut:
    """`sources` has each member's run, and its number there."""
    shared = []
    for own in zip(*(run.by_repeat() for run, _ in sources), strict=False):
        folds = [pd.factorize(one.table["fold"])[0] for one in own]
        if all(np.array_equal(fold, folds[0]) for fold in folds):
            shared.append(_stack_members(own, [number for _, number in sources]))
    if any(len(run.repeats) >= len(shared) for run, _ in sources):
        reporter.say(f"Only the repeats that all the runs share are scored: {len(shared)}.")
    (_, logits, unadjusted), *later = shared
    return replace(
        base,
        scored=replace(base.scored, logits=logits),
        unadjusted=None if unadjusted is None else replace(base.scored, logits=unadjusted),
        repeats=tuple(later),
    )


def _stack_members(runs: Sequence[HeldOut], members: Sequence[int]) -> Repeat:
    pairs = list(zip(runs, members, strict=True))
    logits = np.stack([run.scored.logits[n] for run, n in pairs])
    unadjusted = [run.unadjusted.logits[n] for run, n in pairs if run.unadjusted]
    fold = runs[0].table["fold"].to_numpy()
    return Repeat(fold, logits, np.stack(unadjusted) if unadjusted else None)


def _read_json(path: Location) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path) from error


def _require_comparable(first: FinishedRun, other: FinishedRun) -> None:
    """Rows are in the order of the files' content, so names and locations may differ."""
    ours, theirs = first.held_out.table, other.held_out.table

    def same_groups(column: str) -> bool:
        return np.array_equal(pd.factorize(ours[column])[0], pd.factorize(theirs[column])[0])

    visits = (pd.factorize(run.held_out.scored.visit)[0] for run in (first, other))
    classes = [", ".join(run.held_out.scored.classes) for run in (first, other)]
    if ("sweep" in first.metrics) != ("sweep" in other.metrics):
        problem = "differ in their folds, as a sweep sets people aside. Train its winner.toml first"
    elif not ours["digest"].equals(theirs["digest"]):
        problem = "were trained on different data. Give both the same images"
    elif _training_chain(first) != _training_chain(other):
        problem = "prepared their volumes differently. Train the older one again, in a new --out"
    elif classes[0] != classes[1]:
        problem = f"have different classes ({'; '.join(classes)}). Give both the same --task"
    elif not (same_groups("subject") and ours["label"].equals(theirs["label"])):
        problem = "have different people or labels in their data. Give both the same --labels"
    elif bool(first.held_out.unadjusted) != bool(other.held_out.unadjusted):
        problem = (
            "cannot be combined, as only one is adjusted for age. Train the other again with the "
            "same --labels and a new --out, or the adjusted one with --no-age-adjustment"
        )
    elif first.held_out.unadjusted and not ours["age"].equals(theirs["age"]):
        problem = "were adjusted for different ages. Give both the same --labels"
    elif not np.array_equal(*visits):
        problem = "differ in their visits. Train both with this release and the same --labels"
    elif not same_groups("fold"):
        problem = "have different folds. Give both the same --seed and --folds, or --splits"
    else:
        return
    raise UserError(f"{first.path} and {other.path} {problem}.")


def _training_chain(run: FinishedRun) -> int | None:
    """A chain with an outline is only for new scans, as the model was trained on pictures."""
    chain = run.bundle.chain
    return chain.version if chain and not chain.stored_outline else None


def _distinct_members(
    runs: Sequence[FinishedRun], reporter: Reporter
) -> tuple[list[TrainedMember], list[tuple[HeldOut, int]]]:
    members: dict[str, TrainedMember] = {}
    sources = []
    for run in runs:
        for position, member in enumerate(run.bundle.index.members):
            old, weights = member.recipe.name, run.bundle.weights(member)
            if any(weights == known.weights for known in members.values()):
                reporter.say(f"{old} of {run.path} is already a member, and counts once.")
                continue
            names = (f"{old[:60]}-{number}" if number > 1 else old for number in count(1))
            name = next(name for name in names if name.casefold() not in members)
            if name != old:
                reporter.say(f"{old} of {run.path} is called {name}.")
            recipe = member.recipe.model_copy(update={"name": name})
            histories = run.metrics["members"][old]["folds"]
            typical = run.bundle.typical_maps(member)
            members[name.casefold()] = TrainedMember(
                recipe, weights, histories, typical, member.age_lines
            )
            sources.append((run.held_out, position))
    return list(members.values()), sources
