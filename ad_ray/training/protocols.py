"""Divide a cohort's rows into training, validation and test sets, as each protocol does."""

from collections.abc import Sequence

import numpy as np

from ad_ray.data.folds import Cohort, set_aside
from ad_ray.data.split import NO_SYNTHETIC, Split, Synthetic
from ad_ray.errors import UserError
from ad_ray.recipes.schema import Recipe
from ad_ray.training import samplers
from ad_ray.training.imbalance import strategy_of
from ad_ray.training.losses.ordinal import require_order
from ad_ray.training.memory import TooLittleMemoryError

UNTRACED = -1  # The subject of a copy under a paper's protocol, which does not trace them.


def subject_split(
    recipe: Recipe,
    cohort: Cohort,
    images: np.ndarray,
    fold: int,
    copies: Sequence[int] = (),
    copy_visits: Sequence[int] = (),
) -> Split:
    """Return one fold of a cross-validation over subjects.

    Subjects are divided first, and only those left for training are resampled.

    Args:
        images: (rows, height, width): the cohort's slices, and then any augmented copies.
        copies: The subject of each of those copies.
        copy_visits: The visit of each, which a cohort with visits needs.
    """
    require_order(recipe, cohort.classes)
    training, validation = cohort.inner_split(fold, recipe.validation_share)
    test = cohort.held_out(fold)
    cohort = cohort.with_copies(copies, copy_visits)
    training = cohort.rows_of(cohort.subject[training])
    training, synthetic = _resample(recipe, cohort, images, training, cohort.seed)
    return _split_of(cohort, training, validation, test, synthetic)


def paper_split(
    recipe: Recipe, cohort: Cohort, images: np.ndarray, in_test_folder: np.ndarray
) -> Split:
    """Resample the slices and then divide them, which leaks on purpose, as the papers do.

    Args:
        images: The cohort's slices, as (rows, height, width).
        in_test_folder: Whether each came from test/. Only `paper.split = "folders"` reads it.
    """
    require_order(recipe, cohort.classes)
    paper, label = recipe.paper, cohort.label
    seed = cohort.seed if paper.sampler_seed is None else paper.sampler_seed
    rng = np.random.default_rng(cohort.seed)
    if paper.split == "folders":
        test, pool = np.flatnonzero(in_test_folder), np.flatnonzero(~in_test_folder)
        if not len(set(label[test])) == len(set(label[pool])) == len(cohort.classes):
            raise UserError(
                f"{recipe.name}: paper.split=folders needs every class in both train/ and test/."
            )
        rows, synthetic = _resample(recipe, cohort, images, pool, seed)
    else:
        rows, synthetic = _resample(recipe, cohort, images, np.arange(len(label)), seed)
        test, rows = set_aside(rows, synthetic.extend(label), paper.test_share, rng)
    label = synthetic.extend(label)
    share = paper.validation_share / (1 - paper.test_share)
    validation, rows = set_aside(rows, label, share, rng) if share else (test, rows)
    if len(set(label[test])) < len(cohort.classes) or not len(validation):
        raise UserError(f"{recipe.name}: a class has too few images for the paper's split.")
    return _split_of(cohort, rows, validation, test, synthetic)


def originals_split(recipe: Recipe, cohort: Cohort, copy_label: np.ndarray) -> Split:
    """Train on augmented copies, and test on the images that they were made from.

    Args:
        copy_label: The class of each of the data's own copies, whose rows follow the originals.
            If it is empty, synthetic copies are made.
    """
    require_order(recipe, cohort.classes)
    if strategy_of(recipe).resample not in (samplers.keep, samplers.augment_minorities):
        raise UserError(
            f"{recipe.name}: this paper trains on augmented copies, so {recipe.imbalance} has "
            "nothing to resample. Add --set paper.split=random."
        )
    originals, classes = len(cohort.label), len(cohort.classes)
    label = np.concatenate([cohort.label, copy_label])
    subject = np.concatenate([cohort.subject, np.full(len(copy_label), UNTRACED)])
    synthetic = NO_SYNTHETIC
    if not len(copy_label):
        wanted = dict.fromkeys(range(classes), round(recipe.paper.copies * originals / classes))
        synthetic = samplers.even_copies(label, wanted, cohort.seed)
    every_label = synthetic.extend(label)
    copies, test = np.arange(originals, len(every_label)), np.arange(originals)
    rng, share = np.random.default_rng(cohort.seed), recipe.paper.validation_share
    validation, training = set_aside(copies, every_label, share, rng) if share else (test, copies)
    return Split(training, validation, test, label, subject, synthetic, classes=cohort.classes)


def _split_of(
    cohort: Cohort,
    training: np.ndarray,
    validation: np.ndarray,
    test: np.ndarray,
    synthetic: Synthetic,
) -> Split:
    rows = training, validation, test
    return Split(*rows, cohort.label, cohort.subject, synthetic, cohort.visit, cohort.classes)


def _resample(
    recipe: Recipe, cohort: Cohort, images: np.ndarray, rows: np.ndarray, seed: int
) -> tuple[np.ndarray, Synthetic]:
    """The sampler is handed only these rows, and so cannot see any other."""
    if not (strategy := strategy_of(recipe)).resamples:
        return rows, NO_SYNTHETIC
    visible = samplers.ChosenImages(images, rows)
    pool = samplers.Pool(visible, cohort.label[rows], cohort.classes, seed % 2**32)
    try:
        chosen, made = strategy.resample(pool)
    except TooLittleMemoryError as error:
        raise TooLittleMemoryError(f"{recipe.name}, {recipe.imbalance}: {error}") from error
    except UserError as error:
        raise UserError(
            f"{recipe.name}: {recipe.imbalance} cannot work on this data: {error}. "
            "Choose another strategy with --set imbalance=NAME, or a coarser --task."
        ) from error
    numbers = np.concatenate([rows, len(images) + np.arange(len(made.parent))])
    return numbers[chosen], made._replace(parent=rows[made.parent], partner=rows[made.partner])
