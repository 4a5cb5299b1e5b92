"""Class names, their order, and the tasks that merge them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ad_ray.errors import UserError, name_some
from ad_ray.recipes.schema import Task

HEALTHY = "NonDemented"
_STAGES = ("VeryMildDemented", "MildDemented", "ModerateDemented")
_MERGED_LATE = "MildOrModerateDemented"
_SEVERE = "SevereDemented"
_ORDER = (HEALTHY, *_STAGES, _MERGED_LATE, _SEVERE, "Demented")
_MERGES = {
    Task.FOUR_STAGE: {name: name for name in (HEALTHY, *_STAGES)},
    Task.THREE_STAGE: {
        HEALTHY: HEALTHY,
        _STAGES[0]: _STAGES[0],
        **dict.fromkeys((*_STAGES[1:], _MERGED_LATE), _MERGED_LATE),
    },
    Task.BINARY: {HEALTHY: HEALTHY, **dict.fromkeys(_ORDER[1:], "Demented")},
}
_SPELLING = re.compile(r"(non|not|no|verymild|mild|moderate)(?:demented|dementia|impairment)")
_BY_PREFIX = {
    **dict.fromkeys(("non", "not", "no"), HEALTHY),
    **dict(zip(("verymild", "mild", "moderate"), _STAGES, strict=True)),
}
_CONTROL_NAMES = {"nondemented", "cn", "nc", "hc", "control", "controls", "healthy", "normal"}
# ADNI's normal, cognitively unimpaired and subjective memory concern. They join any other controls.
_FURTHER_CONTROLS = ("nl", "cu", "smc")


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", _plain(name))


def standard_names(labels: Sequence[str]) -> list[str]:
    """Give each label its standard spelling.

    The papers' classes get their fixed names. Any other keeps its commonest spelling. NL, CU
    and SMC join the control class, if there is one.
    """
    fixed = {_letters(name): name for name in _ORDER}
    others: dict[str, str] = {}
    standard = {}
    for label, _ in Counter(labels).most_common():
        letters = _letters(label)
        if match := _SPELLING.fullmatch(letters):
            standard[label] = _BY_PREFIX[match[1]]
        else:
            standard[label] = fixed.get(letters) or others.setdefault(_plain(label), label)
    if controls := sorted(filter(is_control, standard.values()), key=_rank_among_controls):
        standard |= {label: controls[0] for label in standard if is_further_control(label)}
    return [standard[label] for label in labels]


def is_further_control(name: str) -> bool:
    """Tell whether a name is NL, CU or SMC, which earlier releases did not take for controls."""
    return _letters(name) in _FURTHER_CONTROLS


def _rank_among_controls(name: str) -> tuple[int, str]:
    return _FURTHER_CONTROLS.index(_letters(name)) if is_further_control(name) else -1, name


def class_of_rating(rating: float) -> str:
    """Return the class of a Clinical Dementia Rating, or "" for any other number."""
    names = HEALTHY, *_STAGES, _SEVERE
    return dict(zip((0, 0.5, 1, 2, 3), names, strict=True)).get(rating, "")


def is_control(name: str) -> bool:
    """Tell whether a class's name means healthy, as CN and NonDemented do."""
    return _letters(name) in _CONTROL_NAMES or is_further_control(name)


def is_diagnosis(name: str) -> bool:
    """Tell whether a name is that of a control class, AD, MCI or one of the papers' stages."""
    return (
        is_control(name) or _letters(name) in ("ad", "mci") or standard_names([name])[0] in _ORDER
    )


def control_class(classes: Sequence[str], further: bool = True) -> int | None:
    """Return the index of the healthy class, or None unless exactly one is named like it.

    Args:
        further: Whether NL, CU or SMC can be it. Not in a model from an earlier release, whose
            answers would change. Beside CN, as in such a model, they never are.
    """
    controls = [index for index, name in enumerate(classes) if is_control(name)]
    usual = [index for index in controls if not is_further_control(classes[index])]
    controls = controls if further and not usual else usual
    return controls[0] if len(controls) == 1 else None


def ordered(labels: Iterable[str]) -> list[str]:
    """Sort the distinct labels: controls, then the stages by severity, then others by name."""

    def rank(name: str) -> tuple[bool, int, str]:
        return not is_control(name), _ORDER.index(name) if name in _ORDER else len(_ORDER), name

    return sorted(set(labels), key=rank)


def require_two_classes(labels: Iterable[str]) -> None:
    """Refuse labels that are all the same."""
    classes = ordered(labels)
    if len(classes) < 2:
        raise UserError(
            f"There is only one class, {classes[0]}. Training needs two or more: "
            "give each its own folder, or name them in a --labels table."
        )


def possible_tasks(labels: Iterable[str]) -> list[Task]:
    """List the tasks that these labels allow, finest first. Other classes allow none."""
    present = set(labels)
    return [
        task
        for task, merge in _MERGES.items()
        if present <= merge.keys() and len({merge[name] for name in present}) > 1
    ]


def apply_task(labels: Sequence[str], task: Task | None) -> list[str]:
    """Merge the labels into the task's classes. With no task, they stay as they are."""
    if task is None:
        return list(labels)
    if task not in possible_tasks(labels):
        raise UserError(
            f"--task {task} cannot be made from the classes {name_some(ordered(labels), 6)}; "
            "leave it out to keep them as they are."
        )
    return [_MERGES[task][label] for label in labels]


def finest_task(subject_labels: Sequence[str], folds: int) -> Task | None:
    """Choose the finest task with a subject of every class in every fold, or the coarsest."""
    tasks = possible_tasks(subject_labels)
    for task in tasks:
        if min(Counter(apply_task(subject_labels, task)).values()) >= folds:
            return task
    return tasks[-1] if tasks else None


class Relation(NamedTuple):
    """How a model is scored on another cohort's labels."""

    classes: list[str]
    of_label: dict[str, int]
    of_answer: np.ndarray  # A row for each of the model's classes, with a 1 where it counts.
    notes: list[str]


def relate_classes(model: list[str], labels: Iterable[str]) -> Relation:
    """Find the classes in which a model can be scored on a cohort with these labels.

    They are the model's own if possible, else those of the finest task that both allow, else
    controls and patients.
    """
    theirs = ordered(labels)
    if len(theirs) < 2:
        raise UserError(f"There is only one class, {theirs[0]}; scores need two or more.")
    merges = [{name: name for name in model}, *_MERGES.values()]
    if None not in (control_class(model), control_class(theirs)):
        merges.append({n: "Controls" if is_control(n) else "Patients" for n in (*model, *theirs)})
    for merge in merges:
        if not {*model, *theirs} <= merge.keys():
            continue
        classes, wanted = (
            [*dict.fromkeys(map(merge.__getitem__, model))],
            {merge[n] for n in theirs},
        )
        if len(wanted) > 1 and wanted <= set(classes):
            of_label = {name: classes.index(merge[name]) for name in theirs}
            of_answer = np.eye(len(classes))[[classes.index(merge[name]) for name in model]]
            note = (
                f"The model tells {', '.join(model)} apart, and the cohort has "
                f"{', '.join(theirs)}; both are scored as {', '.join(classes)}."
            )
            return Relation(classes, of_label, of_answer, [note] * (classes != model))
    raise UserError(
        f"The model tells {', '.join(model)} apart, but the cohort has {name_some(theirs, 6)}. "
        "Give --labels with the model's names."
    )
